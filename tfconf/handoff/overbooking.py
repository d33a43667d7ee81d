"""Warns when the memory limits that tfconf has worked out for live processes add up to more than a card.

This needs no knowledge of pools, so it also covers pools that grow, run side by side, or are not recognised.
"""

from __future__ import annotations

from collections.abc import Mapping

from .._errors import Problem, TfconfError
from ..host import processes
from ..host.nvml import Card
from ..plan.context import Context
from . import seating

_KEYS = ("memory.limit", "memory.split")


def book(mib_by_card: Mapping[Card, int], context: Context) -> list[Problem]:
    """Show this process's limits to the others, and return a warning if it is the first to pass a card's total."""
    if not context.has_locks:
        return []
    try:
        excesses = [excess for card, mib in mib_by_card.items() if (excess := _book_card(card, mib, context))]
    except TfconfError as error:
        warning = f"tfconf cannot check that the limits of all processes fit on their cards: {error}"
    else:
        if not excesses:
            return []
        fix = f"set {seating.KEY} to the most processes that use TensorFlow at once, or give each a smaller size"
        warning = f"{', and '.join(excesses)}, so some may run out of memory; {fix}"
    key = key_to_book(context)
    if not key or not seating.is_jobs_first_warning(context):
        return []
    return [context.settings[key].problem(key, warning).as_warning()]


def key_to_book(context: Context) -> str | None:
    """Return the key whose limits tfconf works out, from `auto` or a percentage. Plain sizes are the user's own sum."""
    for key in _KEYS:
        value = context.value(key)
        if any(isinstance(size, str) for size in (value if isinstance(value, list) else [value])):
            return key
    return None


def _book_card(card: Card, mib: int, context: Context) -> str | None:
    """Book the limit, and describe the excess if the card is now overbooked."""
    from ..locks import bookings

    others = bookings.book(card.uuid, mib, seating.lease_folder(context))
    booked, total = mib + sum(other.mib for other in others), card.total_mib or card.cuda_total_mib
    if not mib or not total or booked <= total:
        return None
    # A parent that runs one subprocess usually waits for it. If the parent really holds the memory, the subprocess
    # warns that its own limit is more than is free.
    if {other.pid for other in others} <= {ancestor.pid for ancestor in processes.ancestors()}:
        return None
    return f"the limits of {len(others) + 1} processes add up to {booked} of the {total} MiB on card {card.number}"
