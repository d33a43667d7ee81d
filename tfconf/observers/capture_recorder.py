"""Takes notes of what one process sets, for `tfconf capture`. It sets nothing, and none of its errors reach the job.

The notes are saved after each change, since the process may be killed, or may leave through os._exit().
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
from collections.abc import Collection, Iterator, Mapping
from typing import cast

from .._errors import TfconfError
from .._timeline import Phase
from ..handoff import message
from ..host import cpus, installed, launchers, pools
from ..host.files import write_atomically
from ..host.machine import LiveMachine
from ..plan import gpu_choice
from ..process import tensorflow_internals
from ..process.setter_calls import SETTERS, CallWatch
from ..process.state import Job, Start, StartKind, TensorFlowState
from ..process.tensorflow_internals import LISTING, RUNTIME, Config
from ..profile import variables
from ..profile.secrets import masked
from ..settings import read_all
from . import capture_alarm
from .capture_environment import EnvironmentWatch, Origin
from .capture_notes import PARTIAL_GROWTH, Call, Notes, Write

MODULES_FILE = "modules"  # The command leaves the paths of tfconf's dependencies in this file.
# Start-up code sets these too, though they are not TensorFlow's.
_OTHER_VARIABLES = ("PYTHONHASHSEED", "LD_PRELOAD", "LD_LIBRARY_PATH")
_MOST_KEPT = 8  # A program may set a key in every step, and a few values are enough to show that.


class Recorder:
    def __init__(self, folder: str, at_start: Mapping[str, str], calls: CallWatch, watch: EnvironmentWatch) -> None:
        """TensorFlow is about to be imported."""
        self._folder, self._at_start, self._calls, self._watch = folder, at_start, calls, watch
        self._state = TensorFlowState(at_start, cast(Job, None))  # Only setters ask about the job.
        self._state.calls, self._state.saw_import = calls, True
        self._state.environment.current = watch.environ
        self._pid, self._file, self._saved, self._has_raised_alarm = 0, "", b"", False
        self._imports_running, self._is_watching, self._is_reading = 0, False, False
        self._notes = Notes(
            has_started=False,
            readings={},
            calls={key: [Call(place=place, number=None, is_mid_run=False)] for key, place in calls.places.items()},
            variables={},
            set_by_tensorflow={},
            cpus=cpus.allowed(),
            gpus=None,
            launcher=None,
            workers=1,
            is_pool_worker=False,
            has_profile=False,
            faults=[],
        )
        with self._noting():
            self._note_variables_so_far()
            self._state.environment.note(Phase.IMPORTED)
            with contextlib.suppress(TfconfError):  # The launcher's variables make no sense.
                if worker := launchers.detect(at_start):
                    self._notes["launcher"], self._notes["workers"] = worker.launcher, worker.size
            with open(os.path.join(folder, MODULES_FILE), encoding="utf-8") as file:
                self._state.dependencies = installed.locate_dependencies(json.load(file))
        watch.on_write = self._note_variable

    @contextlib.contextmanager
    def importing(self, name: str) -> Iterator[None]:
        """Surround the import of TensorFlow or of a Keras. What that sets is not the program's doing."""
        self._imports_running += 1
        try:
            yield
        finally:
            self._imports_running -= 1
        with self._noting():
            if name == "tensorflow" and not self._is_watching:
                self._is_watching = True
                self._watch_tensorflow()
                self._read()
            self._calls.watch()

    def _note_variable(self, name: str) -> None:
        if not _is_wanted(name) or self._is_reading:  # Loading threadpoolctl sets a variable, which is then restored.
            return
        text = self._watch.environ.get(name)
        if self._imports_running:
            self._notes["set_by_tensorflow"][name] = masked(name, text or "")
            return
        with self._noting():
            phase, writes = max(self._state.phase(), Phase.IMPORTING), self._notes["variables"].setdefault(name, [])
            write = _write(name, text, self._watch.origins[name]._replace(is_after_numpy=True), phase)
            if writes and writes[-1]["phase"] == phase < Phase.RUNNING:
                writes[-1] = write
            elif len(writes) < _MOST_KEPT and write not in writes[-1:]:
                writes.append(write)
            if self._is_watching and not self._notes["has_started"] and (key := variables.about(name).key):
                self._read([key])

    def _note_variables_so_far(self) -> None:
        environ, origins = self._watch.environ, self._watch.origins
        for name in filter(_is_wanted, {*self._at_start, *environ}):
            writes = self._notes["variables"][name] = []
            if name in self._at_start:
                writes.append(_write(name, self._at_start[name], Origin(), Phase.STARTED))
            if name in origins or self._at_start.get(name) != environ.get(name):
                writes.append(_write(name, environ.get(name), origins.get(name, Origin()), Phase.IMPORTING))

    def _watch_tensorflow(self) -> None:
        tensorflow_internals.check_version()
        self._calls.on_call = self._note_call
        tensorflow_internals.around_first(LISTING, self._listing)
        tensorflow_internals.around_first(RUNTIME, functools.partial(self._starting, StartKind.EAGER))
        kinds = StartKind.DEVICE_LIST, StartKind.SESSION, StartKind.SERVER
        tensorflow_internals.around_other_starts(*(functools.partial(self._starting, kind) for kind in kinds))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=tensorflow_internals.renew_lock)
        atexit.register(self._at_exit)

    @functools.cached_property
    def _machine(self) -> LiveMachine:
        return LiveMachine(self._at_start, self._notes["cpus"], (), self._state.dependencies)

    @contextlib.contextmanager
    def _listing(self) -> Iterator[None]:
        yield
        with self._noting():
            self._state.note_progress(self._machine)
            if self._state.cards:
                self._notes["gpus"] = [gpu.card.uuid for gpu in gpu_choice.allowed(self._machine, self._at_start) or []]
            self._read(["gpus.visible"])

    @contextlib.contextmanager
    def _starting(self, kind: StartKind, callers_config: Config = None) -> Iterator[Config]:
        """Surround the making of devices, and yield the caller's config as it is."""
        yield callers_config
        with self._noting():
            eager = tensorflow_internals.eager_config()
            config = eager if kind is StartKind.EAGER else callers_config or type(eager)()
            self._state.add_start(Start(kind, config, None))
            self._state.note_progress(self._machine)
            self._calls.note_config(callers_config, eager)
            if not self._notes["has_started"]:
                self._read()
                self._notes["has_started"] = self._state.phase() == Phase.RUNNING

    def _note_call(self, key: str, argument: object) -> None:
        calls = self._notes["calls"].get(key, [])
        if self._imports_running or (self._notes["has_started"] and len(self._notes["readings"].get(key, [])) > 2):
            return
        with self._noting():
            number = argument if type(argument) is int else None
            call = Call(place=self._calls.places[key], number=number, is_mid_run=self._notes["has_started"])
            others = [one for one in calls if (one["place"], one["is_mid_run"]) != (call["place"], call["is_mid_run"])]
            self._notes["calls"][key] = [*others[: _MOST_KEPT - 1], call]
            # Before the start, one call can change what another comes to, as by hiding a GPU that has a limit.
            self._read([key] if self._notes["has_started"] else list(self._notes["calls"]))

    def _at_exit(self) -> None:
        """Read what has been set in a way that was not watched."""
        with self._noting():
            self._state.is_exiting = True
            unwatched = {"threads.blas", *(key for setter in SETTERS for key in setter.keys)} - self._notes[
                "calls"
            ].keys()
            self._read(unwatched if self._notes["has_started"] else None)

    def _read(self, keys: Collection[str] | None = None) -> None:
        """Note each key's value. Until the runtime has started, it replaces the one before."""
        if not self._notes["has_started"]:  # If the reading fails, an outdated value must not stand in for it.
            for key in list(self._notes["readings"]) if keys is None else keys:
                self._notes["readings"].pop(key, None)
        state = self._state.as_if_running()
        self._is_reading = True
        try:
            values = read_all(state, keys)
        finally:
            self._is_reading = False
        if "memory.growth" in values and tensorflow_internals.growth_differs():
            values["memory.growth"] = PARTIAL_GROWTH
        for key, value in values.items():
            earlier = self._notes["readings"].get(key, []) if self._notes["has_started"] else []
            self._notes["readings"][key] = earlier if value in earlier else [*earlier, value]

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        """Save the notes after the block. An error in it becomes a note too."""
        try:
            yield
        except Exception as error:
            self._notes["faults"] = [masked("", f"{type(error).__name__}: {error}")]
        try:
            with contextlib.suppress(RuntimeError):  # Another thread is taking a note, and will save them all.
                self._save()
        except OSError as error:
            if not self._has_raised_alarm:
                self._has_raised_alarm = True
                capture_alarm.raise_for(self._folder, error)

    def _save(self) -> None:
        if self._pid != os.getpid():  # A forked child keeps what its parent has set, in a file of its own.
            self._pid, self._saved = os.getpid(), b""
            self._file = os.path.join(self._folder, f"{self._pid}-{os.urandom(4).hex()}.json")
            self._notes["is_pool_worker"] = pools.is_worker()
        self._notes["has_profile"] = message.VARIABLE in self._watch.environ
        content = json.dumps(self._notes, default=str).encode()
        if content != self._saved:
            write_atomically(self._file, content)
            self._saved = content


def _is_wanted(name: str) -> bool:
    return variables.steers(name) or name in _OTHER_VARIABLES


def _write(name: str, text: str | None, origin: Origin, phase: Phase) -> Write:
    shown = text and masked(name, text)
    return Write(
        text=shown,
        is_secret=shown != text,
        is_inherited=phase == Phase.STARTED,
        place=origin.place,
        phase=phase,
        is_after_numpy=origin.is_after_numpy,
        is_from_putenv=origin.is_from_putenv,
    )
