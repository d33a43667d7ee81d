"""Tells a job that dies for lack of GPU memory that the limit was ours, since TensorFlow's error does not name it."""

import atexit
import re
import traceback

from .._boot.barrier import Barrier
from .._errors import Problem, print_problem
from .._text import shown
from ..host import usage
from ..plan.decision import Plan
from ..plan.registry import read_all
from ..profile.setting import memory_key
from ..tf import gpu_peaks
from ..tf.state import TensorFlowState
from .steps import Executor

# TensorFlow raises ResourceExhaustedError for a full disk too. The second form is a copy to a GPU that has no room.
_OUT_OF_MEMORY = (
    r"(?s)ResourceExhaustedError: .*(OOM|[Oo]ut of memory|allocat)|InternalError: .*Dst tensor is not initialized"
)
_OF_THE_HOST = r"by allocator \w*(cpu|host)|__wrapped__\S*device:CPU"


def explain_at_exit(state: TensorFlowState, executor: Executor) -> None:
    def warn(reason: str) -> None:
        print_problem(Problem(f"tfconf cannot say whether the job ran into its memory limit: {reason}").as_warning())

    def explain() -> None:
        with Barrier(warn):
            _explain(state, executor.plan)

    atexit.register(explain)


def _explain(state: TensorFlowState, plan: Plan) -> None:
    key = memory_key(plan.settings)
    decision = plan.decisions.get(key)
    if not decision or decision.status or not _is_for_gpu_memory(usage.uncaught_error()):
        return
    if read_all(state, [key]).get(key) == decision.value:  # Otherwise the script has set a limit of its own.
        peaks = [f"{one.mib} MiB on card {one.card.number}" for one in gpu_peaks.read(state) if one.mib is not None]
        peak = f"its peak before the request that failed was {', '.join(peaks)}" if peaks else "its peak is unknown"
        cause = f"the job ran out of GPU memory under this limit of {shown(decision.value)} MiB, and {peak}"
        problem = plan.settings[key].problem(key, f"{cause}; raise the limit, or use smaller batches")
        print_problem(problem._replace(severity="note"))


def _is_for_gpu_memory(error: BaseException | None) -> bool:
    """Return whether a GPU's lack of memory is this error, or its cause. A library may raise its own in its place."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        text = "".join(traceback.format_exception_only(error))
        if re.search(_OUT_OF_MEMORY, text) and not re.search(_OF_THE_HOST, text):
            return True
        error = error.__cause__ or error.__context__
    return False
