"""Where GPU leases are kept, and how to see them without taking part.

Looking takes no lock, creates no file and never waits, so it cannot make another job's attempt fail.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import struct
import sys
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from .files import link, read

if sys.platform != "win32":
    import fcntl

# TMPDIR would not do, since it often belongs to one user or one job.
_DEFAULT_FOLDER = "/tmp/tfconf-leases"
# The file may be another user's link or pipe, which must be neither followed nor waited for.
OPEN_FLAGS = os.O_RDONLY | (0 if sys.platform == "win32" else os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
_C_STRUCT_FLOCK = struct.Struct("hhqqi4x")  # Linux's fields are the kind, whence, start, length and pid.
# Claims lie above the bytes that marks use. Each path has a range of bytes, with one byte for each job.
_FIRST_CLAIM, _BYTES_PER_PATH = 1 << 62, 1 << 28


class Flock(NamedTuple):
    """An flock as the kernel lists it. `pid` took the lock, and may have ended since."""

    pid: int
    file: str


def folder_path(chosen: str | None) -> str:
    """Return the lease folder, given the value of TFCONF_LEASE_DIR."""
    return os.path.normpath(chosen or _DEFAULT_FOLDER)


def file_name(uuid: str) -> str:
    return uuid.replace("/", "_")


def file_path(folder: str | None, uuid: str) -> str:
    return os.path.join(folder_path(folder), file_name(uuid))


def is_leased(path: str) -> bool:
    """Return whether any job holds the card that has this file. Raise OSError if the file cannot be examined."""
    with opened(path) as fd:
        return (fd is not None and is_locked(fd)) or is_claimed(path)


@contextlib.contextmanager
def opened(path: str) -> Iterator[int | None]:
    """Yield a descriptor of a card's file, or None if there is no such file."""
    try:
        fd = os.open(path, OPEN_FLAGS)
    except FileNotFoundError:
        yield None
        return
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise OSError(errno.EINVAL, "it is not a plain file")
        yield fd
    finally:
        os.close(fd)


def is_locked(fd: int) -> bool:
    """Return whether a job holds a lease on this open file."""
    if sys.platform != "linux":
        return False
    # No call asks about an flock, but a holder also locks a byte of the file, which can be seen from any container.
    whole_file = _C_STRUCT_FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    kind, *_ = _C_STRUCT_FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, whole_file))
    return bool(kind != fcntl.F_UNLCK)


def listed_name(file: os.stat_result) -> str:
    """Return the name of a file in the kernel's lists of locks."""
    return f"{os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}:{file.st_ino}"


def flocks_in(listing: str) -> list[Flock]:
    """Return the flocks that are held, given the text of /proc/locks or of a descriptor's fdinfo."""
    return [Flock(int(pid), file) for pid, file in re.findall(r": FLOCK +\S+ +\S+ +(-?[0-9]+) (\S+) ", listing)]


def claim(fd: int, path: str, job: str) -> None:
    """Lock the byte of a card's file whose offset encodes the file's path and the job. The job must hold the lease.

    The kernel lists that offset for as long as the lease lasts, even if someone removes the file.
    """
    if sys.platform == "linux":
        one_byte = _C_STRUCT_FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, _claims_on(path)[_byte_of(job)], 1, 0)
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, one_byte)


def is_claimed(path: str, except_by: str | None = None) -> bool:
    """Return whether a job, other than `except_by`, holds a lease on a file that has or once had this path."""
    return bool(claimed_files(path, except_by))


def claimed_files(path: str, except_by: str | None = None) -> set[str]:
    """Return the listed names of the leased files that have or once had this path, except for one job's."""
    claims = _claims_on(path)
    own = claims[_byte_of(except_by)] if except_by else None
    locks = re.findall(r": OFDLCK .* (\S+) ([0-9]+) [0-9]+$", read("/", "/proc/locks"), re.MULTILINE)
    return {file for file, offset in locks if int(offset) in claims and int(offset) != own}


def _claims_on(path: str) -> range:
    """Return the offsets that stand for this path. Under another container's mounts, a path is another file."""
    mounts = link("/proc/self/ns/mnt")
    first = _FIRST_CLAIM + zlib.crc32(os.fsencode(mounts + os.path.realpath(path))) * _BYTES_PER_PATH
    return range(first, first + _BYTES_PER_PATH)


def _byte_of(job: str) -> int:
    return zlib.crc32(os.fsencode(job)) % _BYTES_PER_PATH
