"""Marks: small facts that processes show each other, and that vanish with whoever made them.

A mark is a name and a number. It is a read lock on one byte of an empty file: the name's hash picks a stretch of
bytes, and the number one byte in it. So a mark needs no right to write, and leaves nothing on disk.
"""

from __future__ import annotations

import contextlib
import os
import struct
import sys

from .._records import NamedTuple
from . import files

if sys.platform != "win32":
    import fcntl

_BOARD = "marks"
# Their product fits a file offset. The first is a prime, so that the remainder by it is a fair hash.
_NAMES, _NUMBERS = 130_517_294_807, 1 << 25


class Mark(NamedTuple):
    """`pid` is not above 0 where the owner is an open file, or a process that this one cannot see."""

    number: int
    pid: int


class _Range(NamedTuple):
    """C's struct flock, in Linux's order."""

    kind: int
    whence: int
    start: int
    length: int
    pid: int


def board(folder_fd: int) -> int:
    """The one file for marks of processes. Never close it: closing any descriptor of it drops all of this process's."""
    with contextlib.suppress(FileNotFoundError):
        file = os.stat(_BOARD, dir_fd=folder_fd, follow_symlinks=False)
        # Looked for, not remembered, since it may date from before an exec.
        for name in os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd"):
            if files.is_open_on(int(name), file):
                return int(name)
    fd = files.open_plain(folder_fd, _BOARD)
    if sys.platform == "linux":
        files.flock(fd, shared=True)  # asks systemd's cleaner of /tmp to spare it
    return fd


def put(fd: int, name: str, number: int) -> None:
    """A mark of this process: no child has it, and it survives exec if `fd` does."""
    _call(fd, fcntl.F_SETLK, fcntl.F_RDLCK, _start(name) + number % _NUMBERS, 1)


def erase(fd: int, name: str) -> None:
    """Takes back what this process has `put` under that name."""
    _call(fd, fcntl.F_SETLK, fcntl.F_UNLCK, _start(name), _NUMBERS)


def attach(fd: int, name: str, number: int) -> None:
    """A mark of the open file: like an flock, it lasts until the last process that inherited `fd` has closed it."""
    _call(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _start(name) + number % _NUMBERS, 1)


def find(fd: int, name: str) -> list[Mark]:
    """One mark for each number in use under that name, but for those attached to `fd` itself."""
    query = getattr(fcntl, "F_OFD_GETLK", fcntl.F_GETLK)  # the older query hides this process's own marks
    first = _start(name)
    found, stretches = [], [(first, first + _NUMBERS)]
    while stretches:
        start, end = stretches.pop()
        if start == end:
            continue
        # The system names any one lock that a writer would meet, so both sides of it are searched in turn.
        lock = _call(fd, query, fcntl.F_WRLCK, start, end - start)
        if lock.kind != fcntl.F_UNLCK and lock.length == 1:  # a longer one is not ours
            found.append(Mark(lock.start - first, lock.pid))
            stretches += [(start, lock.start), (lock.start + 1, end)]
    return found


def highest(found: list[Mark]) -> int:
    """Where numbers are given out in order from 1, the latest to arrive. 0 for nobody."""
    return max((mark.number for mark in found), default=0)


def _start(name: str) -> int:
    return int.from_bytes(name.encode(errors="backslashreplace"), "big") % _NAMES * _NUMBERS


def _call(fd: int, command: int, kind: int, start: int, length: int) -> _Range:
    if sys.platform == "linux":
        reply = fcntl.fcntl(fd, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))
        return _Range(*struct.unpack("hhqqi4x", reply))
    reply = fcntl.fcntl(fd, command, struct.pack("qqihh8x", start, length, 0, kind, os.SEEK_SET))  # macOS and BSD
    start, length, pid, kind, whence = struct.unpack("qqihh8x", reply)
    return _Range(kind, whence, start, length, pid)
