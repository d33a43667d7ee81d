"""Opens the lease folder and the empty files in it, whatever another user has put there."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterator

from .._errors import TfconfError

if sys.platform != "win32":
    import fcntl

# Not TMPDIR, which is often one user's or one job's.
DEFAULT_FOLDER = "/tmp/tfconf-leases"
# Scripts redirect 3 to 9 and round numbers such as 200; bash takes 10 and up, 63 and down, and 255.
# The later ones are for a low `ulimit -n`.
_QUIET_DESCRIPTORS = (710, 130, 21)


@contextlib.contextmanager
def opened(chosen: str | None, purpose: str) -> Iterator[int]:
    """The folder's descriptor. An OSError, here or in the block, becomes an error with the cause and the fix."""
    folder = os.path.normpath(chosen or DEFAULT_FOLDER)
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
    """A descriptor of that file, which is made if need be. An OSError's `strerror` names the file."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    try:
        try:
            fd = os.open(name, flags | os.O_CREAT | os.O_EXCL, 0o444, dir_fd=folder_fd)
            os.fchmod(fd, 0o444)  # whatever the umask: other users must be able to lock it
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
    """A duplicate, at a number that a shell script will not redirect."""
    for lowest in _QUIET_DESCRIPTORS:
        with contextlib.suppress(OSError):
            return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, lowest)
    return os.dup(fd)


def is_open_on(fd: int, file: os.stat_result) -> bool:
    """A program may close any descriptor, and its number is then used again."""
    try:
        return os.path.samestat(os.fstat(fd), file)
    except OSError:
        return False


def flock(fd: int, *, shared: bool = False) -> bool:
    """Whether the lock was had. It never waits."""
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)
