from __future__ import annotations

from ..._timeline import Phase
from ..context import Context
from ..decision import Decision, Scheduled
from ..outcome import Status
from ..steps import TakeSeat


def count(value: int | str, context: Context) -> Decision:
    if value == 1:
        return Decision(1, "each process takes all")
    if context.awaits_seat:
        step = Scheduled(TakeSeat(), "take a seat, and with it a share of the CPUs and GPUs", Phase.LISTING)
        return Decision(value, "each worker takes a seat when it first lists devices", [step], status=Status.PENDING)
    if seats := context.placement.seats:
        return Decision(seats[-1].among, str(seats[-1]))
    return Decision(1, context.placement.why_no_seat or "")


RULES = (count,)
