"""Lays out a report, a dry run's steps and its workers as tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._text import Table
from ..host.cpus import format_list
from ..plan.decision import Outcome, Plan
from ..plan.placement import WorkerShare
from .snapshot import PlannedStep, Snapshot, displayed, of_dry_run, without_secrets


class Report:
    """What `tfconf.apply()` returns. It looks again each time that it is printed or `to_dict()` is called."""

    def __init__(self, look: Callable[[], Snapshot]) -> None:
        self._look = look

    def to_dict(self) -> dict[str, Any]:
        """Return each setting's outcome and the devices, as `tfconf apply --json` prints them."""
        return self._look().as_data()

    def __repr__(self) -> str:
        return of_snapshot(self._look())


def of_snapshot(snapshot: Snapshot) -> str:
    """Return a report as plain text, with one line for each row."""
    return "\n\n".join(filter(None, map(str, [of_outcomes(snapshot), of_devices(snapshot)])))


def of_outcomes(snapshot: Snapshot) -> Table | str:
    return _of_settings(snapshot.outcomes, "ACTUAL")


def of_plan(plan: Plan) -> Table | str:
    """Return a dry run's settings, with the value that each will have in place of the actual one."""
    outcomes = of_dry_run(plan).outcomes
    for key, decision in plan.decisions.items():
        if not decision.status:
            outcomes[key] = outcomes[key]._replace(actual=decision.value, reason=decision.reason)
    return _of_settings(outcomes, "PLANNED")


def _of_settings(outcomes: dict[str, Outcome], value_heading: str) -> Table | str:
    rows = []
    for key, (setting, status, actual, reason) in without_secrets(outcomes).items():
        if key != "description":
            values = displayed(key, setting.value), "-" if actual is None else displayed(key, actual)
            rows.append((key, *values, status.value, setting.origin, reason))
    header = "SETTING", "REQUESTED", value_heading, "STATUS", "ORIGIN", "REASON"
    return Table(header, rows, notes=2) if rows else "The profile sets nothing."


def of_devices(snapshot: Snapshot) -> Table:
    rows = []
    for device in snapshot.devices:
        card = f"{device.number}: {device.card}" if device.card else "-"
        memory = f"{device.memory}MiB" if device.memory else "-"
        rows.append((device.name, device.type, card, memory, device.uuid or ""))
    return Table(("DEVICE", "TYPE", "CARD", "MEMORY", "UUID"), rows, notes=1)


def of_steps(steps: list[PlannedStep]) -> Table:
    rows = [(one.deadline, one.key, "needs Python" if one.needs_python else "any program", one.step) for one in steps]
    return Table(("BY", "SETTING", "ROUTE", "STEP"), rows, notes=1)


def of_workers(workers: list[WorkerShare]) -> Table:
    rows = []
    for worker in workers:
        gpus = "not known yet" if worker.gpus is None else format_list(worker.gpus) or "-"
        memory = ", ".join(dict.fromkeys(f"{mib}MiB" if mib else "no limit" for mib in worker.memory or []))
        rows.append((str(worker.local_rank), format_list(worker.cpus), str(worker.threads), gpus, memory or "-"))
    return Table(("WORKER", "CPUS", "THREADS", "GPUS", "MEMORY"), rows)
