"""Which worker a process is, and what it was given. It is passed to the planner, which never looks for it."""

from __future__ import annotations

from typing import NamedTuple

from .._errors import TfconfError
from ..host.binding import Share
from ..host.launchers import Worker


# These two cross exec as lists, which release 1.0.0 reads by position. So they gain no field.
class Allotment(NamedTuple):
    """What one worker was given. Workers that it launches in turn divide this, and not the whole host."""

    threads: int | None = None
    gpu_sharers: int = 1
    own_cpus: bool = False  # the inherited affinity mask is already this worker's alone
    own_gpus: bool = False  # and so is the inherited GPU mask


class Lease(NamedTuple):
    """`launcher` is the one whose worker took the lease. Workers of any other share it."""

    uuids: list[str]
    launcher: str | None


class Placement(NamedTuple):
    worker: Worker | None = None
    cpu_share: Share = Share(0, 1)
    within: Allotment = Allotment()
    lease: Lease | None = None
    job: str | None = None  # the token on the job's leases
    fault: str | None = None  # why the launcher's variables make no sense; it stops only settings that need a rank

    def checked_worker(self) -> Worker | None:
        if self.fault:
            raise TfconfError(self.fault)
        return self.worker
