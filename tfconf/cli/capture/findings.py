"""Turns a captured process's notes into a profile's values, and says what a profile cannot hold or would change."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..._boot import seeds
from ..._text import counted, shown, whole_number
from ..._timeline import Phase
from ...host import cpus, mask
from ...plan import lists
from ...profile import variables
from .recorder import PARTIAL_GROWTH, Notes, Write

_GENERATORS = {seeds.PYTHON: "Python", seeds.NUMPY: "NumPy"}
_SEED_NOTE = "the key seeds at TensorFlow's import, so the numbers change if anything draws before the program's lines"
# A key with another value has been set, even if no call was seen.
_DEFAULTS = {
    "memory.growth": False,
    "memory.limit": None,
    "logging.device_placement": False,
    "runtime.cpu_devices": 1,
    "runtime.seed": None,
    "runtime.deterministic": False,
    "runtime.precision": "float32",
    "runtime.tf32": True,
    "runtime.eager": False,
    "runtime.check_numerics": False,
    "runtime.interrupt": "python",
}
# With these values, a key does more than the line that it replaces.
_WIDER_EFFECTS = {
    "runtime.precision: float64": "the key sets both Keras's policy and its floatx",
    "runtime.check_numerics: true": "the key checks every thread, and keeps Keras from choosing XLA",
    "runtime.xla: false": "the key also keeps Keras from choosing XLA by itself",
}
# TensorFlow reads these at its import, and later too.
_READ_AGAIN = ("TF_DETERMINISTIC_OPS", "TF_USE_LEGACY_KERAS")
_LEVELS = list(variables.CPP_LEVELS)
NO_PLACE = "a line that tfconf did not see"
_THREAD_LIMIT = r".*_(NUM|MAXIMUM)_THREADS$"
# Images and environment modules set these to describe what is installed.
_ABOUT_THE_HOST = (
    r"(KERAS|CUDA|CUDNN|CUBLAS|NCCL|MKL|OPENBLAS|BLIS)_(.*_)?"
    r"(VERSION|HOME|ROOT|PATH|DIR|DIRECTORY|TOPO_FILE|IFNAME|HCA)$"
)
# These match the NAME=value of a processor's model, caches, instructions or CPUs. On another, a job may crash by them.
_ABOUT_THE_PROCESSOR = (
    r"\w+_(CORETYPE|(CPU|ARCH|MODEL)_TYPE|L[1-3]_SIZE|BLOCK_FACTOR|CPU_ISA|CPU_ISA_HINTS|ENABLE_INSTRUCTIONS)="
    r"|(KMP_CPUINFO_FILE|KMP_HW_SUBSET|GOMP_CPU_AFFINITY)=|(OMP_PLACES|KMP_AFFINITY)=.*[{[]"
)
# threadpoolctl and scikit-learn set OpenMP's variables for their own sake whenever they are imported.
_SELF_SERVING = r"threadpoolctl\.py:|sklearn.__init__\.py:"
_READ_IN_PYTHON = r"KERAS_|AUTOGRAPH_|TF2_|TF_USE_LEGACY_KERAS$"
_LONGEST_VALUE = 8 * 1024


class Finding(NamedTuple):
    """One value for a key, or for `env.NAME`, with where it came from."""

    key: str
    value: Any
    sources: tuple[str, ...]
    why_left_out: str = ""  # If there is a reason, the value is only a comment.
    note: str = ""  # This says what will be different under the profile.


def findings(notes: Notes, own_environ: Mapping[str, str], own_cpus: list[int]) -> list[Finding]:
    """Return all that one process has set. `own_environ` and `own_cpus` are what COMMAND was started with."""
    process = _CapturedProcess(notes, list(_variable_findings(notes, own_environ)), own_cpus)
    keyed = [found for key in {**notes.readings, **notes.calls} for found in process.findings_for(key)]
    keyless = [
        Finding(name, ..., tuple(place or NO_PLACE for place in places), "no key holds it, so keep that line")
        for name, places in notes.keyless.items()
    ]
    return [*keyed, *process.unclaimed, *keyless]


class _CapturedProcess:
    def __init__(self, notes: Notes, found_variables: list[Finding], own_cpus: list[int]) -> None:
        self._notes, self._own_cpus = notes, own_cpus
        self.unclaimed = found_variables  # A variable leaves this list when a key takes its place.

    def findings_for(self, key: str) -> Iterator[Finding]:
        special: dict[str, Callable[[str], Iterator[Finding]]] = {
            "threads.intra_op": self._pool,
            "threads.inter_op": self._pool,
            "threads.blas": self._blas,
            "threads.affinity": self._affinity,
            "gpus.visible": self._visible,
            "memory.growth": self._growth,
            "memory.limit": self._sizes,
            "memory.split": self._sizes,
            "memory.gpu_allocator": self._gpu_allocator,
            "logging.level": self._level,
            "preload.allocator": self._allocator,
            "runtime.seed": self._seed,
            "runtime.precision": self._precision,
            "runtime.xla": self._xla,
            "runtime.interrupt": self._interrupt,
        }
        return special.get(key, self._plain)(key)

    def _readings(self, key: str) -> list[Any]:
        return self._notes.readings.get(key, [])

    def _places(self, key: str, *, mid_run: bool = False) -> tuple[str, ...]:
        calls = self._notes.calls.get(key, [])
        return tuple(call["place"] or NO_PLACE for call in calls if call["is_mid_run"] == mid_run)

    def _variable(self, name: str) -> Finding | None:
        """Return a variable's finding, if it is in effect and a profile may hold it."""
        return next((one for one in self.unclaimed if one.key == f"env.{name}" and not one.why_left_out), None)

    def _claim(self, *names: str) -> list[Finding]:
        claimed = [found for name in names if (found := self._variable(name))]
        self.unclaimed = [found for found in self.unclaimed if found not in claimed]
        return claimed

    def _claim_for(self, key: str) -> list[Finding]:
        return self._claim(*(name for name, variable in variables.TABLE.items() if variable.key == key))

    def _plain(self, key: str) -> Iterator[Finding]:
        yield from self._judged(key, self._readings(key), self._claim_for(key) if self._readings(key) else [])

    def _judged(self, key: str, values: Sequence[Any], claimed: Sequence[Finding], note: str = "") -> Iterator[Finding]:
        """Yield the key's finding, if anything has set it. `values` are those that it had, in order."""
        values = [value for place, value in enumerate(values) if value not in values[:place]]
        early = (*(source for one in claimed for source in one.sources), *self._places(key))
        late = self._places(key, mid_run=True)
        is_set = early or late or (key in _DEFAULTS and values != [_DEFAULTS[key]])
        if not values and (early or late):
            yield Finding(key, ..., (*early, *late), "tfconf could not read its value")
        if not is_set or values in ([], [None]):
            return
        wider_effect = _WIDER_EFFECTS.get(f"{key}: {shown(values[0])}")
        note = ". Also, ".join(filter(None, [note, wider_effect, *(one.note for one in claimed)]))
        if len(values) == 1 and (early or not late):
            yield Finding(key, values[0], early or (NO_PLACE,), note=note)
        elif early:
            why = f"it changes while the job runs: {', then '.join(map(shown, values))}"
            yield Finding(key, values[0], (*early, *late), why, note)
        else:
            why = "it is set only after TensorFlow has started, and a profile would set it for the earlier ops too"
            yield Finding(key, values[-1], late or (NO_PLACE,), why, note)

    def _pool(self, key: str) -> Iterator[Finding]:
        claimed, readings = self._claim_for(key), self._readings(key)
        numbers = [int(one.value) for one in claimed]
        numbers += [call["number"] for call in self._notes.calls.get(key, []) if call["number"] is not None]
        if numbers and not any(numbers):  # TensorFlow was left to choose, and its choice fits only this host.
            readings = [0]
        for found in self._judged(key, readings, claimed):
            if numbers and found.value not in numbers and not found.why_left_out:
                why = f"it had no effect, and the pool has {counted(found.value, 'thread')}"
                found = found._replace(value=numbers[-1], why_left_out=why)
            yield found

    def _blas(self, key: str) -> Iterator[Finding]:
        # OpenBLAS starts no more threads than there are CPUs, so the value comes from the variables.
        asked = {found.value for name in variables.BLAS if (found := self._variable(name))}
        is_for_all = len(asked) == 1 and self._variable("OMP_NUM_THREADS")  # MKL and OpenBLAS fall back on this one.
        size = next(reversed(self._readings(key)), None)
        has_any_limit = any(name.endswith("_NUM_THREADS") for name in self._notes.variables)
        if is_for_all and (count := whole_number(min(asked))):
            yield from self._judged(key, [count], self._claim_for(key))
        elif isinstance(size, int) and size < len(self._notes.cpus) and not has_any_limit:
            why = "no variable explains it, so it is the library's own choice or comes from threadpoolctl"
            yield Finding(key, size, ("the BLAS pools",), why)

    def _affinity(self, key: str) -> Iterator[Finding]:
        readings = self._readings(key)
        for found in self._judged(key, [cpus.format_list(one) for one in readings], []):
            if readings == [self._own_cpus]:
                found = found._replace(why_left_out="some of the process's threads still run on every CPU")
            yield found

    def _visible(self, key: str) -> Iterator[Finding]:
        claimed, allowed = self._claim(mask.VARIABLE), self._notes.gpus
        writes = self._notes.variables.get(mask.VARIABLE, [])
        has_inherited_mask = any(write["is_inherited"] for write in writes)
        words = mask.words(claimed[0].value) if claimed else None
        why, values = "", list[Any]()
        if words == []:
            values = ["none"]
        elif allowed:
            values = [[allowed.index(one) if one in allowed else one for one in used] for used in self._readings(key)]
            if any(isinstance(one, str) for used in values for one in used):
                why = "it reaches outside the inherited GPU mask, which a profile never does"
        elif words and key not in self._notes.calls:
            values = [[int(word) if word.strip().isdecimal() else word for word in words]]
            why = "it replaces the inherited GPU mask, within which a profile counts" if has_inherited_mask else ""
        else:
            values, why = [[]], "tfconf did not see which GPUs the program had to choose from"
        for found in self._judged(key, [value or "none" for value in values], claimed):
            if self._notes.workers > 1 and found.value != "none":
                why = why or "it is one worker's choice; gpus.visible: rank gives each its own"
            yield found._replace(why_left_out=found.why_left_out or why)
            if not claimed and not (found.why_left_out or why):  # The call hides GPUs from TensorFlow alone.
                yield Finding("gpus.scope", "tensorflow", found.sources)

    def _growth(self, key: str) -> Iterator[Finding]:
        has_logical_devices = self._notes.calls.keys() & {"memory.limit", "runtime.cpu_devices"}
        for found in self._plain(key):
            if found.value == PARTIAL_GROWTH:
                found = found._replace(why_left_out="TensorFlow does not start unless its GPUs are alike in this")
            elif found.value is False and has_logical_devices and key in self._notes.calls:
                found = found._replace(note="beside a limit or a logical device, TensorFlow drops set_memory_growth")
            yield found

    def _sizes(self, key: str) -> Iterator[Finding]:
        def is_split(sizes: object) -> bool:
            per_card = sizes if isinstance(sizes, list) else []
            return any(len(one) > 1 if isinstance(one, list) else len(per_card) > 1 for one in per_card)

        if any(map(is_split, self._readings("memory.split"))) != (key == "memory.split"):
            return
        values = [one.removesuffix(" of each card") if isinstance(one, str) else one for one in self._readings(key)]
        for found in self._judged(key, values, []):
            if isinstance(found.value, list) and not all(isinstance(size, int) for size in found.value):
                found = found._replace(why_left_out="a profile limits every visible GPU, and splits all of them alike")
            elif isinstance(found.value, str) and float(found.value.removesuffix("%")) > 100:
                why = "a fraction above 1 lets the GPU spill into the host's RAM, which no key does, so keep that line"
                found = found._replace(why_left_out=why)
            yield found

    def _gpu_allocator(self, key: str) -> Iterator[Finding]:
        if all(map(variables.TABLE[variables.ALLOCATOR].parse, self._readings(key))):  # Any other stays under `env`.
            yield from self._plain(key)

    def _level(self, key: str) -> Iterator[Finding]:
        claimed = self._claim_for(key)
        chosen = ["c++"] * bool(claimed) + ["python"] * (key in self._notes.calls)
        if not chosen:
            return
        values, note = [], ""
        for reading in self._readings(key):
            levels = reading if isinstance(reading, dict) else dict.fromkeys(chosen, reading)
            # Where the two languages differ, the lower level hides no line that the program shows.
            values.append(min((levels[one] for one in chosen), key=lambda level: (*_LEVELS, level).index(level)))
            if isinstance(reading, dict):
                note = f"the job has {reading['c++']} in C++ and {reading['python']} in Python; the key sets both"
        yield from self._judged(key, values, claimed, note)

    def _allocator(self, key: str) -> Iterator[Finding]:
        for found in self._claim("LD_PRELOAD"):
            allocator = next(iter(self._readings(key)), None)
            if allocator:
                yield Finding(key, allocator, found.sources)
            others = [path for path in lists.items("LD_PRELOAD", found.value) if not allocator or allocator not in path]
            if others:
                yield found._replace(value=os.pathsep.join(others), why_left_out="it names files of this host")

    def _seed(self, key: str) -> Iterator[Finding]:
        readings, hash_seed = self._readings(key), self._variable("PYTHONHASHSEED")
        unlike = [label for name, label in _GENERATORS.items() if [self._notes.shared_seeds.get(name)] != readings]
        if unlike:
            why = (
                f"the program was not seen to give this seed to {' or '.join(unlike)}, which the key would seed too, "
                "and alike in every rank; keep the program's own seeding"
            )
            for found in self._judged(key, readings, []):
                yield found._replace(why_left_out=found.why_left_out or why)
            return
        claimed = self._claim_for(key) if hash_seed and [hash_seed.value] == list(map(str, readings)) else []
        yield from self._judged(key, readings, claimed, _SEED_NOTE)

    def _precision(self, key: str) -> Iterator[Finding]:
        values, note = [], ""
        for reading in self._readings(key):
            if isinstance(reading, dict) and _DEFAULTS[key] in reading.values():  # Each Keras has its own policy.
                [reading] = set(reading.values()) - {_DEFAULTS[key]}
                note = "the program sets it in only one of keras and tf_keras, and the key in both"
            values.append(reading)
        yield from self._judged(key, values, [], note)

    def _xla(self, key: str) -> Iterator[Finding]:
        readings = self._readings(key)
        if key in self._notes.calls:  # Flags that turn it on stay under `env`.
            note = "the program compiles for GPUs only, and the key for the CPU too" * ("on GPUs only" in readings)
            yield from self._judged(key, [bool(one) for one in readings], [], note)

    def _interrupt(self, key: str) -> Iterator[Finding]:
        if "exit" in self._readings(key):  # A handler of the program's own is no setting.
            yield from self._plain(key)


def _variable_findings(notes: Notes, own_environ: Mapping[str, str]) -> Iterator[Finding]:
    """Yield each variable as one of `env`. `own_environ` is what COMMAND was started with."""
    for name, writes in sorted(notes.variables.items()):
        writes = [write for write in writes if not re.match(_SELF_SERVING, write["place"] or "")]
        cutoff = _read_by(name)
        in_time = [write for write in writes if write["is_inherited"] or not _is_too_late(name, write, cutoff)]
        text = in_time[-1]["text"] if in_time else None
        later = [write for write in writes if write not in in_time and write["text"] != text]
        if later and cutoff == Phase.RUNNING:
            yield _finding(name, later[-1])._replace(why_left_out="it changes after TensorFlow has started")
            continue
        if later:
            yield _finding(name, later[-1])._replace(why_left_out=_why_too_late(name))
        if not in_time or name == "LD_LIBRARY_PATH" or (text is None and not writes[0]["is_inherited"]):
            continue
        finding = _finding(name, in_time[-1])
        if writes[0]["is_inherited"] and writes[0]["text"] != text:
            if name != variables.MASK:
                finding = finding._replace(note=f"the job also inherits {name}; unset it, or it wins over the profile")
        elif in_time[-1]["phase"] > Phase.IMPORTING and variables.about(name).deadline == Phase.IMPORTED:
            finding = finding._replace(note="the program sets it after TensorFlow's import, and a profile before")
        yield finding._replace(why_left_out=_why_not_frozen(name, in_time[-1], notes, own_environ))


def _finding(name: str, write: Write) -> Finding:
    source = name if write["is_inherited"] else write["place"] or f"{name}, from {NO_PLACE}"
    is_long = len(write["text"] or "") > _LONGEST_VALUE
    may_be_secret = write["is_secret"] or name == "TF_CONFIG" or (write["is_inherited"] and not variables.is_read(name))
    is_hidden = may_be_secret or is_long or _describes_processor(name, write)
    return Finding(f"env.{name}", ... if is_hidden else write["text"], (source,))


def _describes_processor(name: str, write: Write) -> bool:
    return bool(re.match(_ABOUT_THE_PROCESSOR, f"{name}={write['text']}"))


def _read_by(name: str) -> Phase:
    """Return the phase from which setting a variable has no effect. Where that is not certain, return RUNNING."""
    is_certain = name in variables.TABLE or re.match(variables.LOADERS_OWN, name)
    return variables.about(name).deadline if is_certain and name not in _READ_AGAIN else Phase.RUNNING


def _is_too_late(name: str, write: Write, cutoff: Phase) -> bool:
    return write["phase"] >= cutoff or (name in variables.BLAS and write["is_after_numpy"])


def _why_too_late(name: str) -> str:
    if name in variables.BLAS:
        return "it came after NumPy's import, too late for its threads; threads.blas does limit them"
    if variables.about(name).deadline > Phase.STARTED:
        return "TensorFlow had read the variable by then, so it had no effect"
    fix = "; preload.presets and preload.paths find libraries" if name == "LD_LIBRARY_PATH" else ""
    return f"it is read as a process starts, so it reaches only child processes{fix}"


def _why_not_frozen(name: str, write: Write, notes: Notes, own_environ: Mapping[str, str]) -> str:
    text, is_inherited = write["text"], write["is_inherited"]
    if text is None:
        return "the program removes this variable, which a profile cannot do"
    if name == "TF_CONFIG":
        return "it belongs to one worker of one run; cluster.workers can write it"
    if write["is_secret"]:
        return "it may be a secret"
    if _describes_processor(name, write):
        return "it describes this host's processor"
    if write["is_from_putenv"] and re.match(_READ_IN_PYTHON, name):
        return "Python code does not see what os.putenv has set, so it reaches only child processes"
    if len(text) > _LONGEST_VALUE:
        return "it is too long"
    if name in lists.FLAG_VARIABLES and lists.names_a_file(text):
        return "it names a file of flags, and a profile takes only flags"
    if name in variables.LAYER and variables.TABLE[name].parse(text) is None and name != variables.ALLOCATOR:
        return f"TensorFlow ignores this value; it takes {variables.TABLE[name].takes}"
    if not is_inherited:
        return ""
    if name == variables.MASK:
        return "an inherited GPU mask is the scheduler's or the caller's choice, and gpus.visible counts within it"
    if re.match(_ABOUT_THE_HOST, name):
        return "it describes this host"
    if not variables.is_read(name):
        return "tfconf knows of no library that reads it; add it under env if the job needs it and it is no secret"
    is_from_torchrun = notes.launcher == "torchrun" and text == "1"
    if re.match(_THREAD_LIMIT, name) and own_environ.get(name) != text and (is_from_torchrun or notes.is_pool_worker):
        return "the launcher or the pool may have set it for this worker; threads.blas: auto gives each its share"
    return ""
