"""A snapshot as text."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from .._text import shown, table
from ..host.cpus import as_list
from .snapshot import PlannedStep, Snapshot


class Report:
    """What `tfconf.apply()` returns. It looks again each time that it is printed or `to_dict()` is called."""

    def __init__(self, look: Callable[[], Snapshot]) -> None:
        self._look = look

    def to_dict(self) -> dict[str, Any]:
        return self._look().as_data()

    def __repr__(self) -> str:
        return of_snapshot(self._look())


def _cell(key: str, value: object) -> str:
    if key == "threads.affinity" and isinstance(value, list):
        return as_list(value)
    if key in ("memory.limit", "memory.split"):
        return re.sub(r"(?<![.0-9])([0-9]+)(?![.%0-9])", r"\1MiB", shown(value))
    return re.sub(r"\b((?:GPU|MIG)-[0-9a-f]{8})-[0-9a-f-]{27}", r"\1", shown(value))


def of_snapshot(snapshot: Snapshot) -> str:
    rows = [("SETTING", "REQUESTED", "ACTUAL", "STATUS", "ORIGIN", "REASON")]
    for key, (setting, status, actual, reason) in snapshot.outcomes.items():
        if key != "description":
            values = _cell(key, setting.value), "-" if actual is None else _cell(key, actual)
            rows.append((key, *values, status.value, setting.origin, reason))
    parts = [table(rows) if rows[1:] else "The profile sets nothing."]
    if snapshot.devices:
        lines = [("DEVICE", "TYPE", "CARD", "UUID", "MEMORY")]
        for device in snapshot.devices:
            card = f"{device.number}: {device.card}" if device.card else "-"
            memory = f"{device.memory}MiB" if device.memory else "-"
            lines.append((device.name, device.type, card, device.uuid or "-", memory))
        parts.append(table(lines))
    return "\n\n".join(parts)


def of_steps(steps: list[PlannedStep]) -> str:
    rows = [(one.deadline, one.key, "needs Python" if one.needs_python else "any program", one.step) for one in steps]
    return table([("BY", "SETTING", "ROUTE", "STEP"), *rows]) if rows else ""
