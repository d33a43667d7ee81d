"""What a process must note of its ancestors before it has children, or its libraries start their threads."""

from __future__ import annotations

from collections.abc import Mapping

from .._text import whole_number
from ..profile import variables
from ..profile.settings import Settings, value_of
from .message import Handoff


def entry(settings: Settings, outer: Handoff | None, by_variable: bool) -> str | None:
    """The process at which the profile entered, and from which siblings descend. None where that does not matter.

    `by_variable` is whether it came with the environment, and not from this process's command line or call.
    """
    count = value_of(settings, "workers.count")
    if count in (None, 1, "auto") and value_of(settings, "gpus.lease") != "worker":
        return None
    if outer and outer.entered_at and count == value_of(outer.settings, "workers.count"):
        return outer.entered_at
    from ..host import processes

    return processes.identity(processes.first_with(["TFCONF_PROFILE", "TFCONF_WORKERS_COUNT"] if by_variable else []))


def blas_limit(settings: Settings, outer: Handoff | None, inherited: Mapping[str, str]) -> int | None:
    """The limit that a pool has set for this worker, which `auto` must not raise."""
    limits = [limit for name in variables.BLAS if (limit := whole_number(inherited.get(name, "")))]
    if not limits or value_of(settings, "threads.blas") != "auto":
        return None
    from ..host import pools, pools_ray

    pool = pools.detect()
    if (pool and pool.limits_threads) or pools_ray.ray_share(inherited):
        return min(limits)
    return outer.blas_limit if outer else None
