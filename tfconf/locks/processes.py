"""What /proc says about the processes behind a lock. Where it says nothing, the answer is no."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator


def is_stopped(pid: int) -> bool:
    return _status(pid)[:1] in ([b"T"], [b"t"])


def ancestors() -> Iterator[int]:
    pid = os.getppid()
    while pid and (status := _status(pid)):
        yield pid
        pid = int(status[1])


def flocked_descriptor(pid: int | str, file: os.stat_result) -> int | None:
    """The descriptor through which that process holds an flock on the file."""
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/fdinfo/{name}", "rb") as details:
                if b" FLOCK " in details.read() and os.path.samestat(os.stat(f"/proc/{pid}/fd/{name}"), file):
                    return int(name)
    return None


def _status(pid: int) -> list[bytes]:
    """The state, the parent, and so on."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []
