"""The section `threads`: TensorFlow's two thread pools, the BLAS pools, an interpreter's threads, and CPU affinity."""

import contextlib
import os
import threading
from functools import partial
from typing import Any

from ..._timeline import Phase
from ...host import cpus, installed, processes
from ...profile import variables
from ...profile.setting import Settings, value_of
from ...tf import context_edits, environment, numba_pool, patching
from ...tf.patching import Change
from ...tf.state import TensorFlowState
from ...tf.tensorflow_internals import Config
from ..context import Context
from ..decision import Decision, IfLate, Reading, Step, set_variable, skipped
from . import Key, call, context_step, echo, one_if_all_equal, seen

_THREADS_FOR_A_GPU = 3  # Beside its pools, TensorFlow starts at most this many threads for each GPU.

# OpenMP keeps a limit for each thread, so only the thread that has last resized the pools can read it back.
_resizing_thread: threading.Thread | None = None


def _count_and_reason(value: int | str, context: Context) -> tuple[int, str]:
    return (value, "") if isinstance(value, int) else (context.budget.threads, context.budget.reason)


def _decide_pool(pool: str, value: int | str, context: Context) -> Decision:
    count, reason = _count_and_reason(value, context)
    variable = variables.POOLS[pool]
    steps = [
        set_variable(variable, count or None),  # The variable also reaches a Session, and other programs.
        context_step(f"config.threading.set_{pool}_parallelism_threads", count, variables.TABLE[variable].deadline),
    ]
    if not count:
        allowed = context.budget.cpus if context.value("threads.affinity") else context.machine.cpus
        count, reason = len(allowed), "TensorFlow's own choice: one for each CPU in the affinity mask"
    return Decision(count, reason, steps)


def read_intra_op(state: TensorFlowState) -> Reading:
    size = _size_asked(state, state.starts[0].config, "intra_op")
    if had_pool_before(state):
        return seen("that of an earlier pool")
    return Reading(size, is_evidence=_thread_count_fits(state))


def had_pool_before(state: TensorFlowState) -> bool:
    """Return whether so few threads appeared that TensorFlow must have made devices at a start that nobody watched."""
    return bool(state.starts) and (_threads_beyond_pools(state) or 0) < 0


def read_inter_op(state: TensorFlowState) -> Reading:
    size = _size_asked(state, state.latest_start.config, "inter_op")
    # Each Session has a pool of its own, and only the threads of the first start were counted.
    return Reading(size, is_evidence=size == _first_inter_op(state) and _thread_count_fits(state))


def _size_asked(state: TensorFlowState, config: Config, pool: str) -> int:
    """Return the size that TensorFlow gives to a pool: the config's, else the variable's, else one for each CPU."""
    in_config = getattr(config, f"{pool}_parallelism_threads")
    return int(in_config or state.environment.parsed(variables.POOLS[pool]) or len(cpus.allowed()))


def _first_inter_op(state: TensorFlowState) -> int:
    """Return the size of the first inter-op pool, or 0 if TensorFlow has only made its devices so far."""
    first = state.first_runtime_start()
    return 0 if first is None else _size_asked(state, state.starts[first].config, "inter_op")


def _counted_starts(state: TensorFlowState) -> int:
    """Return how many starts made the first two pools: from the making of devices to the first runtime."""
    return (state.first_runtime_start() or 0) + 1


def _threads_beyond_pools(state: TensorFlowState) -> int | None:
    """Return how many more threads appeared than both pools should have, or None if they were not counted."""
    counts = [start.new_threads for start in state.starts[: _counted_starts(state)]]
    if None in counts:
        return None
    return sum(filter(None, counts)) - _size_asked(state, state.starts[0].config, "intra_op") - _first_inter_op(state)


def _thread_count_fits(state: TensorFlowState) -> bool:
    """Return whether the threads that appeared are just those of the two pools and of the GPUs."""
    extra, gpus = _threads_beyond_pools(state), len(state.logical_gpus(state.latest_start.config))
    return extra is not None and 0 <= extra <= _THREADS_FOR_A_GPU * gpus * _counted_starts(state)


def enforced_pools(settings: Settings) -> list[str]:
    """Return those of TensorFlow's two pools whose size the script may not raise."""
    return [pool for pool in variables.POOLS if f"threads.{pool}" in settings and value_of(settings, "threads.enforce")]


def enforce(value: bool, context: Context) -> Decision:
    if not value:
        return Decision(False)
    pools = enforced_pools(context.settings)
    if not pools:
        return skipped("there is nothing to enforce; set threads.intra_op or threads.inter_op", warn=True)
    deadline = min(variables.TABLE[variables.POOLS[pool]].deadline for pool in pools)
    step = Step(
        "let the script ask for fewer threads, but not for more", call(context_edits.filter_configs), deadline=deadline
    )
    return Decision(True, f"for {' and '.join(pools)}", [step])


def blas(value: int | str, context: Context) -> Decision:
    count, reason = _count_and_reason(value, context)
    if value == "auto" and (limit := context.placement.blas_limit) and limit < count:
        count, reason = limit, f"the limit in the inherited {context.placement.blas_variable}"
    steps = [set_variable(name, count, IfLate.IGNORE) for name in variables.BLAS]
    steps.append(Step(f"resize the pools that have started to {count}", call(resize_blas, count)))
    return Decision(count, reason, steps, reader=partial(_read_blas_against, limit=count))


def resize_blas(state: TensorFlowState, threads: int) -> Change:
    global _resizing_thread
    threadpoolctl, _resizing_thread = _threadpoolctl(state), threading.current_thread()

    def take_control() -> None:
        """threadpoolctl ignores every thread but the first that resized OpenBLAS, until it is told to forget it."""
        if forget_thread := getattr(threadpoolctl.OpenBLASController, "clear_controlling_thread", None):
            forget_thread(force=True)

    take_control()
    limits = threadpoolctl.threadpool_limits(threads)
    in_numba = numba_pool.lower_if_running(threads)
    return patching.combined(in_numba, Change(limits.restore_original_limits), Change(take_control))


def read_blas(state: TensorFlowState) -> Reading | None:
    sizes = _blas_pool_sizes(state)
    return seen(one_if_all_equal(sizes)) if sizes else None


def _read_blas_against(state: TensorFlowState, limit: int) -> Reading | None:
    """Return the limit if every pool stays within it. OpenBLAS stops at 64 threads, and at the number of CPUs."""
    sizes = _blas_pool_sizes(state)
    return seen(limit) if sizes and max(sizes) <= limit else read_blas(state)


def _blas_pool_sizes(state: TensorFlowState) -> list[int]:
    pools = _threadpoolctl(state).threadpool_info()
    return sorted({pool["num_threads"] for pool in pools if not _is_limited_in_another_thread(pool)})


def _is_limited_in_another_thread(pool: dict[str, Any]) -> bool:
    uses_openmp = pool["user_api"] == "openmp" or pool.get("threading_layer") in ("openmp", "intel", "gnu")
    return uses_openmp and _resizing_thread not in (None, threading.current_thread())


def _blas_caveat(state: TensorFlowState) -> str | None:
    if any(map(_is_limited_in_another_thread, _threadpoolctl(state).threadpool_info())):
        return "an OpenMP that was loaded earlier is limited only in the thread that resized it"
    limit = state.environment.parsed("OMP_NUM_THREADS")
    smaller = [str(size) for size in _blas_pool_sizes(state) if limit and size < limit]
    return f"a library stays under it, at {' or '.join(smaller)}" if smaller else None


def _threadpoolctl(state: TensorFlowState) -> Any:
    with environment.preserving("KMP_DUPLICATE_LIB_OK"):  # Importing threadpoolctl sets this variable.
        return installed.load_dependency("threadpoolctl", state.dependencies)


def lite(value: int | str, context: Context) -> Decision:
    count, reason = _count_and_reason(value, context)
    text = f"make each TFLite or LiteRT interpreter with num_threads={count}"
    return Decision(count, reason, [Step(text, call(set_lite, count), Phase.STARTED)])


def set_lite(state: TensorFlowState, threads: int) -> Change:
    state.lite_threads = threads
    return Change(lambda: setattr(state, "lite_threads", None))


def read_lite(state: TensorFlowState) -> Reading | None:
    return echo(state.scripts_lite_threads or state.lite_threads or 1) if state.has_interpreter else None


def affinity(value: list[int] | str, context: Context) -> Decision:
    if context.machine.platform != "linux":
        return skipped("tfconf sets CPU affinity on Linux only; set this key to null here", warn=True)
    allowed = context.budget.cpus
    reason = f"the share of {context.placement}" if value == "auto" else ""
    text = f"keep every thread on CPU {cpus.format_list(allowed)}"
    return Decision(allowed, reason, [Step(text, call(set_affinity, allowed), Phase.STARTED, needs_python=False)])


def set_affinity(state: TensorFlowState, allowed: list[int]) -> Change:
    earlier = cpus.allowed()
    _pin_every_thread(allowed)
    return Change(lambda: _pin_every_thread(earlier))


def _pin_every_thread(allowed: list[int]) -> None:
    """Set the affinity of each thread. Each has its own, and NumPy has often started some."""
    for thread in processes.thread_ids():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, allowed)


def read_affinity(state: TensorFlowState) -> Reading | None:
    """Return every CPU that some thread may run on."""
    allowed: set[int] = set()
    for thread in processes.thread_ids():
        with contextlib.suppress(ProcessLookupError):
            allowed |= os.sched_getaffinity(thread)
    return seen(sorted(allowed)) if allowed else None


KEYS = [
    Key(partial(_decide_pool, "intra_op"), read_intra_op, Phase.DEVICES_MADE, tensorflow_only=True, name="intra_op"),
    Key(partial(_decide_pool, "inter_op"), read_inter_op, tensorflow_only=True, name="inter_op"),
    Key(enforce, tensorflow_only=True),
    Key(blas, read_blas, Phase.IMPORTED, caveat=_blas_caveat, reaches_lite=True),
    Key(lite, read_lite, Phase.STARTED, reaches_lite=True),
    Key(affinity, read_affinity, Phase.STARTED, reaches_lite=True),
]
