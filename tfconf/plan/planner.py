"""Makes a plan by running the rule of every setting, and gathers every problem on the way."""

import functools
from collections.abc import Iterator
from typing import Any

from .._boot.barrier import Barrier
from .._errors import Problem, TfconfError
from .._text import counted
from ..host import launchers
from ..host.installed import dotted
from ..host.machine import Machine
from ..host.nvml import Card
from ..profile.secrets import masked
from ..profile.urls import without_urls
from . import lists, strict
from .context import Context
from .decision import (
    AddToVariable,
    CannotApply,
    Decision,
    NotDescribed,
    OnAnotherHost,
    Plan,
    SetVariable,
    Status,
    skipped,
)
from .keys import NOT_FOR_INTERPRETERS, cluster, env
from .placement import WorkerShare
from .registry import KEYS


def make_plan(context: Context) -> Plan:
    """Return the plan for the context's settings, or raise an error with every reason why there can be none."""
    if context.placement.work_is_elsewhere:
        context = context.for_workers_host()
    settings = context.settings
    plan = Plan(settings, {}, {}, [])
    errors: list[Problem] = []
    # The variables under `env` come first, so that their flags beat ours.
    for name in [*(name for name in settings if name not in KEYS), *(name for name in KEYS if name in settings)]:
        with Barrier(functools.partial(_note_failed_rule, plan, name)):
            try:
                plan.decisions[name] = _add_variables(_decide(name, settings[name].value, context), plan, context)
            except CannotApply as refusal:
                blamed = refusal.key if refusal.key in settings else name
                errors += [settings[blamed].problem(blamed, message) for message in refusal.messages]
            except TfconfError as error:
                errors += error.problems
    if errors:
        raise TfconfError(*dict.fromkeys(errors))
    for name, decision in plan.decisions.items():
        plan.warnings.extend(settings[name].problem(name, text).as_warning() for text in decision.warnings)
    lost = [name for name, decision in plan.decisions.items() if decision.status in (Status.OVERRIDDEN, Status.FAILED)]
    strict.insist(settings, (warning for warning in plan.warnings if warning.key in lost))
    plan.warnings.extend(Problem(text).as_warning() for text in _general_warnings(context))
    requests: dict[str, Any] = {name: decision.request for name, decision in plan.decisions.items()}
    return plan._replace(
        lease=requests.get("gpus.visible"), seat=requests.get("workers.count"), exchange=requests.get("cluster.workers")
    )


def _note_failed_rule(plan: Plan, name: str, reason: str) -> None:
    plan.decisions[name] = Decision(None, reason, status=Status.FAILED, warnings=[reason])


def share_of(local_rank: int, context: Context, plan: Plan) -> WorkerShare:
    """Return what the worker with this context and plan would get, without starting it."""
    cards = context.cards
    cpus, intra_op = plan.affinity or context.machine.cpus, plan.decisions.get("threads.intra_op")
    return WorkerShare(
        local_rank,
        cpus,
        intra_op.value if intra_op else len(cpus),
        None if cards is None else [card.number for card in cards],
        None if cards is None else [*plan.gpu_mib] if plan.gpu_mib else [None] * len(cards),
    )


def _decide(name: str, value: Any, context: Context) -> Decision:
    if name == "description":
        return Decision(value)
    if name.startswith("env."):
        return env.variable(name.removeprefix("env."), value, context)
    key = KEYS[name]
    if context.is_lite_only and not key.reaches_lite:
        return skipped(NOT_FOR_INTERPRETERS)
    value, skips = without_urls(name, value)  # The loader has warned of each.
    if value is None:
        return skipped("; ".join(skips))
    try:
        decision = key.rule(value, context)
    except OnAnotherHost:
        return Decision(value, "each Python worker decides it for its own host", status=Status.PENDING)
    except NotDescribed as unknown:
        reason = f"not checked, since the host file does not say {unknown}"
        return Decision(value, reason, status=Status.PENDING, warnings=[f"{reason}; check it on that host"])
    is_read_back = decision.can_be_checked and not decision.status
    return decision._replace(reader=(decision.reader or key.reader) if is_read_back else None)


def _add_variables(decision: Decision, plan: Plan, context: Context) -> Decision:
    """Add a decision's variables to the plan. Return the decision, as overridden if a flag is there already."""
    for action in (step.action for step in decision.steps):
        if isinstance(action, SetVariable):
            plan.variables[action.name] = action.value
        elif isinstance(action, AddToVariable):
            name, item, first = action
            text = plan.variables.get(name) or context.inherited.get(name, "")
            if name in lists.FLAG_VARIABLES and lists.names_a_file(text):
                raise CannotApply(f"{name} names a file of flags, so {item} cannot be added; put it in that file")
            kept = lists.counterpart(name, text, item)
            if kept and kept not in (item, f"{item}=true"):
                reason = f"{name} already has {masked(name, kept)}, which wins over {masked(name, item)}"
                warnings = [*decision.warnings, f"{reason}; remove one of them"]
                decision = decision._replace(reason=reason, status=Status.OVERRIDDEN, warnings=warnings)
            plan.variables[name] = lists.added(name, text, item, first)
    return decision


def _general_warnings(context: Context) -> Iterator[str]:
    """Yield the warnings that belong to no one setting."""
    if (inherited := context.inherited.get("TF_CONFIG")) and (fault := cluster.tf_config_fault(inherited)):
        yield fault
    if context.listed == [] and context.gpus.cards:
        found = counted(len(context.gpus.cards), "GPU")
        yield f"the driver shows {found}, but TensorFlow registered none; `tfconf doctor` says why"
    yield from _card_warnings(context)
    if not context.placement.work_is_elsewhere and not context.placement.fault:
        yield from _launcher_warnings(context)


def _launcher_warnings(context: Context) -> Iterator[str]:
    """Yield the warnings about launchers and schedulers, if the profile has a setting that depends on them."""
    placement, worker, dividing = context.placement, context.worker, context.dividing_keys
    is_first_worker = not (worker and worker.local_rank) and not any(seat.place for seat in placement.seats)
    if is_first_worker and any("threads" in key for key in dividing):
        yield from placement.batch_job.warnings
        if (variable := context.budget.scheduler_variable) and context.budget.threads == 1:
            cause = f"by the batch job's {variable}, on a host with {len(context.machine.cpus)} CPUs"
            yield f"auto is 1 thread, {cause}; ask the scheduler for more CPUs, or give the threads as numbers"
    is_divided = worker or isinstance(context.value("workers.count"), int)
    if dividing and not is_divided and (variable := launchers.unknown_rank(context.environ)):
        yield (
            f"{variable} shows a launcher that tfconf does not know, so under {dividing[0]} each worker takes the "
            "whole host; set LOCAL_RANK and LOCAL_WORLD_SIZE from that launcher's variables"
        )


def _card_warnings(context: Context) -> Iterator[str]:
    """Yield the warnings about a job's cards, if they are known anyway. Before exec, they are left to COMMAND."""
    knows_cards = context.listed is not None or any(key.startswith(("gpus.", "memory.")) for key in context.settings)
    if knows_cards and not context.command and not context.is_lite_only:
        cards = context.cards or []
        yield from fault_warnings([card for card in cards if not card.withheld])
        yield from kernel_warnings(cards, context.machine)
        # TensorFlow opens a display card by mistake if CUDA lists it before a larger card.
        listed = [] if "gpus.visible" in context.settings else context.listed or []
        for card in listed:
            if card.display_only and len(listed) < len(context.allowed_gpus or []):
                yield f"TensorFlow takes card {card.number}, a display card, for a larger one; set gpus.visible to all"


def fault_warnings(cards: list[Card]) -> Iterator[str]:
    for card in cards:
        if card.fault:
            yield f"{card.fault}; see what nvidia-smi says of it, or set gpus.visible to all, which passes over it"


def kernel_warnings(cards: list[Card], machine: Machine) -> Iterator[str]:
    """Warn of cards for which this build has no kernels. The built-in profiles hide TensorFlow's own warning."""
    for capability in dict.fromkeys(card.capability for card in cards):
        if capability and (build := machine.tensorflow) and build.has_kernels_for(capability) is False:
            yield (
                f"this TensorFlow has no kernels for compute capability {dotted(capability)}, only for "
                f"{', '.join(build.kernels)}, so GPU ops fail or first compile for many minutes; "
                "use a build made for that card, such as NVIDIA's TensorFlow container"
            )
