"""Makes a plan by running the rule of every setting, and gathers every problem on the way."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._errors import Problem, TfconfError
from .._text import counted
from ..host import launchers
from ..plan import card_warnings, cpu_budget, lists, tf_config
from ..plan.context import Context
from ..plan.decision import AddToVariable, CannotApply, Decision, NotDescribed, OnAnotherHost, Plan, SetVariable, Status
from ..plan.placement import DIVIDING_KEYS, SHARES
from ..profile.secrets import masked
from . import SECTIONS, env, find_key, keys_of


def make_plan(context: Context) -> Plan:
    """Return the plan for the context's settings, or raise an error with every reason why there can be none."""
    if context.placement.work_is_elsewhere:
        context = context.for_workers_host()
    settings = context.settings
    plan = Plan(settings, {}, {}, [])
    errors: list[Problem] = []
    for name in sorted(settings, key=_place_in_plan):
        try:
            decision = _add_variables(_decide(name, settings[name].value, context), plan, context)
        except CannotApply as refusal:
            blamed = refusal.key if refusal.key in settings else name
            errors += [settings[blamed].problem(blamed, message) for message in refusal.messages]
        except TfconfError as error:
            errors += error.problems
        else:
            plan.decisions[name] = decision
            plan.warnings.extend(settings[name].problem(name, text).as_warning() for text in decision.warnings)
    if errors:
        raise TfconfError(*dict.fromkeys(errors))
    plan.warnings.extend(Problem(text).as_warning() for text in _general_warnings(context))
    return plan


def _place_in_plan(name: str) -> tuple[int, ...]:
    """Return a key's place in the order of planning. The variables under `env` come first, so their flags beat ours."""
    section = name.partition(".")[0]
    return (SECTIONS.index(section), list(keys_of(section)).index(name)) if find_key(name) else ()


def _decide(name: str, value: Any, context: Context) -> Decision:
    if name == "description":
        return Decision(value)
    if name.startswith("env."):
        return env.variable(name.removeprefix("env."), value, context)
    key = find_key(name)
    assert key
    try:
        decision = key.rule(value, context)
    except OnAnotherHost:
        return Decision(value, "each Python worker decides it for its own host", status=Status.PENDING)
    except NotDescribed as unknown:
        reason = f"not checked, since the host file does not say {unknown}"
        return Decision(value, reason, status=Status.PENDING, warnings=[reason])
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
    inherited = context.inherited.get(tf_config.VARIABLE)
    if inherited and (fault := tf_config.fault(inherited)):
        yield fault
    if context.listed == [] and context.gpus.cards:
        found = counted(len(context.gpus.cards), "GPU")
        yield f"the driver shows {found}, but TensorFlow registered none; `tfconf doctor` says why"
    yield from card_warnings.for_job(context)
    if not context.placement.work_is_elsewhere and not context.placement.fault:
        yield from _of_unknown_shares(context)


def _of_unknown_shares(context: Context) -> Iterator[str]:
    """Yield the warnings about launchers and schedulers, if the profile has a setting that depends on them."""
    placement, worker = context.placement, context.worker
    dividing = [key for key in context.settings if key.startswith(DIVIDING_KEYS) and context.value(key) in SHARES]
    is_first_worker = not (worker and worker.rank) and not any(seat.place for seat in placement.seats)
    if is_first_worker and any("threads" in key for key in dividing):
        yield from cpu_budget.scheduler_warnings(context.machine, placement, context.budget)
    is_divided = worker or isinstance(context.value("workers.count"), int)
    if dividing and not is_divided and (variable := launchers.unknown_rank(context.environ)):
        yield (
            f"{variable} shows a launcher that tfconf does not know, so under {dividing[0]} each worker takes the "
            "whole host; set LOCAL_RANK and LOCAL_WORLD_SIZE from that launcher's variables"
        )
