"""The lock on one card is an flock on a file that is named after the card.

A job first takes an exclusive lock. It then marks the file with its token and makes the lock a shared one, so that a
process of the job that did not inherit the descriptor can join the lease.
"""

from __future__ import annotations

import os

from ..host import lease_files, processes
from . import lock_files, marks

_TAKER_STARTED = "the start of a process that locked the card"


class CardLock:
    """A card's lock file. Creating this object opens the file, and does not yet lock it."""

    def __init__(self, folder_fd: int, uuid: str) -> None:
        self.fd = lock_files.open_plain(folder_fd, lease_files.file_name(uuid))
        self._file = os.fstat(self.fd)
        self._path = os.path.realpath(f"/proc/self/fd/{self.fd}")  # Only claims need it, and only Linux has them.
        self.taken_by: int | None = None  # This is the pid that chose the card, or None if the lease was inherited.

    def take(self) -> bool:
        """Lock the card if nobody holds it, and return whether that succeeded."""
        return lock_files.flock(self.fd)

    def is_claimed_by_other_than(self, job: str) -> bool:
        """Return whether another job holds the card, even through a file that has since been removed."""
        return lease_files.is_claimed(self._path, except_by=job)

    def join(self, job: str) -> bool:
        """Share the lock if this job holds it, and return whether that succeeded."""
        # Lock before looking for the job's mark, so that the card cannot pass to another job in between.
        return lock_files.flock(self.fd, shared=True) and bool(marks.find(self.fd, job))

    def last_arrival(self, job: str) -> int:
        """Return the arrival number of the job's last process to choose this card, or 0 if none has."""
        return marks.highest(marks.find(self.fd, job))

    def share_with(self, job: str, arrival: int) -> bool:
        """Let the job's other processes join or inherit a lock that is held. Return whether it is still held."""
        os.set_inheritable(self.fd, True)
        try:
            marks.attach(self.fd, job, arrival)
            lease_files.claim(self.fd, self._path, job)
            if taker := processes.find(os.getpid()):
                marks.attach(self.fd, _TAKER_STARTED, int(taker.started))
        except OSError:  # Some sandboxes have no byte locks. The lease still holds there, but cannot be joined.
            return True
        return lock_files.flock(self.fd, shared=True)

    def adopt_inherited(self) -> bool:
        """Return whether this process has inherited the lock. If it has, make this object hold the lock too."""
        inherited = processes.flocked_descriptor(self._file)
        if inherited is not None:
            os.dup2(inherited, self.fd)
        return inherited is not None

    def is_open(self) -> bool:
        return lock_files.is_open_on(self.fd, self._file)

    def close(self) -> None:
        if self.is_open():
            os.close(self.fd)
        self.fd = -1


def may_be_taker(process: processes.Process, fd: int) -> bool:
    """Return false if the process has only reused the pid under which the kernel lists a lock on a card's open file.

    A file that has replaced the locked one has no marks, so then any process with that pid may be the taker.
    """
    starts = marks.find(fd, _TAKER_STARTED)
    return not starts or marks.has_number(starts, int(process.started))
