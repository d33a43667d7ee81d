"""Works out what each of `workers.count` workers would get, without starting any."""

from __future__ import annotations

from typing import NamedTuple

from .context import Context
from .decision import Plan
from .placement import Seat


class WorkerShare(NamedTuple):
    local_rank: int
    cpus: list[int]
    threads: int  # This is the size of the intra-op pool.
    gpus: list[int] | None  # These are card numbers, or None until the cards are leased or listed.
    memory: list[int | None] | None  # Each card has its limit in MiB, or None for no limit.


def seated(context: Context, at_most: int | None = None) -> list[Context]:
    """Return a context for each worker, or none unless the count is a number above 1 and this is not yet a worker."""
    count, placement = context.value("workers.count", 1), context.placement
    if count in (1, "auto") or placement.seats or placement.work_is_elsewhere:
        return []
    seats = (Seat("sibling", "", count, place if context.has_locks else None) for place in range(count)[:at_most])
    return [context.replaced(placement=placement._replace(seats=(seat,), is_assigned=True)) for seat in seats]


def share_of(local_rank: int, context: Context, plan: Plan) -> WorkerShare:
    cards = context.cards
    cpus, intra_op = plan.affinity or context.machine.cpus, plan.decisions.get("threads.intra_op")
    return WorkerShare(
        local_rank,
        cpus,
        intra_op.value if intra_op else len(cpus),
        None if cards is None else [card.number for card in cards],
        None if cards is None else [*plan.gpu_mib] if plan.gpu_mib else [None] * len(cards),
    )
