"""The settings that do not reach a program which is not Python."""

from __future__ import annotations

from .._errors import Problem
from .context import Context
from .decision import Decision, Scheduled
from .outcome import Status
from .planner import Plan
from .steps import AddToVariable, SetVariable, TakeLease


def unreached_by_command(plan: Plan, context: Context) -> list[Problem]:
    return unreached(plan, through_exec=True) if context.command and context.machine.python.links_tensorflow else []


def unreached(plan: Plan, *, through_exec: bool) -> list[Problem]:
    """Exec also carries affinity and leases. Otherwise only variables count."""
    what = "a program that is not Python" if through_exec else "a program through variables"
    fix = "set it in the program itself" if through_exec else "use `tfconf apply PROFILE -- COMMAND`"
    return [
        plan.settings[key].problem(key, f"it cannot reach {what}; {fix}, or unset it").as_warning()
        for key, decision in plan.decisions.items()
        if _is_lost(decision, through_exec)
    ]


def _is_lost(decision: Decision, through_exec: bool) -> bool:
    def carries(item: Scheduled) -> bool:
        if isinstance(item.step, SetVariable | AddToVariable):
            return item.step.name != "PYTHONHASHSEED"  # a seed sets it, but only Python reads it
        return through_exec and not item.needs_python

    if decision.status is Status.PENDING:  # it waits for a Python process, unless for a lease that exec carries
        return not any(isinstance(item.step, TakeLease) and carries(item) for item in decision.steps)
    return not decision.status and bool(decision.steps) and not any(map(carries, decision.steps))
