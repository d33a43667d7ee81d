"""Shows a process's memory limits to the others on its cards, and notices when they add up to too much.

This needs no knowledge of pools, so it also covers pools that grow, run side by side, or are not recognised. Where a
job has only a share of a card, a process that does not fit is refused.
"""

from collections.abc import Mapping

from .._errors import Problem, TfconfError
from ..host import nvml, pools, processes
from ..host.nvml import Card
from ..locks import bookings, leases
from ..locks.bookings import Room
from ..plan import strict
from ..plan.context import Context
from ..plan.decision import Plan
from ..plan.keys.leasing import margin_mib
from ..profile.setting import memory_key, shares_cards
from . import seating
from .inheritance import Inheritance

_SMALL_SHARE_MIB = 1024


def book(key: str, mib_by_card: Mapping[Card, int], context: Context) -> list[Problem]:
    """Book the limits, and warn the job once if they are too large or too small."""
    try:
        warning = _of_excess(mib_by_card, context) if context.has_locks else None
    except TfconfError as error:
        if any(seat.place is None for seat in context.placement.seats):  # Looking for a seat has warned already.
            return []
        warning = f"tfconf cannot check that the limits of all processes fit on their cards: {error}"
    else:
        if warning and strict.is_on(context.settings):
            for card in mib_by_card:  # A process that is refused may live on, and must not stop others.
                bookings.book(card.uuid, 0, seating.lease_folder(context))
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
    key = memory_key(context.settings)
    value = context.value(key)
    is_worked_out = any(isinstance(size, str) for size in (value if isinstance(value, list) else [value]))
    return key if is_worked_out or (value and strict.is_on(context.settings)) else None


def _book_card(card: Card, mib: int, context: Context) -> str | None:
    """Book the limit, and describe the excess if the card is now overbooked."""
    _, others = bookings.book(card.uuid, mib, seating.lease_folder(context))
    booked, total = mib + sum(other.mib for other in others), card.total_mib or card.cuda_total_mib
    if not mib or not total or booked <= total:
        return None
    # A parent that runs one subprocess usually waits for it. If the parent really holds the memory, the subprocess
    # warns that its own limit is more than is free.
    if {other.pid for other in others} <= {ancestor.pid for ancestor in processes.ancestors()}:
        return None
    return f"the limits of {len(others) + 1} processes add up to {booked} of the {total} MiB on card {card.number}"


def refuse_without_limit(card: Card, context: Context, plan: Plan) -> None:
    """Stop a process that is about to use a shared card with no enforced limit, since its neighbours rely on one."""
    cause = f"this job has leased only a share of card {card.number}"
    if not shares_cards(context.settings):
        raise TfconfError(f"{cause}; keep gpus.visible, gpus.exclusive and memory.limit as the job started with them")
    limit = plan.decisions["memory.limit"]
    if limit.status:
        problem = context.settings["memory.limit"].problem("memory.limit", f"{cause}, but {limit.reason}")
        raise TfconfError(problem)


def take_room(card: Card, limit_mib: int, room: Room, context: Context, start: Inheritance) -> None:
    """Give this process the job's share of a card. If that is taken or too small, lease another one, or raise."""
    folder, needed = seating.lease_folder(context), limit_mib + margin_mib(card)
    jobs_line = room.line if needed <= room.mib[card.uuid] else None
    line, _ = bookings.book(card.uuid, limit_mib, folder, jobs_line)
    if line == jobs_line:
        return
    by_uuid = {one.uuid: one for one in nvml.read(context.machine.platform, start.modules).cards or []}
    as_it_is_now = by_uuid.get(card.uuid, card._replace(used_mib=None))
    if why := leases.add_share(as_it_is_now, Room(line, {card.uuid: needed}), context.placement.job or "", folder):
        bookings.book(card.uuid, 0, folder)
        cause = "is too small for this limit" if jobs_line is None else "is in use by another of its processes"
        fix = "lower the limit, or set gpus.lease to worker, so that each process waits for room on any card"
        message = f"the job's share of card {card.number} {cause}, and the card {why}; {fix}"
        raise TfconfError(context.settings["memory.limit"].problem("memory.limit", message))
