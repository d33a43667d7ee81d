"""The section `preload`: native libraries, an allocator and custom ops. `plan/presets.py` finds a preset's files."""

import ctypes
import functools
import os
import re
import sys
from typing import Any, NamedTuple

from ..._errors import TfconfError
from ..._timeline import Phase
from ...host.libraries import Place, file_patterns, is_loaded
from ...host.trial_child import Library
from ...tf.state import TensorFlowState
from .. import lists
from .. import presets as preset_files
from ..context import Context
from ..decision import Call, CannotApply, Decision, Lifetime, Reading, Status, Step, add_to_variable, skipped
from ..trials import libraries_load, ops_load, process_starts, trial
from . import Key, Reader, call, echo, seen

# Each allocator has the names of its libraries, the lighter one first, and the name of Debian's package.
ALLOCATORS = {
    "tcmalloc": (["tcmalloc_minimal", "tcmalloc"], "libtcmalloc-minimal4"),
    "jemalloc": (["jemalloc"], "libjemalloc2"),
    "mimalloc": (["mimalloc"], "libmimalloc2.0"),
}

Item = str | dict[str, Any]


class _Wanted(NamedTuple):
    """One item of `preload.libraries`."""

    name: str  # This may be an absolute path.
    version: str | None = None
    optional: bool = False
    scope: str = "global"


def _parse(item: Item) -> _Wanted:
    if isinstance(item, str):
        return _Wanted(item)
    return _Wanted(**{"name" if field == "path" else field: value for field, value in item.items()})


def _find(wanted: _Wanted, context: Context) -> Place | None:
    if os.path.isabs(wanted.name):
        return Place(wanted.name, "the profile") if context.files.exists(wanted.name) else None
    patterns = file_patterns(wanted.name, wanted.version, context.machine.platform)
    return next(iter(context.search.copies(patterns)), None)


def _why_missing(wanted: _Wanted, context: Context) -> str:
    if os.path.isabs(wanted.name):
        return f"{wanted.name} does not exist; correct the path, or mark the library optional"
    file = file_patterns(wanted.name, wanted.version, context.machine.platform)[0]
    return f"{file} was not found in {context.search.described()}; install it, or add its folder to preload.paths"


def own_libraries(context: Context) -> list[Place]:
    """Return the files that `preload.libraries` names. They take the place of a preset's."""
    places = (_find(_parse(item), context) for item in context.value("preload.libraries", []))
    return [place for place in places if place]


def presets(value: list[str], context: Context) -> Decision:
    skips = {name: preset_files.why_skipped(name, context) for name in preset_files.PRESETS if name in value}
    used = [name for name, why in skips.items() if not why]
    lookups = {name: list(preset_files.look_up(name, own_libraries(context), context)) for name in used}
    if context.command and not context.machine.python.certain:
        reason = "looked for by each Python process, as COMMAND does not show which"
        return Decision(value, reason, status=Status.PENDING)
    if faults := [fault for name in used if (fault := _why_incomplete(name, lookups[name], context))]:
        raise CannotApply(*faults)
    reasons = {name: f"{name} skipped: {why}" if why else _summary(name, lookups[name]) for name, why in skips.items()}
    reason = "; ".join(reasons.values()) or "the list is empty"
    warnings = [reasons["tensorrt"]] if skips.get("tensorrt") and not context.why_no_gpu else []
    if not used:
        return Decision(None, reason, status=Status.SKIPPED, warnings=warnings)
    steps = [step for name in used for step in _preset_steps(name, lookups[name], context)]
    required = {name: [lookup.answers_to for lookup in lookups[name] if lookup.entry.required] for name in used}
    return Decision(used, reason, steps, [_trial_of(steps)], warnings=warnings, reader=_reader_of_loaded(required))


def _why_incomplete(preset: str, lookups: list[preset_files.Lookup], context: Context) -> str | None:
    if missing := [lookup.file for lookup in lookups if lookup.entry.required and not lookup.copies]:
        fix = f"{preset_files.how_to_install(preset, context.machine.tensorflow)}, or add the folder to preload.paths"
        return f"{preset} needs {', '.join(missing)}, not found in {context.search.described()}; {fix}"
    return None


def _summary(preset: str, lookups: list[preset_files.Lookup]) -> str:
    note = ", though PyPI's TensorFlow does not call MKL" if preset == "mkl" else ""
    return f"{preset}: {sum(bool(lookup.copies) for lookup in lookups)} libraries{note}"


def _preset_steps(preset: str, lookups: list[preset_files.Lookup], context: Context) -> list[Step]:
    steps = [_load_step(one.copies[0], one.deadline, answers_to=one.answers_to) for one in lookups if one.copies]
    return steps + preset_files.xla_tool_steps(context) if preset == "cuda" else steps


def libraries(value: list[Item], context: Context) -> Decision:
    steps_by_file: dict[str, Step] = {}
    absent, faults = [], []
    for wanted in map(_parse, value):
        if re.match(f"(lib)?({'|'.join(ALLOCATORS)})", os.path.basename(wanted.name)):
            fix = "use preload.allocator instead"
            faults.append(f"{wanted.name} is an allocator, which crashes a running process; {fix}")
        elif place := _find(wanted, context):
            step = _load_step(place, Phase.IMPORTED, is_global=wanted.scope == "global")
            steps_by_file.setdefault(os.path.realpath(place.path), step)
        elif wanted.optional:
            absent.append(wanted.name)
        else:
            faults.append(_why_missing(wanted, context))
    if faults:
        raise CannotApply(*faults)
    reason = f"optional and absent: {', '.join(absent)}" if absent else ""
    if not steps_by_file:
        return skipped(reason or "the list is empty")
    steps = list(steps_by_file.values())
    files = [step.library.path for step in steps if step.library]
    trials = [_trial_of([*presets(context.value("preload.presets", []), context).steps, *steps])]
    return Decision(files, reason, steps, trials, reader=_reader_of_loaded({file: [file] for file in files}))


def _load_step(place: Place, deadline: Phase, *, is_global: bool = False, answers_to: str | None = None) -> Step:
    library = Library(place.path, is_global, answers_to)
    text, action = f"load {place.path} (found in {place.how})", call(load_library, library)
    return Step(text, action, Phase.STARTED, deadline, lifetime=Lifetime.PERMANENT, library=library)


def _trial_of(steps: list[Step]) -> Call:
    return trial(libraries_load, [step.library for step in steps if step.library])


def load_library(state: TensorFlowState, library: Library) -> None:
    if library.answers_to and is_loaded(library.answers_to):  # A second copy would only shadow symbols.
        return
    try:
        ctypes.CDLL(library.path, ctypes.RTLD_GLOBAL if library.is_global else ctypes.RTLD_LOCAL)
    except OSError as error:
        fix = "apply the profile before other libraries are loaded"
        raise TfconfError(f"cannot load {library.path}: {error}; {fix}") from None


def _reader_of_loaded(files_by_label: dict[str, list[str]]) -> Reader:
    """Return a reader that lists the labels whose files are all loaded."""
    return lambda state: seen([label for label, files in files_by_label.items() if all(map(is_loaded, files))])


def paths(value: list[str], context: Context) -> Decision:
    absent = [path for path in value if not context.files.is_folder(path)]
    return Decision(value, f"not on this host: {', '.join(absent)}" if absent else "searched first")


def allocator(value: str, context: Context) -> Decision:
    if context.machine.platform == "win32":
        raise CannotApply("Windows cannot replace a program's allocator; set preload.allocator to null")
    names, package = ALLOCATORS.get(value, ([value], ""))
    place = next(filter(None, (_find(_Wanted(name), context) for name in names)), None)
    if not place and package:
        where = context.search.described()
        raise CannotApply(f"{value} was not found in {where}; install it (on Debian or Ubuntu: apt install {package})")
    if not place:
        raise CannotApply(f"{value} does not exist; correct the path")
    variable = _preload_variable(context.machine.platform)
    if re.search(r"[ :]|\$\{?(ORIGIN|LIB|PLATFORM)\b", place.path):
        cause = f"{variable} cannot carry a space, a colon or a loader token such as $LIB, as in {place.path}"
        raise CannotApply(f"{cause}; link the library from a plainer path")
    step = add_to_variable(variable, place.path, first=True)  # The first library that has a malloc serves it.
    reason, trials = f"{place.path}, found in {place.how}", [trial(process_starts, variable, [place.path])]
    reader = functools.partial(_read_whether_serving, wanted=value)
    return Decision(value, reason, [step], trials, reader=reader, files=[place.path])


def _preload_variable(platform: str) -> str:
    return "DYLD_INSERT_LIBRARIES" if platform == "darwin" else "LD_PRELOAD"


def read_allocator(state: TensorFlowState) -> Reading:
    """Return the name or the path of the preloaded library that serves malloc, or None for the system's own."""
    for path in _preloaded(state):
        name = next((name for name in ALLOCATORS if name in os.path.basename(path)), path)
        reading = _read_whether_serving(state, name)
        if reading.value == name and (reading.is_evidence or name in ALLOCATORS):
            return reading
    return seen(None)


def _read_whether_serving(state: TensorFlowState, wanted: str) -> Reading:
    """Return the allocator's name or path if it serves malloc, or else words for what does."""

    def malloc_of(library: str | None) -> int | None:
        return ctypes.cast(getattr(ctypes.CDLL(library), "malloc", 0), ctypes.c_void_p).value

    for path in _preloaded(state):
        if path == wanted or wanted in os.path.basename(path):
            if sys.platform != "linux":  # macOS redirects the calls, and leaves the symbol as it is.
                return echo(wanted)
            return seen(wanted if malloc_of(None) == malloc_of(path) != malloc_of("libc.so.6") else "another malloc")
    return seen("the system's malloc")


def _preloaded(state: TensorFlowState) -> list[str]:
    variable = _preload_variable(sys.platform)
    return list(filter(is_loaded, lists.items(variable, state.environment.as_read(variable) or "")))


def ops(value: list[str], context: Context) -> Decision:
    if absent := [path for path in value if not context.files.exists(path)]:
        raise CannotApply(*(f"{path} does not exist; build it, or correct the path" for path in absent))
    steps = [Step(f"load the ops in {path}", call(load_ops, path), lifetime=Lifetime.PERMANENT) for path in value]
    reader = _reader_of_loaded({path: [path] for path in value})
    return Decision(value, "", steps, [trial(ops_load, value)] if value else [], reader=reader, files=value)


def load_ops(state: TensorFlowState, path: str) -> None:
    try:
        state.tf.load_op_library(path)
    except state.tf.errors.OpError as error:
        raise TfconfError(f"cannot load {path}: {error.message}; build it against this TensorFlow") from None


# Presets come first, since a user's own library may need theirs.
KEYS = [
    Key(presets),
    Key(libraries, reaches_lite=True),
    Key(paths, reaches_lite=True),
    Key(allocator, read_allocator, Phase.STARTED, reaches_lite=True),
    Key(ops),
]
