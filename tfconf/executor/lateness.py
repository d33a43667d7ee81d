"""Which settings come too late. One whose deadline has passed is fine if TensorFlow already has its value."""

from __future__ import annotations

from typing import NamedTuple

from .._text import shown
from ..plan import lists
from ..plan.model import Deadline, Decision, Step
from . import probes
from .live import Live, is_loaded

_COMMAND_FORM = "start the program as `tfconf apply PROFILE -- python ...`"
_BEFORE = {
    Deadline.IMPORT: "TensorFlow is imported",
    Deadline.LISTING: "devices are first listed",
    Deadline.RUNTIME: "the first op",
}


class Lateness(NamedTuple):
    message: str
    actual: object
    optional: bool


def of(decision: Decision, live: Live) -> Lateness | None:
    passed = [step for step in decision.steps if live.has_passed(step.deadline)]
    if not passed or decision.status == "skipped":
        return None
    actual = probes.read(decision, live)
    # With nothing left to do, believe the probe alone: a variable may have been set after it was read.
    settled = actual is not probes.UNREAD and len(passed) == len(decision.steps)
    missed = passed if settled else [step for step in passed if not _holds(step, live)]
    if not missed or actual == decision.value:
        return None
    step = missed[0]
    if actual is not probes.UNREAD:
        state = f"it is {shown(actual)}"
    elif step.variable:
        state = f"{step.variable} was {shown(live.variable(step.variable, step.deadline))}"
    else:
        state = f"{step.args[0]} is not loaded" if step.action == "load" else "it is off"
    if step.deadline == Deadline.START:
        remedy = f"before the process starts; {_COMMAND_FORM}"
    else:
        remedy = (
            f"before {_BEFORE[step.deadline]}; apply it earlier (in a notebook, after a restart), or {_COMMAND_FORM}"
        )
    message = f"too late: {state}, and {shown(decision.value)} must be set {remedy}"
    return Lateness(message, None if actual is probes.UNREAD else actual, all(step.optional for step in missed))


def _holds(step: Step, live: Live) -> bool:
    if step.action == "variable":
        return bool(live.variable(step.args[0], step.deadline) == step.args[1])
    if step.action == "add":
        return bool(lists.counterpart(step.args[0], live.variable(step.args[0], step.deadline) or "", step.args[1]))
    return step.action == "load" and is_loaded(step.args[1] or step.args[0])
