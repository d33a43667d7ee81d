"""The folder that holds the layers of one `tune`. It is locked while in use, so a later `tune` knows what to remove."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator

import platformdirs

from ..host import mounts
from ..locks import lock_files

_PREFIX = "tfconf-tune-"


def places() -> list[str]:
    """Return the folders in which a scratch folder could be made, those on a disk first."""
    usual = tempfile.gettempdir(), "/var/tmp", platformdirs.user_cache_dir(), "/dev/shm"
    writable = (os.path.realpath(place) for place in usual if os.access(place, os.W_OK | os.X_OK))
    return sorted(dict.fromkeys(writable), key=is_in_memory)


def is_in_memory(path: str) -> bool:
    return mounts.holding(path, mounts.table()).kind in ("tmpfs", "ramfs")


@contextlib.contextmanager
def folder_in(place: str) -> Iterator[str]:
    """Yield a new folder, and remove it afterwards."""
    folder = tempfile.mkdtemp(prefix=_PREFIX, dir=place)
    try:
        with _locked(folder) as is_locked:
            if not is_locked:  # Another `tune` has just taken it for a leftover, or this place has no locks.
                raise OSError(errno.ENOLCK, f"{folder} cannot be locked")
            yield folder
    finally:
        remove(folder)


def remove_leftovers() -> None:
    """Remove this user's scratch folders whose `tune` was killed."""
    for place in places():
        for folder in glob.glob(os.path.join(glob.escape(place), _PREFIX + "?" * 8)):
            with _locked(folder) as is_ours:
                if is_ours:
                    remove(folder)


def remove(folder: str) -> None:
    """Remove a folder, though the job or the kernel has closed some of the folders in it."""
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[bool]:
    """Try to lock a folder, and yield whether it is now locked, is still there, and belongs to this user."""
    with contextlib.ExitStack() as at_end:
        try:
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            at_end.callback(os.close, fd)
            is_ours = os.fstat(fd).st_uid == os.geteuid() and lock_files.flock(fd) and os.path.isdir(folder)
        except OSError:
            is_ours = False
        yield is_ours
