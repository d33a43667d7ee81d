"""The lease folder and its empty files: safe ways to open, lock and mark them, whatever another user has put there.

A mark is a name and a number that a process shows to others, and it vanishes with that process. It is a read lock on
one byte of a file: the name's hash picks a stretch of bytes, and the number one byte in it. So a mark needs no right to
write, and leaves nothing on disk.

The functions that only look at a lease take no lock, create no file and never wait, so they cannot make another
job's attempt fail.
"""

import contextlib
import errno
import os
import re
import stat
import struct
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._errors import TfconfError
from ..host.files import link, read

if sys.platform != "win32":
    import fcntl

# Shell scripts redirect descriptors 3 to 9 and round numbers such as 200. Bash uses 10 and up, 63 and down, and 255.
# These numbers avoid all of those. The lower two are tried where `ulimit -n` rules out the first.
_UNCOMMON_DESCRIPTORS = (710, 130, 21)
# TMPDIR would not do, since it often belongs to one user or one job.
_DEFAULT_FOLDER = "/tmp/tfconf-leases"
# The file may be another user's link or pipe, which must be neither followed nor waited for.
_OPEN_FLAGS = os.O_RDONLY | (0 if sys.platform == "win32" else os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
# The marks of paths lie above all others. Each path has a range of bytes, with one byte for each job.
_FIRST_PATH_BYTE, _BYTES_PER_PATH = 1 << 62, 1 << 28
BOARD = "marks"  # This file holds the marks that belong to processes.
_TURN_SECONDS, _CARD_TURN_SECONDS = 10, 3
# The product of these two fits a file offset. The first is a prime, so that the remainder by it is a fair hash.
_NAMES, _NUMBERS = 130_517_294_807, 1 << 25


class ByteLock(NamedTuple):
    """The fields of C's struct flock, in Linux's order."""

    kind: int
    whence: int
    start: int
    length: int
    pid: int


@contextlib.contextmanager
def opened(chosen: str | None, purpose: str) -> Iterator[int]:
    """Create the lease folder if it is missing, and yield its descriptor.

    An OSError, here or in the caller's block, becomes a TfconfError that names the cause and the fix.
    """
    folder = folder_path(chosen)
    try:
        is_new = False
        with contextlib.suppress(FileExistsError):
            os.makedirs(folder)
            is_new = True
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if is_new:
                os.fchmod(fd, 0o1777)
            yield fd
        finally:
            os.close(fd)
    except OSError as error:
        cause = "it is a symbolic link" if os.path.islink(folder) else error.strerror
        fix = "set TFCONF_LEASE_DIR to a local folder that all users of this host can write in"
        raise TfconfError(f"cannot use {folder} for {purpose}: {cause}; {fix}") from None


def open_plain(folder_fd: int, name: str) -> int:
    """Open a plain file in the folder, and create it if it is missing. An OSError's `strerror` names the file."""
    try:
        try:
            fd = os.open(name, _OPEN_FLAGS | os.O_CREAT | os.O_EXCL, 0o444, dir_fd=folder_fd)
            os.fchmod(fd, 0o444)  # Other users must be able to lock it, whatever the umask.
        except FileExistsError:
            fd = os.open(name, _OPEN_FLAGS, dir_fd=folder_fd)
    except OSError as error:
        cause = "it is a symbolic link" if error.errno == errno.ELOOP else error.strerror
        raise OSError(error.errno, f"the file {name} cannot be opened: {cause}") from None
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise OSError(errno.EINVAL, f"{name} is not a plain file")
        return quiet_copy(fd)
    finally:
        os.close(fd)


def quiet_copy(fd: int) -> int:
    """Duplicate a descriptor to a number that a shell script is unlikely to redirect."""
    for lowest in _UNCOMMON_DESCRIPTORS:
        with contextlib.suppress(OSError):
            return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, lowest)
    return os.dup(fd)


def is_open_on(fd: int, file: os.stat_result) -> bool:
    """Return whether the descriptor still refers to this file. The program may have closed it and reused its number."""
    try:
        return os.path.samestat(os.fstat(fd), file)
    except OSError:
        return False


def flock(fd: int, *, shared: bool = False) -> bool:
    """Try to lock the file without waiting, and return whether that succeeded."""
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _byte_lock(fd: int, command: int, kind: int, start: int, length: int) -> ByteLock:
    """Set or ask about a lock on a range of bytes, and return the reply. A length of 0 reaches to the file's end."""
    if sys.platform == "linux":
        reply = fcntl.fcntl(fd, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))
        return ByteLock(*struct.unpack("hhqqi4x", reply))
    reply = fcntl.fcntl(fd, command, struct.pack("qqihh8x", start, length, 0, kind, os.SEEK_SET))  # macOS's order
    start, length, pid, kind, whence = struct.unpack("qqihh8x", reply)
    return ByteLock(kind, whence, start, length, pid)


def choosing_cards(folder_fd: int) -> contextlib.AbstractContextManager[None]:
    """Lock other jobs out while this one chooses cards, or two jobs could each get half of what they need."""
    return taking_turn(lambda: flock(folder_fd), lambda: fcntl.flock(folder_fd, fcntl.LOCK_UN), _CARD_TURN_SECONDS)


@contextlib.contextmanager
def taking_turn(
    try_to_lock: Callable[[], bool],
    release: Callable[[], None],
    seconds: float,
    holder: Callable[[], object] = lambda: None,
) -> Iterator[None]:
    """Hold a lock during the block. If one holder keeps it for `seconds`, it may be stuck, and the block runs anyway.

    `holder` tells who has the lock now, where that can be known. A long queue is then waited for as long as it moves.
    """
    last_holder, deadline = None, time.monotonic() + seconds
    try:
        while True:
            present_holder = holder()
            if present_holder != last_holder:
                last_holder, deadline = present_holder, time.monotonic() + seconds
            if (not present_holder and try_to_lock()) or time.monotonic() >= deadline:
                break
            release()
            time.sleep(os.urandom(1)[0] / 10_000)  # Using `random` would change the program's random numbers.
        yield
    finally:
        release()


def folder_path(chosen: str | None) -> str:
    """Return the lease folder, given the value of TFCONF_LEASE_DIR."""
    return os.path.normpath(chosen or _DEFAULT_FOLDER)


def file_name(uuid: str) -> str:
    return uuid.replace("/", "_")


def file_path(folder: str | None, uuid: str) -> str:
    return os.path.join(folder_path(folder), file_name(uuid))


def is_leased(path: str, except_by: str | None = None) -> bool:
    """Return whether a job, other than `except_by`, holds the card that has this file, or raise OSError."""
    with opened_to_look(path) as fd:
        if fd is not None and _is_locked(fd):
            return not (except_by and find_marks(fd, except_by))
    return bool(files_marked_with(path, except_by))


@contextlib.contextmanager
def opened_to_look(path: str) -> Iterator[int | None]:
    """Yield a descriptor of a card's file, or None if there is no such file."""
    try:
        fd = os.open(path, _OPEN_FLAGS)
    except FileNotFoundError:
        yield None
        return
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise OSError(errno.EINVAL, "it is not a plain file")
        yield fd
    finally:
        os.close(fd)


def _is_locked(fd: int) -> bool:
    """Return whether a job holds a lease on this open file."""
    if sys.platform != "linux":
        return False
    # No call asks about an flock, but a holder also locks a byte of the file, which can be seen from any container.
    return _byte_lock(fd, fcntl.F_GETLK, fcntl.F_WRLCK, 0, 0).kind != fcntl.F_UNLCK


def mark_path(fd: int, path: str, job: str) -> None:
    """Lock the byte of a card's file whose offset encodes the file's path and the job. The job must hold the lease.

    The kernel lists that offset for as long as the lease lasts, even if someone removes the file.
    """
    if sys.platform == "linux":
        _byte_lock(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _bytes_of_path(path)[_byte_of(job)], 1)


def files_marked_with(path: str, except_by: str | None = None) -> set[str]:
    """Return the names in /proc/locks of the leased files that have or once had this path, but for one job's."""
    offsets = _bytes_of_path(path)
    own = offsets[_byte_of(except_by)] if except_by else None
    locks = re.findall(r": OFDLCK .* (\S+) ([0-9]+) [0-9]+$", read("/", "/proc/locks"), re.MULTILINE)
    return {file for file, offset in locks if int(offset) in offsets and int(offset) != own}


def _bytes_of_path(path: str) -> range:
    """Return the offsets that stand for this path. Under another container's mounts, a path is another file."""
    mounts = link("/proc/self/ns/mnt")
    first = _FIRST_PATH_BYTE + zlib.crc32(os.fsencode(mounts + os.path.realpath(path))) * _BYTES_PER_PATH
    return range(first, first + _BYTES_PER_PATH)


def _byte_of(job: str) -> int:
    return zlib.crc32(os.fsencode(job)) % _BYTES_PER_PATH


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
    with opened(folder, purpose) as folder_fd:
        fd = open_board(folder_fd)

        def others() -> set[Mark]:
            return {mark for mark in find_marks(fd, name) if not is_mine(mark)}

        def try_to_lock() -> bool:
            # Each process shows its mark before it looks, so of two that come together, at least one sees the other.
            put_mark(fd, name, os.getpid())
            return not others()

        with taking_turn(try_to_lock, lambda: erase_marks(fd, name), _TURN_SECONDS, others):
            yield fd


def open_board(folder_fd: int) -> int:
    """Return the file that holds the marks of processes. Closing any descriptor of it drops this process's marks."""
    with contextlib.suppress(FileNotFoundError):
        file = os.stat(BOARD, dir_fd=folder_fd, follow_symlinks=False)
        # The descriptor may date from before an exec, so it is looked for and not remembered.
        for name in os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd"):
            if is_open_on(int(name), file):
                return int(name)
    fd = open_plain(folder_fd, BOARD)
    if sys.platform == "linux":
        flock(fd, shared=True)  # This asks systemd's cleaner of /tmp to spare the file.
    return fd


def put_mark(fd: int, name: str, number: int) -> None:
    """Make a mark that belongs to this process. No child inherits it, and it survives exec if `fd` does."""
    _byte_lock(fd, fcntl.F_SETLK, fcntl.F_RDLCK, _first_byte(name) + number % _NUMBERS, 1)


def erase_marks(fd: int, name: str) -> None:
    """Remove the marks that this process has put under that name."""
    _byte_lock(fd, fcntl.F_SETLK, fcntl.F_UNLCK, _first_byte(name), _NUMBERS)


def attach_mark(fd: int, name: str, number: int) -> None:
    """Make a mark that belongs to the open file. It lasts until every process that inherited `fd` has closed it."""
    _byte_lock(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _first_byte(name) + number % _NUMBERS, 1)


def find_marks(fd: int, name: str) -> list[Mark]:
    """Return one mark for each number in use under that name, except for marks attached to `fd` itself."""
    query = getattr(fcntl, "F_OFD_GETLK", fcntl.F_GETLK)  # The older query hides this process's own marks.
    first = _first_byte(name)
    found, stretches = [], [(first, first + _NUMBERS)]
    while stretches:
        start, end = stretches.pop()
        if start == end:
            continue
        # The system names any one lock that a writer would meet, so both sides of it are searched in turn.
        lock = _byte_lock(fd, query, fcntl.F_WRLCK, start, end - start)
        if lock.kind != fcntl.F_UNLCK and lock.length == 1:  # A longer lock is not one of our marks.
            found.append(Mark(lock.start - first, lock.pid))
            stretches += [(start, lock.start), (lock.start + 1, end)]
    return found


def is_mine(mark: Mark) -> bool:
    return mark.pid == os.getpid()


def highest_mark(found: list[Mark]) -> int:
    """Return the highest number among the marks, or 0 if there are none."""
    return max((mark.number for mark in found), default=0)


def _first_byte(name: str) -> int:
    return int.from_bytes(name.encode(errors="backslashreplace"), "big") % _NAMES * _NUMBERS
