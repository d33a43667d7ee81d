"""Shows a process's memory limits to the others on its cards, and notices when they add up to too much.

This needs no knowledge of pools, so it also covers pools that grow, run side by side, or are not recognised.
"""

from collections.abc import Mapping

from .._errors import Problem, TfconfError
from ..host import pools, processes
from ..host.nvml import Card
from ..locks import seats
from ..plan import strict
from ..plan.context import Context
from . import seating

_SMALL_SHARE_MIB = 1024


def book(key: str, mib_by_card: Mapping[Card, int], context: Context) -> list[Problem]:
    """Book the limits, and warn the job once if they are too large or too small."""
    try:
        warning = _of_excess(mib_by_card, context) if context.has_locks else None
    except TfconfError as error:
        warning = f"tfconf cannot check that the limits of all processes fit on their cards: {error}"
    else:
        if warning and strict.is_on(context.settings):
            for card in mib_by_card:  # A process that is refused may live on, and must not stop others.
                seats.book(card.uuid, 0, seating.lease_folder(context))
            strict.insist(context.settings, [context.settings[key].problem(key, warning)])
    warning = warning or _of_small_share(mib_by_card, context)
    if not warning or not seating.is_jobs_first_warning(context):
        return []
    return [context.settings[key].problem(key, warning).as_warning()]


def _of_excess(mib_by_card: Mapping[Card, int], context: Context) -> str | None:
    excesses = [excess for card, mib in mib_by_card.items() if (excess := _book_card(card, mib, context))]
    fix = f"set {seating.KEY} to the most processes that use TensorFlow at once, or give each a smaller size"
    return f"{', and '.join(excesses)}, so some may run out of memory; {fix}" if excesses else None


def _of_small_share(mib_by_card: Mapping[Card, int], context: Context) -> str | None:
    card = min(mib_by_card, key=mib_by_card.__getitem__)
    if context.value("memory.limit") != "auto" or mib_by_card[card] >= _SMALL_SHARE_MIB or context.gpu_sharers == 1:
        return None
    return (
        f"{context.gpu_sharers} workers share card {card.number}, so each gets only {mib_by_card[card]} MiB and may "
        f"run out of memory; start fewer, or set {seating.KEY} to the most processes that use the GPU at once"
    )


def key_to_book(context: Context) -> str | None:
    """Return the key whose limits are booked. Plain sizes are the user's own sum, which only a strict job checks."""
    if pools.is_tuners_chief(context.environ) and context.value("memory.growth"):
        return None  # KerasTuner's chief runs no trials, so with growth it takes almost none of its limit.
    for key in ("memory.limit", "memory.split"):
        value = context.value(key)
        is_worked_out = any(isinstance(size, str) for size in (value if isinstance(value, list) else [value]))
        if is_worked_out or (value and strict.is_on(context.settings)):
            return key
    return None


def _book_card(card: Card, mib: int, context: Context) -> str | None:
    """Book the limit, and describe the excess if the card is now overbooked."""
    others = seats.book(card.uuid, mib, seating.lease_folder(context))
    booked, total = mib + sum(other.number for other in others), card.total_mib or card.cuda_total_mib
    if not mib or not total or booked <= total:
        return None
    # A parent that runs one subprocess usually waits for it. If the parent really holds the memory, the subprocess
    # warns that its own limit is more than is free.
    if {other.pid for other in others} <= {ancestor.pid for ancestor in processes.ancestors()}:
        return None
    return f"the limits of {len(others) + 1} processes add up to {booked} of the {total} MiB on card {card.number}"
