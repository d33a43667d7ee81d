"""Chooses the changes that are worth trying on this host, with the likeliest gain first."""

from collections.abc import Callable, Iterator
from typing import Any

from ..._errors import TfconfError
from ..._text import shown
from ...host import cpus
from ...plan import lists
from ...plan.context import Context, own_cpus
from ...plan.decision import Plan
from ...plan.keys.preload import ALLOCATORS
from ...plan.keys.steps_per_execution import STEPS_PER_EXECUTION
from ...plan.keys.xla import BY_KERAS, XLA
from ...profile import schema
from ...tf.state import LITE_THREADS

# A change maps keys to values, as --set takes them.
Change = dict[str, Any]

_POOLS = _INTRA_OP, _INTER_OP = "threads.intra_op", "threads.inter_op"
# These of the searched keys do nothing for a job that only runs a TFLite or LiteRT interpreter.
RUNTIME_KEYS = (*_POOLS, "data.threads", "runtime.onednn", XLA, "runtime.precision", STEPS_PER_EXECUTION)
_SEARCHED_KEYS = {*RUNTIME_KEYS, LITE_THREADS, "threads.affinity", "preload.allocator"}
# Longer calls gain little more. The first run lowers this number for a job whose steps are slow.
_BATCHES_IN_A_CALL = 64
# The keys of these sections may change the last digits of a result.
_INEXACT_SECTIONS = ("threads.", "runtime.")
# On Linux, TensorFlow turns oneDNN on by itself if the CPU has one of these instruction sets.
_ONEDNN_INSTRUCTIONS = {"avx512_vnni", "avx512_bf16", "avx_vnni", "amx_tile"}
_BFLOAT16_INSTRUCTIONS = {"avx512_bf16", "amx_bf16", "bf16"}


def assignments(change: Change) -> list[str]:
    """Return the change as KEY=VALUE texts."""
    return [f"{key}={shown(value)}" for key, value in change.items()]


def choose(
    context: Context, plan_with: Callable[[Change], Plan], allow_numerics: bool
) -> tuple[list[Change], list[str]]:
    """Return the changes to try, and a short note on each thing that is left out."""
    fixed = _fixed_keys(context)
    notes = [f"{key} is not searched: {variable} fixes it" for key, variable in fixed.items()]
    is_deterministic = context.value("runtime.deterministic")
    if is_deterministic:
        notes.append("threads.* and runtime.* are not searched: the profile is deterministic")
    elif not allow_numerics:
        notes.append("XLA and lower precision are not tried: they can change results, so they need --allow numerics")
    elif not _precisions(context):
        notes.append("runtime.precision is not searched: there is no GPU, and the CPU has no bfloat16")

    changes: list[Change] = []
    for proposal in _proposals(context, plan_with({}), allow_numerics):
        change = {key: value for key, value in proposal.items() if key not in fixed}
        is_inexact = any(key.startswith(_INEXACT_SECTIONS) for key in change)
        if not change or change in changes or (is_deterministic and is_inexact):
            continue
        try:
            decisions = plan_with(change).decisions
        except TfconfError as error:
            notes.append(f"{' '.join(assignments(change))} is not tried: {_short_cause(error)}")
            continue
        if not any(decisions[key].status for key in change):  # A status here means that the key would not take effect.
            changes.append(change)
    return changes, notes


def _short_cause(error: TfconfError) -> str:
    """Return why a change cannot be applied, without the folders that were searched and without the advice."""
    cause = error.problems[0].message.partition(";")[0]
    return "it is not installed" if " was not found in " in cause else cause


def _fixed_keys(context: Context) -> dict[str, str]:
    """Return each searched key that the environment sets, with the variable that sets it."""
    fixed = {
        key: setting.source for key, setting in context.settings.items() if key in _SEARCHED_KEYS and not setting.line
    }
    # A variable that is null leaves no setting behind.
    fixed |= {key: name for key in sorted(_SEARCHED_KEYS) if context.environ.get(name := schema.variable_for(key))}
    if lists.counterpart("TF_XLA_FLAGS", context.environ.get("TF_XLA_FLAGS", ""), "--tf_xla_auto_jit"):
        fixed[XLA] = "TF_XLA_FLAGS"
    if any(name in context.environ.get("LD_PRELOAD", "") for name in ALLOCATORS):
        fixed["preload.allocator"] = "LD_PRELOAD"
    return fixed


def _proposals(context: Context, base: Plan, allow_numerics: bool) -> Iterator[Change]:
    """Yield changes in the order of their usual gain, since a small budget ends before the last ones."""
    threads = context.budget.threads
    present = {key: base.decisions[key].value if key in base.decisions else len(context.budget.cpus) for key in _POOLS}

    def pools(intra_op: int | None, inter_op: int | None) -> Change:
        """Return the change to these pool sizes, without a size that is in effect already or exceeds the budget."""
        sizes = {_INTRA_OP: intra_op, _INTER_OP: inter_op}
        new_sizes = {key: size for key, size in sizes.items() if size and size <= threads and size != present[key]}
        return {key: "auto" if size == threads > 1 else size for key, size in new_sizes.items()}

    batches: Change = {STEPS_PER_EXECUTION: _BATCHES_IN_A_CALL} if context.value(STEPS_PER_EXECUTION, 1) == 1 else {}
    yield batches
    # On a GPU, Keras compiles by itself. A compiled step is short, so it gains most with several batches in a call.
    if allow_numerics and not context.cards and context.value(XLA) != BY_KERAS:
        yield batches | {XLA: BY_KERAS}
    yield from _lite_threads(threads, base)
    for policy in _precisions(context) if allow_numerics else []:
        if policy != context.value("runtime.precision"):
            yield {"runtime.precision": policy}
    yield pools(threads, threads)
    # Small ops lose more by waking many threads than they gain, and a container may have far fewer CPUs than it sees.
    yield from (pools(count, 2) for count in (2, 8) if count < threads)
    yield pools(1, 1)
    yield from _affinities(context)
    yield pools(None, 1)
    if allow_numerics:  # XLA skips checks, so an index that is out of range gives a number and not an error.
        yield {XLA: not context.value(XLA, False)}
    yield from ({"runtime.onednn": value} for value in (False, True) if value != _onednn_in_effect(context))
    yield from (pools(count, None) for count in (threads // 2, 1))
    yield pools(None, 2)
    yield from ({"preload.allocator": name} for name in ALLOCATORS if name != context.value("preload.allocator"))
    # A small pool suits a pipeline that computes, and a large one suits a pipeline that waits.
    for count in (min(threads, 4), threads, 4 * threads):
        if count != context.value("data.threads", len(context.machine.cpus)):
            yield {"data.threads": count}


def _lite_threads(budget: int, base: Plan) -> Iterator[Change]:
    present = base.decisions[LITE_THREADS].value if LITE_THREADS in base.decisions else 1
    for count in (budget, budget // 2, 8, 4, 2, 1):
        if 0 < count <= budget and count != present:
            yield {LITE_THREADS: "auto" if count == budget > 1 else count}


def _precisions(context: Context) -> list[str]:
    if context.cards != []:
        return ["mixed_float16", "mixed_bfloat16"]
    return ["mixed_bfloat16"] if _BFLOAT16_INSTRUCTIONS & context.machine.instruction_sets else []


def _onednn_in_effect(context: Context) -> bool | None:
    """Return whether oneDNN is on under the user's profile, or None if TensorFlow's default here is not known."""
    machine = context.machine
    is_default_known = machine.platform == "linux" and machine.architecture == "x86_64"
    default = bool(_ONEDNN_INSTRUCTIONS & machine.instruction_sets) if is_default_known else None
    is_on: bool | None = context.value("runtime.onednn", default)
    return is_on


def _affinities(context: Context) -> Iterator[Change]:
    machine = context.machine
    if machine.platform != "linux" or len(machine.cpus) < 2 or context.value("threads.affinity"):
        return
    if context.worker or not machine.python.certain:  # COMMAND may be a launcher, whose workers each need a share.
        yield dict.fromkeys([*_POOLS, "threads.affinity"], "auto")
        return
    half = own_cpus(machine.topology, 0, 2)
    without_hyperthreads = [core[0] for node in machine.topology for core in node]
    for allowed in (half[:1], half, without_hyperthreads):
        if len(allowed) < len(machine.cpus):
            yield {"threads.affinity": cpus.format_list(allowed)}
