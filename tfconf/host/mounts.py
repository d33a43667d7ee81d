"""Reads the kernel's table of this process's mounts."""

from __future__ import annotations

import re
from typing import NamedTuple

from .files import read


class Mount(NamedTuple):
    point: str
    top: str  # This folder of the file system shows at the mount point.
    kind: str
    options: list[str]  # These are the mount's own options, and those of its file system.


def table(root: str = "/") -> list[Mount]:
    """Return the mounts, of which a later one may cover an earlier one."""
    lines = re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) (\S+) .*?- (\S+) \S* (\S+)$", read(root, "/proc/self/mountinfo"), re.M
    )
    return [
        Mount(_unescaped(point), _unescaped(top), kind, f"{own_options},{options}".split(","))
        for top, point, own_options, kind, options in lines
    ]


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def holding(path: str, mounts: list[Mount]) -> Mount:
    """Return the mount on which a real path lies."""
    around = (mount for mount in reversed(mounts) if is_within(path, mount.point))
    return max(around, key=lambda mount: len(mount.point), default=Mount("/", "/", "", []))


def _unescaped(field: str) -> str:
    """Undo the octal escapes that the table uses for spaces and the like."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
