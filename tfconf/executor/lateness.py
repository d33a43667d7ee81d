"""Compares a new plan with the one in force, and finds the settings that come too late.

A setting comes too late if TensorFlow has already read another value.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from .._text import shown
from .._timeline import Phase
from ..host.libraries import is_loaded
from ..host.trial_child import Library
from ..plan import lists
from ..plan.decision import AddToVariable, Decision, IfLate, Lifetime, Outcome, Plan, SetVariable, Status, Step
from ..profile.secrets import masked
from ..tf.state import TensorFlowState
from .read_back import values
from .report import displayed

_COMMAND_FORM = "start the program as `tfconf apply PROFILE -- python ...`"
_WHAT_CAME_FIRST = {
    Phase.STARTED: "the process has already started",
    Phase.IMPORTED: "the program has already imported TensorFlow",
    Phase.LISTED: "the program has already listed devices",
    Phase.DEVICES_MADE: "the program has already made devices, by an op, a Session, tf.test.gpu_device_name() or "
    "list_local_devices()",
    Phase.RUNNING: "the program has already run an op",
}


class AlreadyRead(NamedTuple):
    """What TensorFlow has by now. A setting whose deadline has passed is fine if TensorFlow has that very value."""

    phase: Phase
    variables: Mapping[str, str]  # Each variable is as it was at its deadline.
    values: Mapping[str, object]  # These are the values of the keys that can be read back.
    loaded: Collection[Library] = ()


class Difference(NamedTuple):
    to_undo: list[str]  # These keys are removed or changed, so their earlier steps are taken back.
    to_run: list[tuple[str, Step]]
    late: dict[str, Outcome]
    refused: list[str]  # These of the late keys are errors. The others only warn.


def already_read(plan: Plan, names: Collection[str], state: TensorFlowState) -> AlreadyRead:
    """Return what TensorFlow has in place of those steps of these keys whose deadline has passed."""
    phase = state.phase()
    passed = [(name, step) for name, step in plan.steps() if name in names and step.deadline <= phase]
    as_read = {name: state.environment.as_read(name) for name in plan.variables}
    libraries = [step.library for _, step in passed if step.library]
    return AlreadyRead(
        phase,
        {name: value for name, value in as_read.items() if value is not None},
        values(plan, dict(passed), state),
        [library for library in libraries if is_loaded(library.answers_to or library.path)],
    )


def reconcile(old: Plan, new: Plan, read: AlreadyRead) -> Difference:
    removed, changed = [key for key in old.decisions if key not in new.decisions], new.changed_keys(old)
    difference = Difference([*removed, *changed], [], {}, [])
    for key in removed:
        decision = old.decisions[key]
        if reason := _why_it_stays(key, decision, read.phase):
            unset = old.settings[key]._replace(value=None)
            difference.late[key] = Outcome(unset, Status.FAILED, decision.value, reason)
            difference.refused.append(key)
    for key in changed:
        decision = new.decisions[key]
        in_time = [step for step in decision.steps if step.deadline > read.phase]
        difference.to_run.extend((key, step) for step in in_time if not step.variable)
        change = f"become {displayed(key, decision.value)}"
        if missed := _missed_steps(key, decision, read):
            reason = _too_late(_present_state(key, missed[0], read), change, missed[0].deadline)
        elif decision.request and decision.request.deadline <= read.phase:
            reason = _too_late("it is off", change, decision.request.deadline)
        else:
            continue
        difference.late[key] = Outcome(new.settings[key], Status.FAILED, read.values.get(key), reason)
        if decision.request or any(step.if_late is IfLate.FAIL for step in missed):
            difference.refused.append(key)
    return difference


def _why_it_stays(key: str, decision: Decision, phase: Phase) -> str | None:
    """Return why a setting can no longer be unset, or None if it can."""
    binding = [step for step in decision.steps if step.if_late is IfLate.FAIL and not decision.status]
    state = f"it is {displayed(key, decision.value)}"
    if passed := [step for step in binding if step.deadline <= phase]:
        return _too_late(state, "be unset", passed[0].deadline)
    if any(step.lifetime is Lifetime.PERMANENT and step.earliest <= phase for step in binding):
        return f"too late: {state}, and that cannot be undone; start a new process (in a notebook, restart)"
    return None


def _missed_steps(key: str, decision: Decision, read: AlreadyRead) -> list[Step]:
    """Return the steps whose deadline has passed, and whose effect is not there anyway."""
    if decision.status is Status.SKIPPED or (key in read.values and read.values[key] == decision.value):
        return []
    passed = [step for step in decision.steps if step.deadline <= read.phase and step.if_late is not IfLate.IGNORE]
    # With no step left to run, only the value that was read back counts: a variable may have been set too late.
    if key in read.values and len(passed) == len(decision.steps):
        return passed
    return [step for step in passed if not _is_in_effect(step, read)]


def _is_in_effect(step: Step, read: AlreadyRead) -> bool:
    action = step.action
    if isinstance(action, SetVariable):
        return read.variables.get(action.name) == action.value
    if isinstance(action, AddToVariable):
        return bool(lists.counterpart(action.name, read.variables.get(action.name, ""), action.item))
    return step.library in read.loaded


def _present_state(key: str, missed: Step, read: AlreadyRead) -> str:
    """Say what TensorFlow has in place of the missed step's effect."""
    if key in read.values:
        return f"it is {displayed(key, read.values[key])}"
    if name := missed.variable:
        value = read.variables.get(name)
        return f"{name} was {shown(value and masked(name, value))}"
    return f"{missed.library.path} is not loaded" if missed.library else "it is off"


def _too_late(state: str, change: str, deadline: Phase) -> str:
    """Say what a setting is, which change it has missed, what the program did first, and what to do."""
    earlier = "" if deadline == Phase.STARTED else "apply the profile before that (in a notebook, after a restart), or "
    return f"too late: {state}, and it cannot {change}, since {_WHAT_CAME_FIRST[deadline]}; {earlier}{_COMMAND_FORM}"
