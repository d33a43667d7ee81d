"""Marks are small facts that processes show each other. A mark vanishes with the process that made it.

A mark is a name and a number. It is a read lock on one byte of an empty file: the name's hash picks a stretch of
bytes, and the number one byte in it. So a mark needs no right to write, and leaves nothing on disk.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from .._errors import TfconfError
from . import lock_files

if sys.platform != "win32":
    import fcntl

BOARD = "marks"
_TURN_SECONDS = 10
# The product of these two fits a file offset. The first is a prime, so that the remainder by it is a fair hash.
_NAMES, _NUMBERS = 130_517_294_807, 1 << 25


class Mark(NamedTuple):
    """A mark's number and owner. `pid` is not above 0 for an open file, or a process that this one cannot see."""

    number: int
    pid: int


@contextlib.contextmanager
def locked_board(group: str, folder: str | None, purpose: str) -> Iterator[int]:
    """Lock out the group's other processes, and yield the file of marks. A stuck process is not waited for long."""
    if sys.platform == "win32":
        raise TfconfError(f"{purpose} need file locks, which Windows lacks")
    name = f"choosing in {group}"
    with lock_files.opened(folder, purpose) as folder_fd:
        fd = board(folder_fd)

        def others() -> set[Mark]:
            return {mark for mark in find(fd, name) if not is_mine(mark)}

        def try_to_lock() -> bool:
            # Each process shows its mark before it looks, so of two that come together, at least one sees the other.
            put(fd, name, os.getpid())
            return not others()

        with lock_files.taking_turn(try_to_lock, lambda: erase(fd, name), _TURN_SECONDS, others):
            yield fd


def board(folder_fd: int) -> int:
    """Return the file that holds the marks of processes. Closing any descriptor of it drops this process's marks."""
    with contextlib.suppress(FileNotFoundError):
        file = os.stat(BOARD, dir_fd=folder_fd, follow_symlinks=False)
        # The descriptor may date from before an exec, so it is looked for and not remembered.
        for name in os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd"):
            if lock_files.is_open_on(int(name), file):
                return int(name)
    fd = lock_files.open_plain(folder_fd, BOARD)
    if sys.platform == "linux":
        lock_files.flock(fd, shared=True)  # This asks systemd's cleaner of /tmp to spare the file.
    return fd


def put(fd: int, name: str, number: int) -> None:
    """Make a mark that belongs to this process. No child inherits it, and it survives exec if `fd` does."""
    lock_files.byte_lock(fd, fcntl.F_SETLK, fcntl.F_RDLCK, _first_byte(name) + number % _NUMBERS, 1)


def erase(fd: int, name: str) -> None:
    """Remove the marks that this process has `put` under that name."""
    lock_files.byte_lock(fd, fcntl.F_SETLK, fcntl.F_UNLCK, _first_byte(name), _NUMBERS)


def attach(fd: int, name: str, number: int) -> None:
    """Make a mark that belongs to the open file. It lasts until every process that inherited `fd` has closed it."""
    lock_files.byte_lock(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _first_byte(name) + number % _NUMBERS, 1)


def find(fd: int, name: str) -> list[Mark]:
    """Return one mark for each number in use under that name, except for marks attached to `fd` itself."""
    query = getattr(fcntl, "F_OFD_GETLK", fcntl.F_GETLK)  # The older query hides this process's own marks.
    first = _first_byte(name)
    found, stretches = [], [(first, first + _NUMBERS)]
    while stretches:
        start, end = stretches.pop()
        if start == end:
            continue
        # The system names any one lock that a writer would meet, so both sides of it are searched in turn.
        lock = lock_files.byte_lock(fd, query, fcntl.F_WRLCK, start, end - start)
        if lock.kind != fcntl.F_UNLCK and lock.length == 1:  # A longer lock is not one of our marks.
            found.append(Mark(lock.start - first, lock.pid))
            stretches += [(start, lock.start), (lock.start + 1, end)]
    return found


def has_number(found: list[Mark], number: int) -> bool:
    """Return whether one of the marks was made with this number, of which a mark keeps only the low bits."""
    return any(mark.number == number % _NUMBERS for mark in found)


def is_mine(mark: Mark) -> bool:
    return mark.pid == os.getpid()


def highest(found: list[Mark]) -> int:
    """Return the highest number among the marks, or 0 if there are none."""
    return max((mark.number for mark in found), default=0)


def _first_byte(name: str) -> int:
    return int.from_bytes(name.encode(errors="backslashreplace"), "big") % _NAMES * _NUMBERS
