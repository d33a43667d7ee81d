from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ...host import cpus, dependencies
from ...plan.rules.memory import compact
from ...profile import variables
from .. import environment
from ..live import Live


def set_pool(live: Live, pool: str, threads: int) -> None:
    getattr(live.tf.config.threading, f"set_{pool}_parallelism_threads")(threads)


def read_pool(live: Live, pool: str) -> object:
    called = getattr(live.tf.config.threading, f"get_{pool}_parallelism_threads")()
    return called or live.environment.parsed(variables.POOLS[pool]) or len(cpus.allowed())


def _threadpoolctl(modules: Mapping[str, str]) -> Any:
    with environment.preserving("KMP_DUPLICATE_LIB_OK"):  # importing it sets this
        return dependencies.load("threadpoolctl", modules)


def resize_blas(modules: Mapping[str, str], threads: int) -> None:
    _threadpoolctl(modules).threadpool_limits(threads)


def read_blas(modules: Mapping[str, str]) -> object:
    if sizes := sorted({pool["num_threads"] for pool in _threadpoolctl(modules).threadpool_info()}):
        return compact(sizes)
    raise NotImplementedError


def _thread_ids() -> Iterator[int]:
    return map(int, os.listdir("/proc/self/task"))


def set_affinity(allowed: list[int]) -> None:
    """Affinity is each thread's own, and NumPy has often started some."""
    for thread in _thread_ids():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, allowed)


def read_affinity() -> list[int]:
    allowed: set[int] = set()
    for thread in _thread_ids():
        with contextlib.suppress(ProcessLookupError):
            allowed |= os.sched_getaffinity(thread)
    return sorted(allowed)
