"""What Ray has assigned to the task or actor in this process. Written from Ray 2.61's source."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Mapping
from typing import Any

from .._records import NamedTuple


class RayShare(NamedTuple):
    """Both may be fractions; `gpus` below 1 is a share of the one card in the mask. None is unknown.

    0 is what Ray reserved, not a limit: an actor has 0 CPUs by default, and a task with 0 GPUs keeps the whole mask.
    """

    cpus: float | None
    gpus: float | None


def ray_share(environ: Mapping[str, str], modules: Mapping[str, Any] = sys.modules) -> RayShare | None:
    """None outside Ray's workers and what they start. It never imports Ray, starts it or raises."""
    if not (environ.get("RAY_RAYLET_PID") and environ.get("RAY_JOB_ID")):
        return None
    with contextlib.suppress(Exception):
        ray = modules["ray"]
        if ray.is_initialized():  # some of Ray's calls would otherwise start it
            context = ray.get_runtime_context()
            if context.worker.mode != ray.WORKER_MODE:  # a driver
                return None
            assigned = context.get_assigned_resources()
            return RayShare(float(assigned.get("CPU", 0)), float(assigned.get("GPU", 0)))
    # A task's subprocess has only variables. Unless it was set before, Ray sets this one to the CPUs, rounded down
    # and at least 1. No variable shows a share of a GPU.
    threads = environ.get("OMP_NUM_THREADS", "")
    return RayShare(float(threads) if re.fullmatch("[1-9][0-9]{0,5}", threads) else None, None)
