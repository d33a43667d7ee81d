from __future__ import annotations

import os
import re
from typing import Any

from ...host.libraries import Place, file_patterns
from .. import presets
from ..context import Context, rule
from ..model import Cannot, Deadline, Decision, Step, add, skipped

# Each allocator's libraries, the lighter first, and Debian's package.
ALLOCATORS = {
    "tcmalloc": (["tcmalloc_minimal", "tcmalloc"], "libtcmalloc-minimal4"),
    "jemalloc": (["jemalloc"], "libjemalloc2"),
    "mimalloc": (["mimalloc"], "libmimalloc2.0"),
}

Library = str | dict[str, Any]


def _fields(library: Library) -> tuple[str, str | None, bool]:
    entry: dict[str, Any] = {"name": library} if isinstance(library, str) else library
    return entry.get("name") or entry["path"], entry.get("version"), entry.get("optional", False)


def _find(library: Library, context: Context) -> Place | None:
    name, version, _ = _fields(library)
    if os.path.isabs(name):
        return Place(name, "the profile") if os.path.lexists(name) else None
    return next(iter(context.search.copies(file_patterns(name, version, context.host.platform))), None)


def _missing(library: Library, context: Context) -> str:
    name, version, _ = _fields(library)
    if os.path.isabs(name):
        return f"{name} does not exist; correct the path, or mark the library optional"
    file = file_patterns(name, version, context.host.platform)[0]
    return f"{file} was not found in {context.search.described()}; install it, or add its folder to preload.paths"


def own_libraries(context: Context) -> list[Place]:
    return [place for library in context.value("preload.libraries", []) if (place := _find(library, context))]


def _presets(context: Context) -> Decision:
    return presets.decide(context.value("preload.presets", []), own_libraries(context), context)


# Presets come first, since a user's own library may need theirs.
@rule("preload.presets")
def preset_sets(value: list[str], context: Context) -> Decision:
    return _presets(context)


@rule("preload.libraries")
def libraries(value: list[Library], context: Context) -> Decision:
    found: dict[str, Place] = {}
    absent, faults, local = [], [], []
    for library in value:
        name, _, optional = _fields(library)
        if re.match(f"(lib)?({'|'.join(ALLOCATORS)})", os.path.basename(name)):
            faults.append(f"{name} is an allocator, which crashes a running process; use preload.allocator instead")
        elif place := _find(library, context):
            found.setdefault(os.path.realpath(place.path), place)
            local += [place] if isinstance(library, dict) and library.get("scope") == "local" else []
        elif optional:
            absent.append(name)
        else:
            faults.append(_missing(library, context))
    if faults:
        raise Cannot(*faults)
    reason = f"optional and absent: {', '.join(absent)}" if absent else ""
    if not found:
        return skipped(reason or "the list is empty")
    steps = [presets.load(place, place.path if place in local else None, Deadline.IMPORT) for place in found.values()]
    earlier = [step.args for step in _presets(context).steps if step.action == "load"]
    paths = [place.path for place in found.values()]
    trial = ("loads", earlier + [step.args for step in steps])
    return Decision(paths, reason, steps, ("loaded", {path: [path] for path in paths}), [trial])


@rule("preload.paths")
def paths(value: list[str], context: Context) -> Decision:
    absent = [path for path in value if not os.path.isdir(path)]
    return Decision(value, f"not on this host: {', '.join(absent)}" if absent else "searched first")


@rule("preload.allocator")
def allocator(value: str, context: Context) -> Decision:
    if context.host.platform == "win32":
        raise Cannot("Windows cannot replace a program's allocator; set preload.allocator to null")
    names, package = ALLOCATORS.get(value, ([value], ""))
    place = next(filter(None, (_find(name, context) for name in names)), None)
    if not place and package:
        where = context.search.described()
        raise Cannot(f"{value} was not found in {where}; install it (on Debian or Ubuntu: apt install {package})")
    if not place:
        raise Cannot(f"{value} does not exist; correct the path")
    name = "DYLD_INSERT_LIBRARIES" if context.host.platform == "darwin" else "LD_PRELOAD"
    if re.search(r"[ :]|\$\{?(ORIGIN|LIB|PLATFORM)\b", place.path):
        fix = "link the library from a plainer path"
        raise Cannot(f"{name} cannot carry a space, a colon or a loader token such as $LIB, as in {place.path}; {fix}")
    step = add(name, place.path, Deadline.START, first=True)  # the first malloc wins
    probe = ("allocator", name, value)
    return Decision(value, f"{place.path}, found in {place.how}", [step], probe, [("starts", name, [place.path])])


@rule("preload.ops")
def ops(value: list[str], context: Context) -> Decision:
    if absent := [path for path in value if not os.path.lexists(path)]:
        raise Cannot(*(f"{path} does not exist; build it, or correct the path" for path in absent))
    steps = [Step("ops", (path,), Deadline.NEVER, f"load the ops in {path}") for path in value]
    return Decision(value, "", steps, ("loaded", {path: [path] for path in value}), [("ops", value)] if value else [])
