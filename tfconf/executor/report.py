"""Each setting as requested and as it is, and the devices."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from .._text import shown, table
from ..host.cpus import as_list
from ..plan.model import Deadline, Decision
from ..plan.planner import Plan
from ..profile.settings import Setting
from . import internals, probes
from .live import Live

if TYPE_CHECKING:
    from .session import Session

Data = dict[str, Any]


class Setback(NamedTuple):
    """A setting that came too late, or that the script has replaced."""

    setting: Setting
    status: str
    actual: object
    reason: str


class Report:
    """What `tfconf.apply()` returns. It looks again each time that it is printed or `to_dict()` is called."""

    def __init__(self, look: Callable[[], Data]) -> None:
        self._look = look

    def to_dict(self) -> Data:
        return copy.deepcopy(self._look())

    def __repr__(self) -> str:
        return as_text(self._look())


def _entry(setting: Setting, actual: object, status: str, reason: str) -> Data:
    return {"value": setting.value, "origin": setting.origin, "actual": actual, "status": status, "reason": reason}


def _waiting(setting: Setting, decision: Decision) -> Data:
    resolved = f"will be {shown(decision.value)}" if decision.value != setting.value else ""
    return _entry(setting, None, "pending", ": ".join(filter(None, (resolved, decision.reason))))


def _from_the_outset(setting: Setting, decision: Decision) -> Data:
    return _entry(
        setting, decision.value if decision.status == "overridden" else None, decision.status, decision.reason
    )


def foresee(plan: Plan) -> Data:
    """The report of a dry run, with the steps."""
    settings = plan.context.settings
    entries = {
        key: (_from_the_outset if plan.decisions[key].status else _waiting)(setting, plan.decisions[key])
        for key, setting in settings.items()
    }
    steps = [
        {
            "key": key,
            "origin": settings[key].origin,
            "step": step.text,
            "reason": plan.decisions[key].reason,
            "deadline": step.deadline.label,
            "needs_python": step.needs_python,
        }
        for key, step in sorted(plan.steps(), key=lambda item: item[1].deadline)
    ]
    return {"settings": entries, "devices": [], "steps": steps}


def observe(session: Session) -> Data:
    assert session.plan
    devices = _devices(session.live)
    entries = {}
    for key, setting in session.plan.context.settings.items():
        decision = session.plan.decisions[key]
        actual = probes.read(decision, session.live)
        lost = [internals.what_is_lost(step.action) for step in decision.steps]
        reason = "; ".join(dict.fromkeys(filter(None, [decision.reason, *lost])))
        if decision.status:
            entries[key] = _from_the_outset(setting, decision)
        elif key in dict(session.pending) or (decision.probe and not probes.is_ready(decision, session.live)):
            entries[key] = _waiting(setting, decision)
        elif actual is probes.UNREAD:
            entries[key] = _entry(setting, decision.value, "set", reason)
        elif actual == decision.value:
            entries[key] = _entry(setting, actual, "observed", reason)
        else:
            entries[key] = _entry(setting, actual, "overridden", f"tfconf set {shown(decision.value)}")
    for key, setback in session.setbacks.items():
        entries[key] = _entry(setback.setting, setback.actual, setback.status, setback.reason)
    return {"settings": entries, "devices": devices}


def _devices(live: Live) -> list[Data]:
    """Empty until the runtime has started, since asking would start it."""
    if not live.has_passed(Deadline.RUNTIME):
        return []
    live.measure_gpus()
    devices = []
    for device in live.tf.config.list_logical_devices():
        local = re.sub(r"^(/job:localhost/.*)?/device:", "", device.name)
        place, mib = (live.real_gpus or {}).get(local, (None, None))
        card = live.cards[place] if live.cards and place is not None else None
        about = {"card": card and card.name, "index": card and card.number, "uuid": card and card.uuid}
        devices.append({"name": device.name, "type": device.device_type, **about, "memory": mib})
    return devices


def _cell(key: str, value: object) -> str:
    if key == "threads.affinity" and isinstance(value, list):
        return as_list(value)
    if key in ("memory.limit", "memory.split"):
        return re.sub(r"(?<![.0-9])([0-9]+)(?![.%0-9])", r"\1MiB", shown(value))
    return re.sub(r"\b((?:GPU|MIG)-[0-9a-f]{8})-[0-9a-f-]{27}", r"\1", shown(value))


def as_text(data: Data) -> str:
    rows = [("SETTING", "REQUESTED", "ACTUAL", "STATUS", "ORIGIN", "REASON")]
    for key, entry in data["settings"].items():
        if key != "description":
            actual = "-" if entry["actual"] is None else _cell(key, entry["actual"])
            rows.append((key, _cell(key, entry["value"]), actual, entry["status"], entry["origin"], entry["reason"]))
    parts = [table(rows) if rows[1:] else "The profile sets nothing."]
    if data["devices"]:
        lines = [("DEVICE", "TYPE", "CARD", "UUID", "MEMORY")]
        for device in data["devices"]:
            card = f"{device['index']}: {device['card']}" if device["card"] else "-"
            memory = f"{device['memory']}MiB" if device["memory"] else "-"
            lines.append((device["name"], device["type"], card, device["uuid"] or "-", memory))
        parts.append(table(lines))
    return "\n\n".join(parts)
