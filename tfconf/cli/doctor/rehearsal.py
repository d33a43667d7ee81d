"""This module imports TensorFlow in a child process, under the profile, and finds which copy of each library wins."""

import bisect
import fnmatch
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..._text import quoted
from ..._timeline import Phase
from ...host import libraries, programs, trial_child
from ...host.installed import dotted
from ...host.libraries import Place
from ...host.trial_child import Library, Reply, Request
from ...plan import lists, presets, trials
from ...plan.context import Context
from ...plan.decision import Plan
from ...plan.keys.preload import own_libraries
from ...profile import variables
from ...profile.secrets import masked
from ...tf import environment

_NO_THREAD = r"pthread_create|can't start new thread"
_LOG_EVERYTHING = {"TF_CPP_MIN_LOG_LEVEL": "0"}
NOT_TRIED = Reply(programs.Answer("", "", None), finished=True)


def rehearse(context: Context, plan: Plan | None) -> tuple[Reply, str | None]:
    """Use TensorFlow in a child. Return its reply, and the cause and the fix if that fails."""
    environ = environment.overlaid(context.inherited, plan.variables if plan else {}) | _LOG_EVERYTHING
    request = Request(plan.libraries if plan else [], tensorflow=True, survey=True)
    reply = trial_child.ask(context.machine.python.executable, request, environ)
    if not reply.failure:
        return reply, _failed_compilation(context, environ)
    if re.search(_NO_THREAD, reply.ending.errors):
        fix = "raise `ulimit -u` or the cgroup's pids.max, or lower threads.blas"
        return reply, f"a process that imported TensorFlow could not start a thread; {fix}"
    return reply, _blame(request, reply, context, environ) or trials.failed_import(reply, context.machine)


def _failed_compilation(context: Context, environ: dict[str, str]) -> str | None:
    """Say why XLA fails under inherited flags, if it does. It reads some of them only when it first compiles."""
    if not any(map(context.inherited.get, lists.FLAG_VARIABLES)):
        return None
    request = Request(tensorflow=True, compile=True)
    environ = environ | {variables.MASK: "-1"}  # The doctor must take no GPU's memory.
    reply = trial_child.ask(context.machine.python.executable, request, environ)
    if not reply.failure:
        return None
    cause = f"a process that compiled a function with XLA {reply.failure}: {reply.cause}"
    return _blame(request, reply, context, environ) or f"{cause}; no variable is to blame, so reinstall TensorFlow"


def _blame(request: Request, failed: Reply, context: Context, environ: dict[str, str]) -> str | None:
    """Say which variable or preloaded library makes a request fail. Return None if it fails without any of them."""
    names = [name for name in environ if variables.about(name).deadline != Phase.NEVER and name != variables.MASK]
    suspects: list[str | Library] = [*names, *request.libraries]
    replies = {len(suspects): failed}

    def fails_with_first(count: int) -> bool:
        kept = {name: text for name, text in environ.items() if name not in suspects[count:]}
        fewer = request._replace(libraries=[one for one in request.libraries if one in suspects[:count]])
        replies[count] = trial_child.ask(context.machine.python.executable, fewer, kept)
        return not replies[count].finished

    if not (fewest_that_fail := bisect.bisect(range(len(suspects)), False, key=fails_with_first)):
        return None
    culprit, reply = suspects[fewest_that_fail - 1], replies[fewest_that_fail]
    if isinstance(culprit, Library):
        fix = "give it `scope: local`, or remove it" if culprit.is_global else "remove it"
        return f"with {culprit.path} loaded, a process that imported TensorFlow {reply.failure}; {fix} from the profile"
    fix = "correct the variable, or unset it" if culprit in context.inherited else "correct it in the profile"
    assignment = f"{culprit}={quoted(masked(culprit, environ[culprit]))}"
    return f"with {assignment}, a process that used TensorFlow {reply.failure}: {masked(culprit, reply.cause)}; {fix}"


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


def survey_libraries(context: Context, plan: Plan | None, rehearsal: Reply) -> Iterator[NeededLibrary]:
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


def _copy_without_preload(lookup: presets.Lookup, context: Context, rehearsal: Reply) -> Place | None:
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
