"""What crosses exec: the merged settings, and what was changed for them. Each process makes its own plan."""

from __future__ import annotations

import json
import zlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

from .._errors import TfconfError
from ..host.launchers import Worker
from ..plan.context import Allotment
from ..plan.gpu_choice import Lease
from ..profile.settings import Setting, Settings

VARIABLE = "_TFCONF_HANDOFF"
_VERSION = 1
_MOST_BYTES = 120 * 1024  # Linux refuses to start a program with a variable of over 128 KiB
_LONGEST_UNDONE = 8 * 1024

# Each variable's original and written value; None is unset.
Changes = dict[str, tuple[str | None, str | None]]


class Handoff(NamedTuple):
    """`inputs` is the variables that went into `settings`. `done` marks the warnings given and the trials passed."""

    settings: Settings
    inputs: dict[str, str]
    variables: Changes
    cpus: tuple[list[int], list[int]] | None
    worker: Worker | None
    allotment: Allotment
    within: Allotment
    lease: Lease | None
    modules: dict[str, str]
    done: list[int]
    restarted: bool = False


def encode(handoff: Handoff) -> str:
    # A long list, such as PYTHONPATH, is left out: adding to it again changes nothing, so it need not be undone.
    variables = {name: pair for name, pair in handoff.variables.items() if len(pair[0] or "") < _LONGEST_UNDONE}
    text = json.dumps({"version": _VERSION, **handoff._asdict(), "variables": variables}, separators=(",", ":"))
    if len(text) > _MOST_BYTES:
        sizes = f"{len(text) // 1024} KiB, and a variable carries at most {_MOST_BYTES // 1024} KiB"
        raise TfconfError(f"the profile is too large to hand down: it takes {sizes}; shorten its longest values")
    return text


def decode(environ: Mapping[str, str]) -> Handoff | None:
    if not environ.get(VARIABLE):
        return None
    try:
        data = json.loads(environ[VARIABLE])
        if data["version"] != _VERSION:
            raise TfconfError("another version of tfconf started this process; install the same one in both places")
        return Handoff(
            settings={key: Setting(*setting) for key, setting in data["settings"].items()},
            inputs=dict(data["inputs"]),
            variables={name: (original, written) for name, (original, written) in data["variables"].items()},
            cpus=data["cpus"] and (data["cpus"][0], data["cpus"][1]),
            worker=data["worker"] and Worker(*data["worker"]),
            allotment=Allotment(*data["allotment"]),
            within=Allotment(*data["within"]),
            lease=data["lease"] and Lease(*data["lease"]),
            modules=dict(data["modules"]),
            done=list(data["done"]),
            restarted=data["restarted"],
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        raise TfconfError(f"{VARIABLE} was damaged on its way here; unset it, or pass it on unchanged") from None


def mark(thing: object) -> int:
    return zlib.crc32(ascii(thing).encode())


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> Changes:
    return {
        name: (before.get(name), after.get(name))
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    }


def undone(environ: Mapping[str, str], changed: Changes, keep: Collection[str] = ()) -> dict[str, str]:
    """A variable that still holds the written value is read as its original. One changed since is the user's."""
    originals = {name: was for name, (was, now) in changed.items() if name not in keep and environ.get(name) == now}
    return overlaid(environ, originals)


def overlaid(environ: Mapping[str, str], variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**environ, **variables}.items() if value is not None}
