"""Takes notes of what one process sets, for `tfconf capture`. It sets nothing, and none of its errors reach the job.

The notes are saved after each change, since the process may be killed, or may leave through os._exit().
"""

import atexit
import contextlib
import functools
import json
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from ..._boot import foreign, is_profile_named, seeds
from ..._boot.barrier import Barrier
from ..._boot.finder import finder
from ..._errors import Problem, TfconfError, print_problem
from ..._timeline import Phase
from ...executor import message
from ...host import cpus, installed, launchers, pools, usage
from ...host.files import write_atomically
from ...host.machine import LiveMachine
from ...plan import gpu_choice
from ...plan.registry import read_all
from ...profile import variables
from ...profile.secrets import masked
from ...tf import callers, gpu_peaks, tensorflow_internals, watcher
from ...tf.setter_calls import CallWatch
from ...tf.state import LITE_THREADS, Start, TensorFlowState
from ...tf.tensorflow_internals import Config
from ...tf.watcher import StartKind
from . import script_watch
from .keyless import KeylessWatch
from .script_watch import UNSEEN, EnvironmentWatch, Origin

PARTIAL_GROWTH = "true on some GPUs only"  # This is a reading of memory.growth.
# The folder of notes has a file beside it with this suffix. Any user can empty it, even on a full disk, as an alarm.
ALL_SAVED = ".saved"
MODULES_FILE = "modules"  # The command leaves the paths of tfconf's dependencies in this file.
# Start-up code sets these too, though they are not TensorFlow's.
_OTHER_VARIABLES = ("PYTHONHASHSEED", "LD_PRELOAD", "LD_LIBRARY_PATH")
_MOST_KEPT = 8  # A program may set a key in every step, and a few values are enough to show that.


class NotedCall(TypedDict):
    """One call that set a key."""

    place: str | None
    number: int | None  # This is its argument, if that was a whole number.
    is_mid_run: bool  # An op had run by then.


class Write(Origin):
    """One value that a variable had."""

    text: str | None  # It is None once the variable has been removed. A secret is masked.
    is_secret: bool
    is_inherited: bool
    phase: int


@dataclass
class Notes:
    """Each process leaves these for the command, as a JSON file."""

    cpus: list[int]  # This is the affinity mask as TensorFlow was imported.
    calls: dict[str, list[NotedCall]]
    variables: dict[str, list[Write]] = field(default_factory=dict)
    # Each key has the value that the first op ran with, and then any later ones.
    readings: dict[str, list[Any]] = field(default_factory=dict)
    keyless: dict[str, list[str | None]] = field(default_factory=dict)  # Each setting with no key has its places.
    set_by_tensorflow: dict[str, str] = field(default_factory=dict)  # Its import set these, and children inherit them.
    # Python's and NumPy's generators are listed once they were seen to have TensorFlow's seed, each with that seed.
    shared_seeds: dict[str, int] = field(default_factory=dict)
    has_started: bool = False  # The runtime has started.
    gpus: list[str] | None = None  # These are the UUIDs that the inherited mask allows, if TensorFlow listed any GPU.
    gpu_peak: int | None = None  # This is the most MiB that it used on any one card. It is read at exit.
    card_mib: int | None = None  # This is the memory of the smallest card that it used.
    has_died: bool = False  # An error has ended the process.
    launcher: str | None = None
    workers: int = 1  # The launcher started this many, on all hosts.
    is_pool_worker: bool = False
    has_profile: bool = False  # The job has applied a profile by itself.
    faults: Sequence[str] = ()  # These errors kept the observer from seeing something.

    @property
    def runs_a_model(self) -> bool:
        """Whether the process has started the runtime, or made a TFLite or LiteRT interpreter."""
        return self.has_started or LITE_THREADS in self.readings


@functools.cache
def start(folder: str) -> None:
    """Take notes of this process. The finder calls this just before TensorFlow's import or an interpreter."""
    if not is_profile_named():
        finder().armed = False  # With no profile, importing the rest of tfconf would only cost time.
    watcher.listeners.insert(0, Recorder(folder, finder().start_environ, *script_watch.start()))


class Recorder(watcher.Listener):
    def __init__(self, folder: str, at_start: Mapping[str, str], calls: CallWatch, watch: EnvironmentWatch) -> None:
        self._folder, self._at_start, self._calls, self._watch = folder, at_start, calls, watch
        self._state = TensorFlowState(at_start)
        self._state.calls = calls
        self._state.environment.current = watch.environ
        self._pid, self._file, self._saved, self._has_raised_alarm = 0, "", b"", False
        self._is_watching = self._is_reading = False
        self._seed_readings = 0
        self._keyless = KeylessWatch(self._note_keyless)
        self._has_run_op = False
        self._latest_id = self._starter_pid = 0
        so_far = {key: [NotedCall(place=place, number=None, is_mid_run=False)] for key, place in calls.places.items()}
        self._notes = Notes(cpus.allowed(), so_far)
        with self._noting():
            self._note_variables_so_far()
            with contextlib.suppress(TfconfError):  # The launcher's variables make no sense.
                if worker := launchers.detect(at_start):
                    self._notes.launcher, self._notes.workers = worker.launcher, worker.size
            with open(os.path.join(folder, MODULES_FILE), encoding="utf-8") as file:
                self._state.dependencies = installed.locate_dependencies(json.load(file))
        watch.on_write = self._note_variable

    @contextlib.contextmanager
    def around_import(self, name: str) -> Iterator[None]:
        if name == "tensorflow":
            self._state.environment.note(Phase.IMPORTED)
        yield
        with self._noting():
            if name == "tensorflow" and not self._is_watching:
                self._is_watching = True
                self._calls.on_call = self._note_call
                watcher.watch_devices()
                watcher.watch_tflite()
                atexit.register(self._at_exit)
                self._read()
            self._calls.watch()
            self._keyless.watch()

    def _note_variable(self, name: str) -> None:
        if not _is_wanted(name) or self._is_reading:  # Loading threadpoolctl sets a variable, which is then restored.
            return
        text = self._watch.environ.get(name)
        if watcher.imports_running:  # What such an import sets is not the program's doing, so it is kept apart.
            self._notes.set_by_tensorflow[name] = masked(name, text or "")
            return
        with self._noting():
            phase, writes = max(self._state.phase(), Phase.IMPORTING), self._notes.variables.setdefault(name, [])
            write = _write(name, text, self._watch.origins[name] | {"is_after_numpy": True}, phase)
            if writes and writes[-1]["phase"] == phase < Phase.RUNNING:
                writes[-1] = write
            elif len(writes) < _MOST_KEPT and write not in writes[-1:]:
                writes.append(write)
            if self._is_watching and not self._notes.has_started and (key := variables.about(name).key):
                self._read([key])

    def _note_variables_so_far(self) -> None:
        environ, origins = self._watch.environ, self._watch.origins
        for name in filter(_is_wanted, {*self._at_start, *environ}):
            writes = self._notes.variables[name] = []
            if name in self._at_start:
                writes.append(_write(name, self._at_start[name], UNSEEN, Phase.STARTED))
            if name in origins or self._at_start.get(name) != environ.get(name):
                writes.append(_write(name, environ.get(name), origins.get(name, UNSEEN), Phase.IMPORTING))

    @functools.cached_property
    def _machine(self) -> LiveMachine:
        return LiveMachine(self._at_start, self._notes.cpus, (), self._state.dependencies)

    @contextlib.contextmanager
    def around_listing(self) -> Iterator[None]:
        yield
        with self._noting():
            self._state.note_progress(self._machine)
            if self._state.cards:
                self._notes.gpus = [gpu.card.uuid for gpu in gpu_choice.allowed(self._machine, self._at_start) or []]
            self._read(["gpus.visible"])

    @contextlib.contextmanager
    def around_start(self, kind: StartKind, callers_config: Config) -> Iterator[Config]:
        yield callers_config
        with self._noting():
            eager = tensorflow_internals.eager_config()
            config = eager if kind is StartKind.EAGER else callers_config or type(eager)()
            self._state.add_start(Start(kind, config, None))
            self._state.note_progress(self._machine)
            if self._notes.has_started and kind is not StartKind.DEVICE_LIST:
                self._has_run_op = True  # What a second start sets comes too late for the first.
            self._calls.note_config(callers_config, eager)
            self._keyless.note_config(config, eager)
            self._keyless.note_logical_gpus(config, self._calls.places.get("memory.split"))
            if not self._notes.has_started:
                self._read()
                self._notes.has_started = self._state.phase() == Phase.RUNNING
                self._has_run_op = kind in (StartKind.SESSION, StartKind.SERVER)  # Their ops make no eager tensor.
                self._latest_id, self._starter_pid = foreign.NEXT_ID.find()(), os.getpid()

    def _look_for_op(self) -> None:
        """Note whether an op has run. A listing of the logical devices starts the runtime without one.

        Each eager tensor takes the next id, so a gap since the latest look shows that one was made.
        """
        if self._notes.has_started and not self._has_run_op:
            earlier_id, self._latest_id = self._latest_id, foreign.NEXT_ID.find()()
            self._has_run_op = self._latest_id > earlier_id + 1

    @contextlib.contextmanager
    def around_interpreter(self, threads: int | None) -> Iterator[int | None]:
        yield threads
        with self._noting():
            readings = self._notes.readings.setdefault(LITE_THREADS, [])
            if (threads or 1) not in readings and len(readings) < _MOST_KEPT:
                readings.append(threads or 1)
            if threads:
                calls = self._notes.calls.setdefault(LITE_THREADS, [])
                call = NotedCall(place=callers.place(), number=None, is_mid_run=False)
                if call not in calls and len(calls) < _MOST_KEPT:
                    calls.append(call)

    def _note_call(self, key: str, argument: object) -> None:
        self._keyless.keyed_calls += 1
        calls = self._notes.calls.get(key, [])
        if watcher.imports_running or (self._notes.has_started and len(self._notes.readings.get(key, [])) > 2):
            return
        with self._noting():
            self._look_for_op()
            number = argument if type(argument) is int else None
            call = NotedCall(place=self._calls.places[key], number=number, is_mid_run=self._has_run_op)
            others = [one for one in calls if (one["place"], one["is_mid_run"]) != (call["place"], call["is_mid_run"])]
            self._notes.calls[key] = [*others[: _MOST_KEPT - 1], call]
            # Before the start, one call can change what another comes to, as by hiding a GPU that has a limit.
            self._read([key] if self._notes.has_started else list(self._notes.calls))

    def _note_keyless(self, name: str, place: str | None) -> None:
        places = self._notes.keyless.get(name, [])
        if place not in places and len(places) < _MOST_KEPT:
            with self._noting():
                self._notes.keyless[name] = [*places, place]

    def _at_exit(self) -> None:
        """Read what has been set in a way that was not watched, and the peak of GPU memory."""
        with self._noting():
            self._state.is_exiting = True
            self._look_for_op()
            settable = {"threads.blas", *(key for setter in foreign.CALLS.names for key in setter.keys)}
            unwatched = settable - self._notes.calls.keys()
            self._read(unwatched if self._notes.has_started else None)
            if self._starter_pid == os.getpid():  # A fork must not touch its parent's GPUs.
                self._note_peak()

    def _note_peak(self) -> None:
        peaks = gpu_peaks.read(self._state)
        known = [mib for _, mib in peaks if mib is not None]
        self._notes.gpu_peak = max(known, default=0) if len(known) == len(peaks) else None
        self._notes.card_mib = min((card.usable_mib for card, _ in peaks if card.usable_mib), default=None)
        self._notes.has_died = usage.uncaught_error() is not None

    def _read(self, keys: Collection[str] | None = None) -> None:
        """Note each key's value. Until an op has run, it replaces the one before."""
        if not self._has_run_op:  # If the reading fails, an outdated value must not stand in for it.
            for key in set(self._notes.readings if keys is None else keys) - {LITE_THREADS}:
                self._notes.readings.pop(key, None)
        state = self._state.as_if_running()
        self._is_reading = True
        try:
            values = read_all(state, keys)
        finally:
            self._is_reading = False
        if "memory.growth" in values and tensorflow_internals.growth_differs():
            values["memory.growth"] = PARTIAL_GROWTH
        for key, value in values.items():
            earlier = self._notes.readings.get(key, []) if self._has_run_op else []
            self._notes.readings[key] = earlier if value in earlier else [*earlier, value]
        if not self._has_run_op and isinstance(seed := values.get("runtime.seed"), int):
            self._seed_readings += 1
            # All keys are read at the runtime's start and at exit. Single keys may be read too often for a search each.
            if keys is None or self._seed_readings <= _MOST_KEPT:
                self._note_shared_seed(seed)

    def _note_shared_seed(self, seed: int) -> None:
        for name in sys.modules.keys() & seeds.GENERATORS:
            with contextlib.suppress(ValueError):  # NumPy takes no such seed.
                if seeds.leads_to(seeds.seeded_state(name, seed), seeds.state_of(name)):
                    self._notes.shared_seeds[name] = seed

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        """Save the notes after the block. An error in it becomes a note too."""
        with Barrier(self._note_fault):
            yield
        try:
            with contextlib.suppress(RuntimeError):  # Another thread is taking a note, and will save them all.
                self._save()
        except OSError as error:
            if not self._has_raised_alarm:
                self._has_raised_alarm = True
                _raise_alarm(self._folder, error)

    def _note_fault(self, reason: str) -> None:
        self._notes.faults = [reason]

    def _save(self) -> None:
        if self._pid != os.getpid():  # A forked child keeps what its parent has set, in a file of its own.
            self._pid, self._saved = os.getpid(), b""
            self._file = os.path.join(self._folder, f"{self._pid}-{os.urandom(4).hex()}.json")
            self._notes.is_pool_worker = pools.is_worker()
        self._notes.has_profile = message.VARIABLE in self._watch.environ
        content = json.dumps(vars(self._notes), default=str).encode()
        if content != self._saved:
            write_atomically(self._file, content)
            self._saved = content


def _is_wanted(name: str) -> bool:
    return variables.steers(name) or name in _OTHER_VARIABLES


def _write(name: str, text: str | None, origin: Origin, phase: Phase) -> Write:
    shown = text and masked(name, text)
    return {**origin, "text": shown, "is_secret": shown != text, "is_inherited": phase == Phase.STARTED, "phase": phase}


def _raise_alarm(folder: str, error: OSError) -> None:
    """Tell the command. The user is told directly too, since the command may be on another host."""
    cause = f"process {os.getpid()} cannot save its notes in {folder}: {error.strerror}"
    fix = "run `tfconf capture` with TMPDIR set to a folder in which every process of the job can write"
    print_problem(Problem(f"the profile will be incomplete, since {cause}; {fix}").as_warning())
    with contextlib.suppress(OSError):
        os.truncate(folder + ALL_SAVED, 0)
