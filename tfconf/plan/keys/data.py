"""The section `data`: default options for every tf.data pipeline.

Its keys have no readers, since a pipeline's threads and buffers exist only while it runs.
"""

from ..._text import counted
from ...tf import data_options
from ...tf.patching import Change
from ...tf.state import TensorFlowState
from ..context import Context
from ..decision import CannotApply, Decision, NotDescribed, Step, skipped
from . import Key, call, percentage_of


def threads(value: int | str, context: Context) -> Decision:
    """Decide the size of each pipeline's thread pool, which alone limits how many calls run at once."""
    if isinstance(value, int):
        pool, budget, reason = value, value, ""
    else:
        # Threads that wait on slow reads cost no CPU. A pool smaller than TensorFlow's own would hold them up.
        pool, budget = len(context.machine.cpus), context.budget.threads
        reason = "one thread for each inherited CPU, so that slow reads overlap; only a number limits calls further"
    text = (
        f"give each tf.data pipeline a pool of {counted(pool, 'thread')}, "
        f"and set autotune.cpu_budget to {budget}, which the default autotuner ignores"
    )
    options = {("threading", "private_threadpool_size"): pool, ("autotune", "cpu_budget"): budget}
    return Decision(pool, reason, [Step(text, call(set_default_options, options))])


def ram(value: int | str, context: Context) -> Decision:
    machine = context.machine
    total = min(filter(None, (machine.ram_mib, machine.ram_limit_mib)), default=0)
    whole = f"the {total} MiB of {'this host' if total == machine.ram_mib else 'the cgroup'}"
    if isinstance(value, int):
        too_much = f"{value} MiB is more than {whole}; ask for less, or give a percentage"
        return _ram_budget(value, "", context, [too_much] if 0 < total < value else [])
    if not total:
        if machine.files is None:
            raise NotDescribed("its RAM")
        if value == "auto":
            return skipped("this host's memory is not known")
        raise CannotApply(f"{value} needs this host's memory, which is not known; write a size such as 4GiB")
    if value != "auto":
        return _ram_budget(percentage_of(total, value), f"of {whole}", context, [])
    mib, reason = _share_of_ram(total, whole, context)
    if total == machine.ram_mib and context.placement.local_workers() == 1:
        # TensorFlow's own budget follows the free memory, so any fixed one could come to exceed it.
        return Decision(mib, f"{reason}; left to TensorFlow, which takes half of what is free for each pipeline")
    return _ram_budget(max(1, mib), reason, context, [])


def _ram_budget(mib: int, reason: str, context: Context, warnings: list[str]) -> Decision:
    """Return the decision that gives each pipeline this much memory."""
    action = call(set_default_options, {("autotune", "ram_budget"): mib << 20})
    if context.tensorflow_is_before((2, 15)):
        caveat = "TensorFlow before 2.15 lets prefetch(AUTOTUNE) grow past this budget"
        reason = "; ".join(filter(None, [reason, caveat]))
        if context.value("data.ram") != "auto":
            warnings = [*warnings, f"{caveat}; give prefetch a number, or upgrade TensorFlow"]
    return Decision(mib, reason, [Step(f"give each tf.data pipeline {mib} MiB of RAM", action)], warnings=warnings)


def _share_of_ram(total: int, whole: str, context: Context) -> tuple[int, str]:
    """Return this worker's part of half the memory, with the reason. It is at most half of what is free."""
    workers = context.placement.local_workers()
    mib = total // 2 // workers
    reason = f"half of {whole}, among {workers} local workers" if workers > 1 else f"half of {whole}"
    # Free memory counts only once TensorFlow is starting, so that a dry run and a host file give the same plan.
    free = None if context.listed is None else context.machine.free_ram_mib
    if free is None:
        return mib, f"{reason}, or less where the host is busy"
    if free // 2 < mib:
        return free // 2, f"half of the {free} MiB that were free when TensorFlow started"
    return mib, reason


def set_default_options(state: TensorFlowState, options: data_options.Options) -> Change:
    return data_options.add_defaults(options)


KEYS = [Key(threads), Key(ram)]
