"""The lock on one card: an flock on a file that is named after it.

It is taken exclusively, which is all that release 1.0.0 does and looks for. It is then held shared, with the job's
mark on it, so that a process of the job that did not inherit the descriptor can join.
"""

from __future__ import annotations

import os

from ..host import processes
from . import files, marks


class CardLock:
    """The card's file, open but not yet locked."""

    def __init__(self, folder_fd: int, uuid: str) -> None:
        self.fd = files.open_plain(folder_fd, uuid.replace("/", "_"))
        self._file = os.fstat(self.fd)
        self.taken_by: int | None = None  # the process that chose this card, as against one that was handed it

    def take(self) -> bool:
        """Locks a card that nobody holds."""
        return files.flock(self.fd)

    def join(self, job: str) -> bool:
        """Locks a card that the job holds."""
        # The lock comes first: while it is held, the card cannot pass to another job.
        return files.flock(self.fd, shared=True) and bool(marks.find(self.fd, job))

    def latest(self, job: str) -> int:
        """The number of the last of the job's processes to have chosen this card."""
        return marks.highest(marks.find(self.fd, job))

    def open_to(self, job: str, number: int) -> bool:
        """After `take` or `join`: lets the job join, and children inherit. Returns whether the lock still holds."""
        os.set_inheritable(self.fd, True)
        try:
            marks.attach(self.fd, job, number)
        except OSError:  # a sandbox with no such locks: the lease holds, but cannot be joined
            return True
        return files.flock(self.fd, shared=True)

    def adopt_inherited(self) -> bool:
        """Whether this process has the lock already. If so, this object now holds it too."""
        inherited = processes.flocked_descriptor("self", self._file)
        if inherited is not None:
            os.dup2(inherited, self.fd)
        return inherited is not None

    def is_held_by_ancestor(self) -> bool:
        return any(processes.flocked_descriptor(one.pid, self._file) is not None for one in processes.ancestors())

    def is_open(self) -> bool:
        return files.is_open_on(self.fd, self._file)

    def close(self) -> None:
        if self.is_open():
            os.close(self.fd)
        self.fd = -1
