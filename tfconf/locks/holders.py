"""Holds the lock on a card, and finds the processes that hold it or use the card.

Every fact about them comes from the kernel or the driver. Looking takes no lock, creates no file and never waits.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .._text import quoted
from ..host import processes
from ..host.files import entries, read
from . import bookings, lock_files
from .bookings import Booking

_MOST_NAMED = 3
_CUDA_DEVICE = "nvidia-uvm"  # A process opens this device file when it starts CUDA.


class CardLock:
    """An flock on a file that is named after a card. Creating this object opens the file, and does not yet lock it.

    A job first takes an exclusive lock. It then marks the file with its token and makes the lock a shared one, so that
    a process of the job that did not inherit the descriptor can join the lease. Jobs that lease shares of the card
    each hold such a lock, with a booking on it. So one that wants the whole card finds it taken.
    """

    def __init__(self, folder_fd: int, uuid: str) -> None:
        self.uuid, self.fd = uuid, lock_files.open_plain(folder_fd, lock_files.file_name(uuid))
        self._file = os.fstat(self.fd)
        self._path = os.path.realpath(f"/proc/self/fd/{self.fd}")  # Only its mark needs it, which needs Linux.
        self.taken_by: int | None = None  # This is the pid that chose the card, or None if the lease was inherited.

    def take(self) -> bool:
        """Lock the card if nobody holds it, and return whether that succeeded."""
        return lock_files.flock(self.fd)

    def take_part(self) -> bool:
        """Lock the card if nobody holds more than a share of it, and return whether that succeeded."""
        if lock_files.flock(self.fd, shared=True) and self.shares():
            return True
        return self.take() and not lock_files.files_marked_with(self._path)  # A removed file's shares are not known.

    def shares(self) -> list[Booking]:
        """Return the shares that other locks hold of the card."""
        return bookings.find(self.fd, self.uuid)

    def book(self, line: int, mib: int) -> None:
        """Make this lock hold only a share of the card."""
        bookings.show(lock_files.attach_mark, self.fd, self.uuid, line, mib)
        lock_files.attach_mark(self.fd, _takers_name(line), os.getpid())

    def is_held_by_other_than(self, job: str) -> bool:
        """Return whether another job holds the card, even through a file that has since been removed."""
        return bool(lock_files.files_marked_with(self._path, except_by=job))

    def join(self, job: str) -> bool:
        """Share the lock if this job holds it, and return whether that succeeded."""
        # Lock before looking for the job's mark, so that the card cannot pass to another job in between.
        return lock_files.flock(self.fd, shared=True) and bool(lock_files.find_marks(self.fd, job))

    def last_arrival(self, job: str) -> int:
        """Return the arrival number of the job's last process to choose this card, or 0 if none has."""
        return lock_files.highest_mark(lock_files.find_marks(self.fd, job))

    def share_with(self, job: str, arrival: int) -> bool:
        """Let the job's other processes join or inherit a lock that is held. Return whether it is still held."""
        os.set_inheritable(self.fd, True)
        try:
            lock_files.attach_mark(self.fd, job, arrival)
            lock_files.mark_path(self.fd, self._path, job)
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


def _takers_name(line: int) -> str:
    return f"the pids that took the share in line {line}"


class Occupants(NamedTuple):
    """The processes on one card. None in place of a pid stands for a process that cannot be identified."""

    holders: list[int | None]  # These hold the card's lease. The list is empty if there is no lease.
    users: list[int | None]  # These use the card, and are not known to hold its lease.
    trouble: str = ""  # This says why the lease cannot be examined.
    shares: Sequence[Booking] = ()  # Each has the pid of a holder that took it, or 0. A whole lease has no shares.


def find(users_by_card: Mapping[str, Sequence[int]], folder: str | None) -> dict[str, Occupants]:
    """Return the occupants of each card, given its UUID and the pids that NVML reports on it."""
    file_names = set(map(lock_files.file_name, users_by_card))
    descriptors = list(processes.descriptors_named(file_names)) if file_names else []
    occupants = {}
    for uuid, nvml_pids in users_by_card.items():
        path = lock_files.file_path(folder, uuid)
        try:
            with lock_files.opened_to_look(path) as fd:
                holders = _holders(path, fd, descriptors)
                shares = [] if fd is None else [_with_taker(one, fd, holders) for one in bookings.find(fd, uuid)]
            unknown_holder = [None] if not holders and lock_files.is_leased(path) else []
            occupants[uuid] = Occupants([*holders, *unknown_holder], _users(nvml_pids, holders), shares=shares)
        except OSError as error:
            occupants[uuid] = Occupants([], _users(nvml_pids, []), f"cannot examine {path}: {error.strerror}")
    return occupants


def among_descendants(folder: str | None) -> list[int]:
    """Return the descendants of this process that hold a lease on any card."""
    cards = set(entries(lock_files.folder_path(folder))) - {lock_files.BOARD}
    pids = {pid for on_card in find(dict.fromkeys(cards, ()), folder).values() for pid in on_card.holders if pid}
    found = filter(None, map(processes.find, pids))
    return [one.pid for one in found if os.getpid() in [ancestor.pid for ancestor in processes.ancestors(one)]]


def named(pids: Sequence[int | None]) -> str:
    """Name processes for a message. Their arguments are left out, since messages end up in logs."""
    found = [processes.describe(pid) for pid in pids]
    names = [f"{quoted(one.program)} (pid {one.pid}, user {one.user})" for one in found if one]
    if not names:
        return f"{'a process' if len(pids) == 1 else 'processes'} that cannot be identified from here"
    unnamed = len(pids) - len(names[:_MOST_NAMED])
    return ", ".join(names[:_MOST_NAMED]) + (f" and {unnamed} more" if unnamed else "")


def _flocks_in(listing: str) -> list[tuple[int, str]]:
    """Return each flock in /proc/locks or a descriptor's fdinfo, as the pid that took it and the file's listed name."""
    return [(int(pid), file) for pid, file in re.findall(r": FLOCK +\S+ +\S+ +(-?[0-9]+) (\S+) ", listing)]


def _with_taker(share: Booking, fd: int, holders: list[int]) -> Booking:
    """Return a share with the pid of a holder that took it, or with 0."""
    takers = {mark.number for mark in lock_files.find_marks(fd, _takers_name(share.line))}
    return share._replace(pid=min(takers.intersection(holders), default=0))


def _holders(path: str, fd: int | None, descriptors: Iterable[processes.Descriptor]) -> list[int]:
    """Return the processes that hold the lock on a card's file, or on a removed one that had its path.

    The kernel lists only the process that took a lock, though its children inherit the lock and may outlive it. So
    descriptors decide, and the list counts only for a process whose descriptors this user may not read.
    """
    status, listed_names = None if fd is None else os.fstat(fd), lock_files.files_marked_with(path)
    if status:
        listed_names.add(f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}")
    takers = [pid for pid, name in _flocks_in(read("/", "/proc/locks")) if name in listed_names]
    pids = {pid for pid in takers if processes.is_running(pid) and processes.hides_descriptors(pid)}
    for pid, number, _ in (one for one in descriptors if one.name == os.path.basename(path)):
        with contextlib.suppress(OSError):  # The process may have ended.
            for _, name in _flocks_in(read("/", f"/proc/{pid}/fdinfo/{number}")):
                # On Btrfs, the kernel lists a lock under another device than stat gives.
                if name in listed_names or (status and os.path.samestat(os.stat(f"/proc/{pid}/fd/{number}"), status)):
                    pids.add(pid)
    return sorted(pids - {os.getpid()})


def _users(nvml_pids: Sequence[int], holders: list[int]) -> list[int | None]:
    """Return the processes that NVML reports on a card, except for the holders of its lease.

    Inside a container, NVML may give the host's pids, which here belong to other processes or to none. There a pid is
    believed only if its process has started CUDA, and each other holder that has done so accounts for one of the rest.
    """
    if processes.sees_host_pids():
        return [pid for pid in nvml_pids if pid not in holders]
    with_cuda = {one.pid for one in processes.descriptors_named({_CUDA_DEVICE}, {*nvml_pids, *holders})}
    believed = [pid for pid in nvml_pids if pid in with_cuda]
    unidentified = len(nvml_pids) - len(with_cuda)
    return [*(pid for pid in believed if pid not in holders), *[None] * unidentified]
