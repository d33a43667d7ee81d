"""Runs the rule of every setting, and gathers every problem."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._errors import Problem, TfconfError, problems_of
from . import lists, rules, tf_config
from .context import RULES, Context
from .model import Cannot, Decision, Step


class Plan(NamedTuple):
    """`variables` is what the steps come to, None for one that is removed."""

    context: Context
    decisions: dict[str, Decision]
    variables: dict[str, str | None]
    warnings: list[Problem]

    def steps(self) -> Iterator[tuple[str, Step]]:
        return ((key, step) for key, decision in self.decisions.items() for step in decision.steps)

    @property
    def affinity(self) -> list[int] | None:
        return next((step.args[0] for _, step in self.steps() if step.action == "affinity"), None)


def make_plan(context: Context) -> Plan:
    settings = context.settings
    plan = Plan(context, {}, {}, [])
    errors: list[Problem] = []
    order = {key: place for place, key in enumerate(RULES)}
    for key in sorted(settings, key=lambda key: order.get(key, -1)):  # `env` first: the user's flags beat ours
        try:
            decision = _with_variables(_decide(key, settings[key].value, context), plan)
        except Cannot as cannot:
            blamed = cannot.key if cannot.key in settings else key
            errors += [settings[blamed].problem(blamed, message) for message in cannot.messages]
        except TfconfError as error:
            errors += problems_of(error)
        else:
            plan.decisions[key] = decision
            plan.warnings.extend(settings[key].problem(key, text).as_warning() for text in decision.warnings)
    if errors:
        raise TfconfError(*dict.fromkeys(errors))
    inherited = context.inherited.get(tf_config.VARIABLE)
    if inherited and (fault := tf_config.fault(inherited)):
        plan.warnings.append(Problem(fault).as_warning())
    return plan


def _decide(key: str, value: Any, context: Context) -> Decision:
    if key == "description":
        return Decision(value)
    if key.startswith("env."):
        return rules.env.any_variable(key.removeprefix("env."), value, context)
    if key not in RULES:
        raise Cannot("handed down by a newer tfconf than this interpreter's; upgrade it here")
    return RULES[key](value, context)


def _with_variables(decision: Decision, plan: Plan) -> Decision:
    """Folds a decision's variables into the plan. A flag that is there already keeps its value."""
    for step in decision.steps:
        if step.action == "variable":
            plan.variables[step.args[0]] = step.args[1]
        elif step.action == "add":
            name, item, first = step.args
            text = plan.variables.get(name) or plan.context.inherited.get(name, "")
            if name in lists.FLAG_VARIABLES and text.strip() and not text.lstrip().startswith("-"):
                raise Cannot(f"{name} names a file of flags, so {item} cannot be added; put it in that file")
            if (kept := lists.counterpart(name, text, item)) and kept not in (item, f"{item}=true"):
                reason = f"{name} already has {kept}, which wins over {item}"
                warnings = [*decision.warnings, f"{reason}; remove one of them"]
                decision = decision._replace(reason=reason, status="overridden", warnings=warnings)
            plan.variables[name] = lists.added(name, text, item, first)
    return decision
