from __future__ import annotations

from ..._text import counted
from ..context import Context
from ..decision import CannotHold, Decision, NotDescribed, Scheduled, skipped
from ..steps import SetDataRam, SetDataThreads
from .memory import percentage


def threads(value: int | str, context: Context) -> Decision:
    if isinstance(value, int):
        step, reason = SetDataThreads(value, value), ""
    else:
        # Threads that wait on slow reads cost no CPU. A pool smaller than TensorFlow's own would hold them up.
        step = SetDataThreads(len(context.machine.cpus), context.budget.threads)
        reason = f"{context.budget.reason}; the pool keeps {counted(step.pool or 0, 'thread')}, for slow reads"
    text = f"give each tf.data pipeline {counted(step.pool or 0, 'thread')}, and a CPU budget of {step.budget}"
    return Decision(step.budget, reason, [Scheduled(step, text)])


def ram(value: int | str, context: Context) -> Decision:
    machine, reason = context.machine, ""
    least = min(filter(None, (machine.ram_mib, machine.ram_limit_mib)), default=0)
    whole = f"the {least} MiB of {'this host' if least == machine.ram_mib else 'the cgroup'}"
    if isinstance(value, int):
        mib = value
    elif not least and machine.files is None:
        raise NotDescribed("its RAM")
    elif not least and value == "auto":
        return skipped("this host's memory is not known")
    elif not least:
        raise CannotHold(f"{value} needs this host's memory, which is not known; write a size such as 4GiB")
    elif value == "auto":
        workers = context.placement.local_workers()
        mib, reason = least // 2 // workers, f"half of {whole}" + f", among {workers} local workers" * (workers > 1)
    else:
        mib, reason = percentage(value, least), f"of {whole}"
    step = SetDataRam(mib := max(1, mib))
    warnings = [f"{mib} MiB is more than {whole}; ask for less, or give a percentage"] if 0 < least < mib else []
    return Decision(mib, reason, [Scheduled(step, f"give each tf.data pipeline {mib} MiB of RAM")], warnings=warnings)


RULES = (threads, ram)
