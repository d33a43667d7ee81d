from __future__ import annotations

import os
import re
from typing import Any

from ..._records import NamedTuple
from ..._timeline import Phase
from ...host.libraries import Place, file_patterns
from .. import presets as preset_files
from ..context import Context
from ..decision import CannotHold, Decision, Scheduled, add_to_variable, skipped
from ..probes import ReadLoaded, ReadMalloc
from ..steps import LoadOps
from ..trials import LibrariesLoad, OpsLoad, ProcessStarts

# Each allocator's libraries, the lighter first, and Debian's package.
ALLOCATORS = {
    "tcmalloc": (["tcmalloc_minimal", "tcmalloc"], "libtcmalloc-minimal4"),
    "jemalloc": (["jemalloc"], "libjemalloc2"),
    "mimalloc": (["mimalloc"], "libmimalloc2.0"),
}

Item = str | dict[str, Any]


class Library(NamedTuple):
    name: str  # or an absolute path
    version: str | None = None
    optional: bool = False
    scope: str = "global"


def _library(item: Item) -> Library:
    if isinstance(item, str):
        return Library(item)
    return Library(**{"name" if field == "path" else field: value for field, value in item.items()})


def _find(library: Library, context: Context) -> Place | None:
    if os.path.isabs(library.name):
        return Place(library.name, "the profile") if context.files.exists(library.name) else None
    patterns = file_patterns(library.name, library.version, context.machine.platform)
    return next(iter(context.search.copies(patterns)), None)


def _missing(library: Library, context: Context) -> str:
    if os.path.isabs(library.name):
        return f"{library.name} does not exist; correct the path, or mark the library optional"
    file = file_patterns(library.name, library.version, context.machine.platform)[0]
    return f"{file} was not found in {context.search.described()}; install it, or add its folder to preload.paths"


def own_libraries(context: Context) -> list[Place]:
    return [place for item in context.value("preload.libraries", []) if (place := _find(_library(item), context))]


def _presets(context: Context) -> Decision:
    return preset_files.decide(context.value("preload.presets", []), own_libraries(context), context)


# Presets come first, since a user's own library may need theirs.
def presets(value: list[str], context: Context) -> Decision:
    return _presets(context)


def libraries(value: list[Item], context: Context) -> Decision:
    found: dict[str, Scheduled] = {}
    absent, faults = [], []
    for library in map(_library, value):
        if re.match(f"(lib)?({'|'.join(ALLOCATORS)})", os.path.basename(library.name)):
            fix = "use preload.allocator instead"
            faults.append(f"{library.name} is an allocator, which crashes a running process; {fix}")
        elif place := _find(library, context):
            step = preset_files.load(place, Phase.IMPORTED, is_global=library.scope == "global")
            found.setdefault(context.files.real_path(place.path), step)
        elif library.optional:
            absent.append(library.name)
        else:
            faults.append(_missing(library, context))
    if faults:
        raise CannotHold(*faults)
    reason = f"optional and absent: {', '.join(absent)}" if absent else ""
    if not found:
        return skipped(reason or "the list is empty")
    steps = list(found.values())
    paths = [step.path for step in preset_files.loads_in(steps)]
    trial = LibrariesLoad(preset_files.loads_in([*_presets(context).steps, *steps]))
    return Decision(paths, reason, steps, ReadLoaded({path: [path] for path in paths}), [trial])


def paths(value: list[str], context: Context) -> Decision:
    absent = [path for path in value if not context.files.is_folder(path)]
    return Decision(value, f"not on this host: {', '.join(absent)}" if absent else "searched first")


def allocator(value: str, context: Context) -> Decision:
    if context.machine.platform == "win32":
        raise CannotHold("Windows cannot replace a program's allocator; set preload.allocator to null")
    names, package = ALLOCATORS.get(value, ([value], ""))
    place = next(filter(None, (_find(Library(name), context) for name in names)), None)
    if not place and package:
        where = context.search.described()
        raise CannotHold(f"{value} was not found in {where}; install it (on Debian or Ubuntu: apt install {package})")
    if not place:
        raise CannotHold(f"{value} does not exist; correct the path")
    name = "DYLD_INSERT_LIBRARIES" if context.machine.platform == "darwin" else "LD_PRELOAD"
    if re.search(r"[ :]|\$\{?(ORIGIN|LIB|PLATFORM)\b", place.path):
        fix = "link the library from a plainer path"
        raise CannotHold(
            f"{name} cannot carry a space, a colon or a loader token such as $LIB, as in {place.path}; {fix}"
        )
    step = add_to_variable(name, place.path, first=True)  # the first malloc wins
    reason = f"{place.path}, found in {place.how}"
    return Decision(value, reason, [step], ReadMalloc(name, value), [ProcessStarts(name, [place.path])])


def ops(value: list[str], context: Context) -> Decision:
    if absent := [path for path in value if not context.files.exists(path)]:
        raise CannotHold(*(f"{path} does not exist; build it, or correct the path" for path in absent))
    steps = [Scheduled(LoadOps(path), f"load the ops in {path}") for path in value]
    return Decision(value, "", steps, ReadLoaded({path: [path] for path in value}), [OpsLoad(value)] if value else [])


RULES = (presets, libraries, paths, allocator, ops)
