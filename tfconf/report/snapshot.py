"""The data of a report: each setting as requested and as it is, the devices, and a dry run's steps."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from .._text import concealed, shown
from .._timeline import Phase
from ..host.cpus import format_list
from ..plan.decision import Decision, IfLate, Outcome, Plan, Status, Step
from ..profile.secrets import masked, masked_in
from ..profile.setting import Setting

_DEADLINES = {
    Phase.STARTED: "process start",
    Phase.IMPORTED: "import",
    Phase.LISTED: "first device listing",
    Phase.DEVICES_MADE: "runtime start",
    Phase.RUNNING: "runtime start",
    Phase.NEVER: "any time",
}


class Device(NamedTuple):
    name: str
    type: str
    card: str | None = None
    number: int | None = None
    uuid: str | None = None
    memory: int | None = None


class Snapshot(NamedTuple):
    outcomes: dict[str, Outcome]
    devices: list[Device]

    def as_data(self) -> dict[str, Any]:
        settings = {
            key: {
                "value": setting.value,
                "origin": setting.origin,
                "actual": actual,
                "status": status.value,
                "reason": reason,
            }
            for key, (setting, status, actual, reason) in without_secrets(self.outcomes).items()
        }
        fields = ("name", "type", "card", "index", "uuid", "memory")
        devices = [dict(zip(fields, device, strict=True)) for device in self.devices]
        return {"settings": concealed(settings), "devices": devices}


class PlannedStep(NamedTuple):
    key: str
    origin: str
    step: str
    reason: str
    deadline: str
    needs_python: bool


def without_secrets(outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
    """Return the outcomes with each value under `env` masked where it may be secret."""
    safe = dict(outcomes)
    for key, (setting, status, actual, reason) in outcomes.items():
        if key.startswith("env."):
            value, actual = (
                one and masked(key.removeprefix("env."), concealed(one)) for one in (setting.value, actual)
            )
            safe[key] = Outcome(setting._replace(value=value), status, actual, masked_in(reason, key, setting.value))
    return safe


def displayed(key: str, value: object) -> str:
    """Return a value for a table: CPUs as ranges, sizes with their unit, and UUIDs cut short."""
    if key == "threads.affinity" and isinstance(value, list):
        return format_list(value)
    if key in ("memory.limit", "memory.split", "data.ram"):
        return re.sub(r"(?<![.0-9])([0-9]+)(?![.%0-9])", r"\1MiB", shown(value))
    return re.sub(r"\b((?:GPU|MIG)-[0-9a-f]{8})-[0-9a-f-]{27}", r"\1", shown(value))


def as_planned(key: str, setting: Setting, decision: Decision) -> Outcome:
    """Return a setting's outcome as far as the plan alone tells it."""
    if decision.status:
        actual = decision.value if decision.status is Status.OVERRIDDEN else None
        return Outcome(setting, decision.status, actual, decision.reason)
    resolved = f"will be {displayed(key, decision.value)}" if decision.value != setting.value else ""
    return Outcome(setting, Status.PENDING, None, ": ".join(filter(None, (resolved, decision.reason))))


def of_dry_run(plan: Plan) -> Snapshot:
    return Snapshot({key: as_planned(key, setting, plan.decisions[key]) for key, setting in plan.settings.items()}, [])


def planned_steps(plan: Plan) -> list[PlannedStep]:
    def deadline(step: Step) -> Phase:
        return Phase.NEVER if step.if_late is IfLate.IGNORE else step.deadline

    return [
        PlannedStep(
            key,
            plan.settings[key].origin,
            step.text,
            plan.decisions[key].reason,
            _DEADLINES[deadline(step)],
            needs_python=step.needs_python,
        )
        for key, step in sorted(plan.steps(), key=lambda pair: deadline(pair[1]))
    ]
