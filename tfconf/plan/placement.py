"""Describes which worker a process is, and what it was given. The planner is told this, and never looks for it."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._errors import TfconfError
from ..host.launchers import BatchJob, Sharing, Worker
from ..locks.bookings import Room


class Share(NamedTuple):
    """What one worker was given. Workers that it launches in turn divide this, and not the whole host."""

    threads: int | None = None
    gpu_sharers: int = 1
    own_cpus: bool = False  # The inherited affinity mask is already this worker's alone.
    own_gpus: bool = False  # The inherited GPU mask is already this worker's alone.


class WorkerShare(NamedTuple):
    """What one of `workers.count` workers would get, as a dry run shows it."""

    local_rank: int
    cpus: list[int]
    threads: int  # This is the size of the intra-op pool.
    gpus: list[int] | None  # These are card numbers, or None until the cards are leased or listed.
    memory: list[int | None] | None  # Each card has its limit in MiB, or None for no limit.


class Lease(NamedTuple):
    """Leased cards, and the launcher whose worker took them. The workers of any other launcher share them."""

    uuids: list[str]
    launcher: str | None
    room: Room | None = None  # With this, the job has only a share of each card.


class Seat(NamedTuple):
    """A local rank among the siblings of one pool."""

    pool: str
    group: str  # These siblings share this text with no other process.
    among: int
    place: int | None  # With None, the worker takes a part of the threads and memory, but no cores or cards.
    can_choose_gpus: bool = True  # This is false after a fork from a parent that had started CUDA.

    @property
    def is_inherited(self) -> bool:
        """A process that found no siblings may be their parent, so its children look for a seat themselves."""
        return self.place is not None or bool(self.group)

    def __str__(self) -> str:
        return f"{'one' if self.place is None else f'seat {self.place}'} of {self.among} {self.pool} workers"


class Placement(NamedTuple):
    """A process's rank, seats and lease, and the limits that it inherited."""

    worker: Worker | None = None
    cpu_share: Sharing = Sharing(0, 1)
    within: Share = Share()
    lease: Lease | None = None
    job: str | None = None  # The job's leases carry this token.
    entered_at: str | None = None  # The siblings descend from the process with this identity.
    seats: tuple[Seat, ...] = ()  # The outermost pool comes first, and each seat divides the share before it.
    is_assigned: bool = False  # This process has looked for a seat.
    why_no_seat: str | None = None
    blas_limit: int | None = None  # This is the lowest inherited limit on BLAS threads.
    blas_variable: str | None = None  # This variable holds that limit.
    fault: str | None = None  # This says why the launcher's variables make no sense.
    batch_job: BatchJob = BatchJob()
    assigned_gpus: tuple[str, ...] = ()  # Spark has assigned these to the task, by index or UUID.
    scripts_mask: str | None = None  # Under `rank`, the script has set this mask, which counts within the share.
    peers: tuple[str, ...] = ()  # These are the addresses of all MPI ranks, once the ranks have exchanged them.
    work_is_elsewhere: bool = False  # COMMAND is a launcher that may start its workers on other hosts.

    def checked_worker(self) -> Worker | None:
        """Return the launcher's worker for a setting that needs a rank. Raise if its variables make no sense."""
        if self.fault:
            raise TfconfError(self.fault)
        return self.worker

    def local_workers(self) -> int:
        worker = self.checked_worker()
        return (worker.local_size if worker else 1) * math.prod(seat.among for seat in self.seats)

    def __str__(self) -> str:
        return ", in ".join(map(str, [*reversed(self.seats), *filter(None, [self.worker])])) or "a lone worker"

    def keeping(self, held: Placement) -> Placement:
        """Return this placement with the seats and lease that the process took under an earlier plan."""
        kept = held if held.is_assigned else self
        return kept._replace(
            lease=held.lease,
            job=held.job,
            peers=held.peers,
            entered_at=held.entered_at or self.entered_at,
            blas_limit=self.blas_limit,
            blas_variable=self.blas_variable,
        )
