"""A report has each setting as requested and as it is, the devices, and a dry run's steps. It is data or tables."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .._text import Table, concealed, shown
from .._timeline import Phase
from ..host.cpus import format_list
from ..plan.decision import Decision, IfLate, Outcome, Plan, Status, Step
from ..plan.placement import WorkerShare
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
            name = key.removeprefix("env.")
            value, actual = (one and masked(name, concealed(one)) for one in (setting.value, actual))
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
    """Return a row for each step and each request, in the order of their deadlines."""
    rows = []
    for key, decision in plan.decisions.items():
        for one in [decision.request] if decision.request else decision.steps:
            deadline = Phase.NEVER if isinstance(one, Step) and one.if_late is IfLate.IGNORE else one.deadline
            origin, by = plan.settings[key].origin, _DEADLINES[deadline]
            rows.append((deadline, PlannedStep(key, origin, one.text, decision.reason, by, one.needs_python)))
    return [row for _, row in sorted(rows, key=lambda pair: pair[0])]


class Report:
    """Each setting's outcome, and the devices. It looks again each time that it is printed or `to_dict()` is called."""

    def __init__(self, look: Callable[[], Snapshot]) -> None:
        self._look = look

    def to_dict(self) -> dict[str, Any]:
        """Return each setting's outcome and the devices, as `tfconf apply --json` prints them."""
        return self._look().as_data()

    def __repr__(self) -> str:
        return as_text(self._look())


def as_text(snapshot: Snapshot) -> str:
    """Return a report as plain text, with one line for each row."""
    parts = [table_of_settings(snapshot.outcomes), table_of_devices(snapshot)]
    return "\n\n".join(filter(None, map(str, parts)))


def table_of_plan(plan: Plan) -> Table | str:
    """Return a dry run's settings, with the value that each will have in place of the actual one."""
    outcomes = of_dry_run(plan).outcomes
    for key, decision in plan.decisions.items():
        if not decision.status:
            outcomes[key] = outcomes[key]._replace(actual=decision.value, reason=decision.reason)
    return table_of_settings(outcomes, "PLANNED")


def table_of_settings(outcomes: dict[str, Outcome], value_heading: str = "ACTUAL") -> Table | str:
    rows = []
    for key, (setting, status, actual, reason) in without_secrets(outcomes).items():
        if key != "description":
            values = displayed(key, setting.value), "-" if actual is None else displayed(key, actual)
            rows.append((key, *values, status.value, setting.origin, reason))
    header = "SETTING", "REQUESTED", value_heading, "STATUS", "ORIGIN", "REASON"
    return Table(header, rows, notes=2) if rows else "The profile sets nothing."


def table_of_devices(snapshot: Snapshot) -> Table:
    rows = []
    for device in snapshot.devices:
        card = f"{device.number}: {device.card}" if device.card else "-"
        memory = f"{device.memory}MiB" if device.memory else "-"
        rows.append((device.name, device.type, card, memory, device.uuid or ""))
    return Table(("DEVICE", "TYPE", "CARD", "MEMORY", "UUID"), rows, notes=1)


def table_of_steps(steps: list[PlannedStep]) -> Table:
    rows = [(one.deadline, one.key, "needs Python" if one.needs_python else "any program", one.step) for one in steps]
    return Table(("BY", "SETTING", "ROUTE", "STEP"), rows, notes=1)


def table_of_workers(workers: list[WorkerShare]) -> Table:
    rows = []
    format_once = functools.cache(format_list)  # Workers that are not pinned all have the same long lists.
    for worker in workers:
        gpus = "not known yet" if worker.gpus is None else format_once(tuple(worker.gpus)) or "-"
        memory = ", ".join(f"{mib}MiB" if mib else "no limit" for mib in dict.fromkeys(worker.memory or []))
        cpus = format_once(tuple(worker.cpus))
        rows.append((str(worker.local_rank), cpus, str(worker.threads), gpus, memory or "-"))
    return Table(("WORKER", "CPUS", "THREADS", "GPUS", "MEMORY"), rows)
