"""This module imports TensorFlow in a child process, under the profile, and finds which copy of each library wins."""

import bisect
import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from ..._text import concealed, quoted
from ..._timeline import Phase
from ...host import libraries, trial_child
from ...host.installed import dotted
from ...host.libraries import Place
from ...plan import presets, trials
from ...plan.context import Context
from ...plan.decision import Plan
from ...plan.keys.preload import own_libraries
from ...profile import variables
from ...profile.secrets import masked
from ...tf import environment

Item = TypeVar("Item")

# This matches the log lines in which TensorFlow says why it will not use a GPU.
_GPU_COMPLAINT = r"\] (.*(?:failed call to|Ignoring visible gpu|Could not find cuda drivers).*)"
_NO_THREAD = r"pthread_create|can't start new thread"
_LOG_EVERYTHING = {"TF_CPP_MIN_LOG_LEVEL": "0"}
_XLA_VARIABLES = ("XLA_FLAGS", "TF_XLA_FLAGS")


class Rehearsal(NamedTuple):
    """A rehearsal is what happened when a child process imported TensorFlow."""

    failure: str | None = None
    complaint: str = ""  # This says why the import failed and how to fix it, or else why a GPU went unused.
    culprit: trial_child.Library | None = None  # This preloaded library made the import fail.
    version: str | None = None
    gpus: int | None = None
    mapped: Sequence[str] = ()  # These files were mapped in the child's memory.
    uncompiled: Sequence[str] = ()  # The packages in these folders have no usable bytecode.
    cuda_start: trial_child.CudaStart | None = None


def rehearse(context: Context, plan: Plan | None) -> Rehearsal:
    """Import TensorFlow in a child. If that fails, find the preloaded library or the variable to blame."""
    loads, environ = plan.libraries if plan else [], _environ_of(context, plan)

    def import_after_loading(count: int) -> trial_child.Reply:
        request = trial_child.Request(loads[:count], tensorflow=True, survey=True)
        return trial_child.ask(context.machine.python.executable, request, environ | _LOG_EVERYTHING)

    reply = import_after_loading(len(loads))
    if not reply.failure:
        match = re.search(_GPU_COMPLAINT, reply.ending.errors)
        complaint = concealed(match[1])[:300] if match else ""
        start = trial_child.CudaStart(*reply.cuda_start) if reply.cuda_start else None
        return Rehearsal(None, complaint, None, reply.version, reply.gpus, reply.mapped, reply.uncompiled, start)
    if re.search(_NO_THREAD, reply.ending.errors):
        fix = "raise `ulimit -u` or the cgroup's pids.max, or lower threads.blas"
        return Rehearsal(reply.failure, f"a process that imported TensorFlow could not start a thread; {fix}")
    culprit = _first_to_fail(loads, lambda count: not import_after_loading(count).finished)
    without_preload = trial_child.Request(tensorflow=True, survey=True)
    blame = None if culprit else _blame_variable(without_preload, reply, context, environ)
    return Rehearsal(reply.failure, blame or trials.failed_import(reply, context.machine), culprit)


def failed_compilation(context: Context, plan: Plan | None) -> str | None:
    """Say why XLA fails under inherited flags, if it does. It reads some of them only when it first compiles."""
    if not any(context.inherited.get(name) for name in _XLA_VARIABLES):
        return None
    request = trial_child.Request(tensorflow=True, compile=True)
    environ = _environ_of(context, plan) | {variables.MASK: "-1"}  # The doctor must take no GPU's memory.
    reply = trial_child.ask(context.machine.python.executable, request, environ)
    if not reply.failure:
        return None
    unexplained = f"a process that compiled a function with XLA {reply.failure}: {reply.cause}"
    fix = "no variable is to blame, so reinstall TensorFlow"
    return _blame_variable(request, reply, context, environ) or f"{unexplained}; {fix}"


def _environ_of(context: Context, plan: Plan | None) -> dict[str, str]:
    return environment.overlaid(context.inherited, plan.variables if plan else {})


def _blame_variable(
    request: trial_child.Request, failed: trial_child.Reply, context: Context, environ: dict[str, str]
) -> str | None:
    """Say which variable makes a request fail. Return None if it fails without any that TensorFlow may read."""
    suspects = [name for name in environ if variables.about(name).deadline != Phase.NEVER and name != variables.MASK]
    # Those that the failure mentions go last, where one more try shows whether they are the cause.
    mentioned = set(re.findall(r"\w+", failed.cause))
    suspects.sort(key=lambda name: name in mentioned)
    replies = {len(suspects): failed}

    def fails_with_first(count: int) -> bool:
        kept = {name: text for name, text in environ.items() if name not in suspects[count:]}
        replies[count] = trial_child.ask(context.machine.python.executable, request, kept)
        return not replies[count].finished

    if not (name := _first_to_fail(suspects, fails_with_first)):
        return None
    reply = replies[suspects.index(name) + 1]
    fix = "correct the variable, or unset it" if name in context.inherited else "correct it in the profile"
    assignment = f"{name}={quoted(masked(name, environ[name]))}"
    return f"with {assignment}, a process that used TensorFlow {reply.failure}: {masked(name, reply.cause)}; {fix}"


def _first_to_fail(items: Sequence[Item], fails_with_first: Callable[[int], bool]) -> Item | None:
    """Return the item that a failure begins with, or None if it needs none. It is known to happen with all of them."""
    if items and not fails_with_first(len(items) - 1):
        return items[-1]
    fewest_that_fail = bisect.bisect(range(len(items) - 1), False, key=fails_with_first)
    return items[fewest_that_fail - 1] if fewest_that_fail else None


class Copy(NamedTuple):
    """A copy is one file of a library. It wins if it is the one that is loaded. `fault` says why it is unusable."""

    path: str
    found_in: str
    version: str | None
    wins: bool
    fault: str | None


class NeededLibrary(NamedTuple):
    """A library is a file that a preset or a key needs, with the copies that were found."""

    file: str
    needed_by: str
    required: bool
    copies: list[Copy]

    @property
    def winner(self) -> Copy | None:
        return next((copy for copy in self.copies if copy.wins), None)


def survey_libraries(context: Context, plan: Plan | None, rehearsal: Rehearsal) -> Iterator[NeededLibrary]:
    """Yield the libraries of CUDA, of the profile's presets, and of its other keys."""
    requested, build = context.value("preload.presets", []), context.machine.tensorflow
    has_cuda = bool(build and build.cuda is not False and context.machine.platform != "darwin")
    for preset in presets.PRESETS:
        is_loaded = preset in requested and not presets.why_skipped(preset, context)
        if is_loaded or (preset == "cuda" and has_cuda):
            for lookup in presets.look_up(preset, own_libraries(context), context):
                if lookup.entry.name.startswith("cudnn_"):  # cuDNN's parts are in the same folder as cuDNN itself.
                    continue
                if is_loaded and lookup.copies:
                    winner: Place | None = lookup.copies[0]
                else:
                    winner = _copy_without_preload(lookup, context, rehearsal)
                yield NeededLibrary(lookup.file, preset, lookup.entry.required, _copies(lookup, winner, context))
    for key, path in plan.library_files() if plan else []:
        if key != "preload.presets":
            copy = Copy(path, key, dotted(libraries.version_of(path)) or None, True, None)
            yield NeededLibrary(os.path.basename(path), key, True, [copy])


def _copy_without_preload(lookup: presets.Lookup, context: Context, rehearsal: Rehearsal) -> Place | None:
    """Return the copy that TensorFlow opened in the rehearsal, or else the one that the system's loader would."""
    for place in lookup.copies:
        if os.path.realpath(place.path) in rehearsal.mapped:
            return place
    for path in rehearsal.mapped:
        if any(fnmatch.fnmatch(os.path.basename(path), pattern) for pattern in lookup.patterns):
            return Place(path, "TensorFlow's own search")
    search, build = context.search, context.machine.tensorflow
    site_packages = os.path.join(os.path.dirname(build.folder), "") if build else os.devnull
    folders = [place for place in search.loader_folders() if place.how != libraries.SYSTEM]
    folders += [
        place for place in search.folders if place.how == libraries.WHEEL and place.path.startswith(site_packages)
    ]
    folders += [place for place in search.loader_folders() if place.how == libraries.SYSTEM]
    own = [place for place in own_libraries(context) if place in lookup.copies]
    return next(iter(own + search.copies([lookup.file], folders)), None)


def _copies(lookup: presets.Lookup, winner: Place | None, context: Context) -> list[Copy]:
    """Describe each copy of a library, the winner first.

    Other major versions are listed for cuDNN, and for any library that has no copy of the right version.
    """
    machine = context.machine
    places = {os.path.realpath(place.path): place for place in [*lookup.copies, *filter(None, [winner])]}
    copies = []
    for real, place in places.items():
        version = libraries.version_of(place.path)
        fault = libraries.elf_fault(place.path) if machine.platform == "linux" else None
        if machine.tensorflow and presets.is_too_old(lookup.entry, version, machine.tensorflow):
            fault = f"it is too old: this TensorFlow needs {dotted(machine.tensorflow.needs['cudnn'][:2])} or later"
        wins = bool(winner and os.path.realpath(winner.path) == real)
        copies.append(Copy(place.path, place.how, dotted(version) or None, wins, fault))
    if lookup.entry.name == "cudnn" or not copies:
        for place in context.search.copies(libraries.file_patterns(lookup.entry.name, None, machine.platform)):
            folders = {os.path.dirname(copy.path) for copy in copies}
            if os.path.realpath(place.path) not in places and os.path.dirname(place.path) not in folders:
                number = dotted(libraries.version_of(place.path)) or None
                copies.append(Copy(place.path, place.how, number, False, "it is another major version"))
    return sorted(copies, key=lambda copy: not copy.wins)
