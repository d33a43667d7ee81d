"""Bounds Numba's threads by `threads.blas`.

NUMBA_NUM_THREADS would do that too, but could crash the job: Numba raises if the variable changes once its threads have
started, as when a worker takes its seat, and if the script asks for more threads than it names.
"""

from __future__ import annotations

import os
import sys

from .hook import NUMBA_POOL, import_ours

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _blas_limit() -> int | None:
    """Return the present value of `threads.blas`, or None if it is unset or the script has set NUMBA_NUM_THREADS."""
    import json

    if "NUMBA_NUM_THREADS" in import_ours("tf.callers").variable_places:
        return None
    is_limited = "threads.blas" in json.loads(os.environ.get("__TFCONF_HANDOFF") or "{}").get("settings", {})
    threads = os.environ.get("OMP_NUM_THREADS", "")
    return int(threads) if is_limited and threads.isdecimal() else None


def bound_at_launch(parallel: Any) -> None:
    """Wrap the function with which Numba starts its threads, at the first parallel work."""
    launch = getattr(parallel, "_launch_threads", None)
    if not launch or launch.__module__ == __name__:
        return

    def launch_bounded() -> None:
        limit = None if parallel._is_initialized else _blas_limit()
        if not limit or limit >= parallel.NUM_THREADS:
            launch()
            return
        parallel.NUM_THREADS = limit
        launch()
        if parallel.threading_layer() == "workqueue":  # Unlike OpenMP and TBB, it cannot start more threads later.
            set_threads = parallel._set_num_threads
            c_function = type(set_threads)  # Compiled code calls the replacement too, so it must be a C function.
            parallel._set_num_threads = c_function(lambda threads: set_threads(min(threads, limit)))

    parallel._launch_threads = launch_bounded


def lower_if_running(threads: int) -> Callable[[], None]:
    """Bound the calling thread's share of a pool that has started, unless the script has. Return what undoes that."""
    parallel = sys.modules.get(NUMBA_POOL)
    if not parallel or not parallel._is_initialized or parallel.get_num_threads() != parallel.NUM_THREADS:
        return lambda: None
    parallel.set_num_threads(min(threads, parallel.NUM_THREADS))
    return lambda: parallel.set_num_threads(parallel.NUM_THREADS)
