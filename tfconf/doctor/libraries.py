"""Each library that TensorFlow or the profile needs: its copies, and which of them wins."""

from __future__ import annotations

import fnmatch
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from .._errors import Problem
from ..host import elf, installed, libraries
from ..host.installed import Version, dotted
from ..host.libraries import Place
from ..plan import catalogue, presets
from ..plan.context import Context
from ..plan.planner import Plan
from ..plan.rules.preload import own_libraries
from ..preflight import child, trials
from .rehearsal import Rehearsal

ADD_PRESET = "add `preload: {presets: [cuda]}` to the profile, or use gpu-dev"


class Copy(NamedTuple):
    """`fault` is why it cannot serve."""

    path: str
    found_in: str
    version: str | None
    wins: bool
    fault: str | None


class Library(NamedTuple):
    file: str
    needed_by: str
    required: bool
    copies: list[Copy]

    @property
    def winner(self) -> Copy | None:
        return next((copy for copy in self.copies if copy.wins), None)


def survey(context: Context, plan: Plan | None, seen: Rehearsal) -> Iterator[Library]:
    asked, build = context.value("preload.presets", []), context.machine.tensorflow
    has_cuda = bool(build and build.cuda is not False and context.machine.platform != "darwin")
    for preset in catalogue.PRESETS:
        is_loaded = preset in asked and not presets.why_skipped(preset, context)
        if is_loaded or (preset == "cuda" and has_cuda):
            for lookup in presets.look_up(preset, own_libraries(context), context):
                if not lookup.entry.name.startswith("cudnn_"):  # its parts lie beside it
                    winner = lookup.copies[0] if is_loaded and lookup.copies else _unaided(lookup, context, seen)
                    yield Library(lookup.file, preset, lookup.entry.required, _copies(lookup, winner, context))
    for key, item in plan.schedule() if plan else []:
        if key != "preload.presets" and (path := trials.file_of(key, item.step)):
            copy = Copy(path, key, dotted(libraries.version_of(path)) or None, True, None)
            yield Library(os.path.basename(path), key, True, [copy])


def _unaided(lookup: presets.Lookup, context: Context, seen: Rehearsal) -> Place | None:
    """The copy that TensorFlow was seen to open, else the one that the system's loader would."""
    for place in lookup.copies:
        if os.path.realpath(place.path) in seen.mapped:
            return place
    for path in seen.mapped:
        if any(fnmatch.fnmatch(os.path.basename(path), pattern) for pattern in lookup.patterns):
            return Place(path, "TensorFlow's own search")
    search, build = context.search, context.machine.tensorflow
    beside = os.path.join(os.path.dirname(build.folder), "") if build else os.devnull
    folders = [place for place in search.loader_folders() if place.how != libraries.SYSTEM]
    folders += [place for place in search.folders if place.how == libraries.WHEEL and place.path.startswith(beside)]
    folders += [place for place in search.loader_folders() if place.how == libraries.SYSTEM]
    own = [place for place in own_libraries(context) if place in lookup.copies]
    return next(iter(own + search.copies([lookup.file], folders)), None)


def _copies(lookup: presets.Lookup, winner: Place | None, context: Context) -> list[Copy]:
    machine = context.machine
    places = {os.path.realpath(place.path): place for place in [*lookup.copies, *filter(None, [winner])]}
    copies = []
    for real, place in places.items():
        version, fault = (
            libraries.version_of(place.path),
            elf.fault(place.path) if machine.platform == "linux" else None,
        )
        if lookup.entry.name == "cudnn" and len(places) > 1 and not version and not fault:
            version = _ask_cudnn(place.path, context)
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


def _ask_cudnn(path: str, context: Context) -> Version:
    reply = child.ask(sys.executable, child.Request(cudnn=path), context.inherited)
    return installed.version_in(reply.version or "")


def problems(found: list[Library], context: Context) -> Iterator[Problem]:
    """What keeps TensorFlow from the GPUs. The plan has already named what a preset misses."""
    needed = [library for library in found if library.needed_by == "cuda" and library.required]
    has_preset = "cuda" in context.value("preload.presets", [])
    install = catalogue.INSTALL["cuda"]
    sound = {library.file: [copy for copy in library.copies if not copy.fault] for library in needed}
    lost = [library.file for library in needed if not library.winner]
    if (absent := [file for file in lost if not sound[file]]) and not has_preset:
        where = context.search.described()
        yield Problem(f"TensorFlow needs {', '.join(absent)}, not found in {where}; {install}, and {ADD_PRESET}")
    if unreached := [file for file in lost if sound[file]]:
        where = os.path.dirname(sound[unreached[0]][0].path)
        yield Problem(f"TensorFlow does not look where {', '.join(unreached)} lie, such as {where}; {ADD_PRESET}")
    for library in needed:
        if (winner := library.winner) and winner.fault:
            fix = f"remove it, and {install}"
            if sound[library.file]:
                remove = f"take {os.path.dirname(winner.path)} out of {winner.found_in}"
                fix = f"to get {sound[library.file][0].path}, {remove}" + ("" if has_preset else f", or {ADD_PRESET}")
            named = f"{winner.path} ({winner.version})" if winner.version else winner.path
            yield Problem(f"{named} wins, but {winner.fault}; {fix}")
