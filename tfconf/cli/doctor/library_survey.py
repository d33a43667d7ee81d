"""This module finds every copy of each library that TensorFlow or the profile needs, and which copy is loaded."""

import fnmatch
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from ..._errors import Problem
from ...host import installed, libraries, trial_child
from ...host.installed import Version, dotted
from ...host.libraries import Place
from ...plan import presets
from ...plan.context import Context
from ...plan.decision import Plan
from ...plan.keys.preload import own_libraries
from .rehearsal import Rehearsal

ADD_PRESET = "add `preload: {presets: [cuda]}` to the profile, or use gpu-dev"


class Copy(NamedTuple):
    """A copy is one file of a library. It wins if it is the one that is loaded. `fault` says why it is unusable."""

    path: str
    found_in: str
    version: str | None
    wins: bool
    fault: str | None


class Library(NamedTuple):
    """A library is a file that a preset or a key needs, with the copies that were found."""

    file: str
    needed_by: str
    required: bool
    copies: list[Copy]

    @property
    def winner(self) -> Copy | None:
        return next((copy for copy in self.copies if copy.wins), None)


def survey(context: Context, plan: Plan | None, rehearsal: Rehearsal) -> Iterator[Library]:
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
                yield Library(lookup.file, preset, lookup.entry.required, _copies(lookup, winner, context))
    for key, path in plan.library_files() if plan else []:
        if key != "preload.presets":
            copy = Copy(path, key, dotted(libraries.version_of(path)) or None, True, None)
            yield Library(os.path.basename(path), key, True, [copy])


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
        if lookup.entry.name == "cudnn" and len(places) > 1 and not version and not fault:
            version = _cudnn_version(place.path, context)
        if machine.tensorflow and presets.is_too_old(lookup.entry, version, machine.tensorflow):
            fault = f"it is too old: this TensorFlow needs {dotted(machine.tensorflow.needs['cudnn'][:2])} or later"
        wins = bool(winner and os.path.realpath(winner.path) == real)
        copies.append(Copy(place.path, place.how, dotted(version) or None, wins, fault))
    if lookup.entry.name == "cudnn" or not copies:
        for place in context.search.copies(libraries.file_patterns(lookup.entry.name, None, machine.platform)):
            if os.path.realpath(place.path) not in places and os.path.dirname(place.path) not in _folders(copies):
                number = dotted(libraries.version_of(place.path)) or None
                copies.append(Copy(place.path, place.how, number, False, "it is another major version"))
    return sorted(copies, key=lambda copy: not copy.wins)


def _folders(copies: list[Copy]) -> set[str]:
    return {os.path.dirname(copy.path) for copy in copies}


def _cudnn_version(path: str, context: Context) -> Version:
    """Load a copy of cuDNN in a child process, and return the version that it reports."""
    reply = trial_child.ask(sys.executable, trial_child.Request(cudnn=path), context.inherited)
    return installed.version_in(reply.version or "")


def problems(found: list[Library], context: Context) -> Iterator[Problem]:
    """Yield the library problems that keep TensorFlow from the GPUs. The plan reports what a preset cannot find."""
    needed = [library for library in found if library.needed_by == "cuda" and library.required]
    has_preset = "cuda" in context.value("preload.presets", [])
    install = presets.how_to_install("cuda", context.machine.tensorflow)
    usable = {library.file: [copy for copy in library.copies if not copy.fault] for library in needed}
    not_loaded = [library.file for library in needed if not library.winner]
    absent = [file for file in not_loaded if not usable[file]]
    unreached = [file for file in not_loaded if usable[file]]
    if absent and not has_preset:
        where = context.search.described()
        yield Problem(f"TensorFlow needs {', '.join(absent)}, not found in {where}; {install}, and {ADD_PRESET}")
    if unreached:
        where = os.path.dirname(usable[unreached[0]][0].path)
        yield Problem(f"TensorFlow does not look where {', '.join(unreached)} lie, such as {where}; {ADD_PRESET}")
    for library in needed:
        winner = library.winner
        if winner and winner.fault:
            fix = f"remove it, and {install}"
            if usable[library.file]:
                remove = f"take {os.path.dirname(winner.path)} out of {winner.found_in}"
                fix = f"to get {usable[library.file][0].path}, {remove}" + ("" if has_preset else f", or {ADD_PRESET}")
            named = f"{winner.path} ({winner.version})" if winner.version else winner.path
            yield Problem(f"{named} wins, but {winner.fault}; {fix}")
