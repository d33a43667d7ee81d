"""Safe ways to open and lock the lease folder and its empty files, whatever another user has put there."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator

from .._errors import TfconfError
from ..host import lease_files

if sys.platform != "win32":
    import fcntl

# Shell scripts redirect descriptors 3 to 9 and round numbers such as 200. Bash uses 10 and up, 63 and down, and 255.
# These numbers avoid all of those. The lower two are tried where `ulimit -n` rules out the first.
_UNCOMMON_DESCRIPTORS = (710, 130, 21)


@contextlib.contextmanager
def opened(chosen: str | None, purpose: str) -> Iterator[int]:
    """Create the lease folder if it is missing, and yield its descriptor.

    An OSError, here or in the caller's block, becomes a TfconfError that names the cause and the fix.
    """
    folder = lease_files.folder_path(chosen)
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
    flags = lease_files.OPEN_FLAGS
    try:
        try:
            fd = os.open(name, flags | os.O_CREAT | os.O_EXCL, 0o444, dir_fd=folder_fd)
            os.fchmod(fd, 0o444)  # Other users must be able to lock it, whatever the umask.
        except FileExistsError:
            fd = os.open(name, flags, dir_fd=folder_fd)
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


def unlock(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)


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
