from __future__ import annotations

from ...host.cpus import as_list
from ..context import Context, rule
from ..model import Deadline, Decision, Step, call, skipped, variable

_BLAS_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def _count(value: int | str, context: Context) -> tuple[int, str]:
    return (value, "") if isinstance(value, int) else (context.budget.threads, context.budget.reason)


def _pool(pool: str, name: str, value: int | str, context: Context) -> Decision:
    count, reason = _count(value, context)
    steps = [
        variable(name, count or None, Deadline.RUNTIME),
        call(f"config.threading.set_{pool}_parallelism_threads", count, Deadline.RUNTIME),
    ]
    if not count:
        cpus = context.budget.cpus if context.value("threads.affinity") else context.host.allowed_cpus
        count, reason = len(cpus), "TensorFlow's own choice: one for each CPU in the affinity mask"
    return Decision(count, reason, steps, ("threads", pool, name))


@rule("threads.intra_op")
def intra_op(value: int | str, context: Context) -> Decision:
    return _pool("intra_op", "TF_NUM_INTRAOP_THREADS", value, context)


@rule("threads.inter_op")
def inter_op(value: int | str, context: Context) -> Decision:
    return _pool("inter_op", "TF_NUM_INTEROP_THREADS", value, context)


@rule("threads.blas")
def blas(value: int | str, context: Context) -> Decision:
    count, reason = _count(value, context)
    steps = [variable(name, count, Deadline.NEVER) for name in _BLAS_VARIABLES]
    steps.append(Step("blas", (count,), Deadline.NEVER, f"resize the pools that have started to {count}"))
    return Decision(count, reason, steps, ("blas",))


@rule("threads.affinity")
def affinity(value: list[int] | str, context: Context) -> Decision:
    if context.host.platform != "linux":
        return skipped("tfconf sets CPU affinity on Linux only", warn=True)
    cpus = context.budget.cpus
    reason = f"the share of {context.host.worker or 'a lone worker'}" if value == "auto" else ""
    step = Step("affinity", (cpus,), Deadline.NEVER, f"keep every thread on CPU {as_list(cpus)}")
    return Decision(cpus, reason, [step], ("affinity",))
