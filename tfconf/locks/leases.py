"""Leases on whole GPUs and on shares of them.

A lease is a lock on one card, which the system releases when its last holder exits. A lock that carries a booking
holds only that much of the card, and admits other such locks.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from .._errors import Problem, TfconfError, print_problem
from .._text import counted
from ..host.nvml import Card
from . import bookings, holders, lock_files
from .bookings import Room
from .holders import CardLock
from .waiting import PlaceInQueue

_POLL_SECONDS = 0.5
LEASED = "is leased by another job"
_PROMISED = "goes first to a job that has waited longer"
UNCHECKED = "has a lease that cannot be checked"

_held: dict[str, CardLock] = {}


class _CardsWanted(NamedTuple):
    cards: int
    job: str
    per_worker: bool
    room: Room | None


def new_job() -> str:
    """Return a new token, by which the processes of one job recognise each other's leases."""
    return os.urandom(8).hex()


def take(
    read_cards: Callable[[], list[Card]],
    count: int,
    wait: float,
    folder: str | None,
    *,
    job: str | None = None,
    per_worker: bool = False,
    room: Room | None = None,
) -> list[str]:
    """Lease `count` idle cards and return their UUIDs, or lease none and raise. Leases survive exec and fork.

    With `per_worker`, inherited leases do not count as this process's own. If too few cards are idle, the process then
    shares those of the job's other workers. With `room`, it leases only that much of the fullest cards that have it.
    """
    request = _CardsWanted(count, job or new_job(), per_worker, room)
    deadline, told = time.monotonic() + wait, False
    with lock_files.opened(folder, "leases") as folder_fd, contextlib.closing(PlaceInQueue(folder_fd)) as place:
        while True:
            cards = read_cards()
            with lock_files.choosing_cards(folder_fd):
                # A job that can never have enough must not hold up those behind it.
                awaited = [card.uuid for card in cards] if len(cards) >= count else []
                # Small jobs that passed the queue could keep a card from ever becoming idle.
                promised = place.renew(awaited, only_look=not wait) if wait or room else set()
                taken, states = _attempt(folder_fd, cards, promised, request)
                if taken:
                    place.close()  # Leave before the turn ends, or the next job would still yield to this one.
                    return taken
            if time.monotonic() >= deadline:
                wanted = _shortage(request, cards, states, folder)
                raise TfconfError(f"did not get {wanted} within {wait:g}s; try later, or raise gpus.wait")
            if not told:
                wanted = _shortage(request, cards, states, folder)
                print_problem(Problem(f"waiting up to {wait:g}s for {wanted}", severity="note"))
                told = True
            time.sleep(max(0, min(_POLL_SECONDS, deadline - time.monotonic())))


def keep(
    uuids: Sequence[str], job: str, folder: str | None, room: Room | None = None, cards: Iterable[Card] = ()
) -> dict[str, str]:
    """Make this process a holder of the cards that its job leased. Return those that are lost, each with the reason.

    With `room`, the job has only shares. One that has lapsed is taken again if it still fits, as judged by `cards`.
    """
    by_uuid = {card.uuid: card for card in cards}

    def take_again(lock: CardLock) -> str | None:
        if room:
            return _take_share(folder_fd, lock, by_uuid[lock.uuid], room, job) if lock.uuid in by_uuid else UNCHECKED
        return None if (lock.join(job) or lock.take()) and lock.share_with(job, 0) else LEASED

    try:
        with lock_files.opened(folder, "leases") as folder_fd, lock_files.choosing_cards(folder_fd):
            return {uuid: why for uuid in uuids if (why := _keep_card(folder_fd, uuid, take_again))}
    except TfconfError as error:
        return dict.fromkeys(uuids, f"{UNCHECKED}: {error}")


def add_share(card: Card, room: Room, job: str, folder: str | None) -> str | None:
    """Lease one more share of the job's card, for this process alone. Return None, or the reason why that failed."""
    with lock_files.opened(folder, "leases") as folder_fd, lock_files.choosing_cards(folder_fd):
        lock = CardLock(folder_fd, card.uuid)
        if why := _take_share(folder_fd, lock, card, room, job):
            lock.close()
        else:
            os.set_inheritable(lock.fd, False)
        return why


def leased_by_others(uuids: Iterable[str], job: str | None, folder: str | None) -> list[str]:
    """Return those of the cards that another job has leased. A card whose file cannot be examined is left out.

    This only looks: it takes no lock, creates nothing and never waits. `job` is this job's token, if it has one.
    """
    found = []
    for uuid in uuids:
        with contextlib.suppress(OSError):
            if lock_files.is_leased(lock_files.file_path(folder, uuid), except_by=job):
                found.append(uuid)
    return found


def release() -> None:
    """Give up every lease that this process holds."""
    while _held:
        _held.popitem()[1].close()


def _shortage(request: _CardsWanted, cards: list[Card], states: dict[str, str], folder: str | None) -> str:
    """Say what a job asks for, and who has each card. This reads every process, so call it outside the job's turn."""
    found = holders.find({card.uuid: card.pids for card in cards if card.uuid in states}, folder)
    facts = []
    for card in cards:
        if state := states.get(card.uuid):
            on_card = found[card.uuid]
            if on_card.holders and on_card.shares:
                state += f", and is shared by {holders.named(on_card.holders)}"
            elif on_card.holders:
                state += f"{',' if state == LEASED else ', and its lease is'} held by {holders.named(on_card.holders)}"
            elif on_card.users:
                state += f", used by {holders.named(on_card.users)}"
            facts.append(f"card {card.number} {state}")
    wanted = counted(request.cards, "free GPU")
    if request.room:
        wanted = f"room on {counted(request.cards, 'GPU')}"
    return f"{wanted} ({'; '.join(facts)})"


def _attempt(
    folder_fd: int, cards: list[Card], promised: set[str], request: _CardsWanted
) -> tuple[list[str], dict[str, str]]:
    """Try once to lease all the cards asked for. Return their UUIDs, or none, and each card's state by its UUID.

    Raise OSError if too few of the cards' files can be opened, since waiting would not cure that.
    """
    mine = [card.uuid for card in cards if _is_mine(card.uuid, request)][: request.cards]
    missing = request.cards - len(mine)
    with contextlib.closing(_Survey(folder_fd, promised, request)) as survey:
        for card in cards:
            if card.uuid not in mine and (request.room or len(survey.free) < missing):
                survey.try_card(card)
        if survey.errors and len(cards) - len(survey.errors) < request.cards:
            raise survey.errors[0]
        chosen = survey.best(missing)
        if len(chosen) < missing:
            return [], survey.states
        arrival = _next_arrival(folder_fd, cards, request.job)
        if not all(survey.settle_on(card, chosen[card.uuid], arrival) for card in cards if card.uuid in chosen):
            return [], survey.states
        for uuid, lock in chosen.items():
            lock.taken_by = os.getpid()
            survey.to_close.remove(lock)
            _hold(uuid, lock)
        return [*mine, *chosen], survey.states


class _Survey:
    """The cards that one attempt has tried, with the locks that it got on them."""

    def __init__(self, folder_fd: int, promised: set[str], request: _CardsWanted) -> None:
        self._folder_fd, self._promised, self._request = folder_fd, promised, request
        self._of_siblings: dict[str, CardLock] = {}
        self._emptiness: dict[str, tuple[bool, int]] = {}  # Shares go to the card with the lowest.
        self.free: dict[str, CardLock] = {}
        self.states: dict[str, str] = {}
        self.errors: list[OSError] = []
        self.to_close: list[CardLock] = []

    def try_card(self, card: Card) -> None:
        """Lock the card if it is free, has room or is a sibling's, and note its state."""
        try:
            self.to_close.append(lock := CardLock(self._folder_fd, card.uuid))
        except OSError as error:
            self.states[card.uuid] = f"cannot be leased: {error.strerror}"
            self.errors.append(error)
            return
        if self._request.room:
            self.states[card.uuid] = self._try_share(card, lock, self._request.room.mib[card.uuid])
            return
        state = _obstacle(card, lock, self._promised, self._request.job)
        if not state:
            self.free[card.uuid], state = lock, "is free"
        elif self._request.per_worker and lock.join(self._request.job) and not lock.shares():
            self._of_siblings[card.uuid], state = lock, "can be shared"
        self.states[card.uuid] = state

    def _try_share(self, card: Card, lock: CardLock, mib: int) -> str:
        # A job that is on the card already may be unable to end until its other workers have started.
        if card.uuid in self._promised and not (self._request.per_worker and lock.last_arrival(self._request.job)):
            return _PROMISED
        if not lock.take_part():
            return LEASED
        left = _left_mib(self._folder_fd, lock, card)
        if lack := _lack_of_room(card, left, mib):
            return lack
        self.free[card.uuid] = lock
        self._emptiness[card.uuid] = card.idle and not lock.shares(), left or 0
        return "has room"

    def settle_on(self, card: Card, lock: CardLock, arrival: int) -> bool:
        """Turn the lock on a chosen card into a lease, and return whether that succeeded."""
        if not (room := self._request.room):
            return lock.share_with(self._request.job, arrival)
        if why := _take_share(self._folder_fd, lock, card, room, self._request.job, arrival):
            self.states[card.uuid] = why
        return not why

    def best(self, count: int) -> dict[str, CardLock]:
        """Return up to `count` of the locked cards, the free ones first."""
        # Share the card whose newest worker is the oldest. In a server's reload, that worker is about to be replaced.
        oldest_first = sorted(self._of_siblings.items(), key=lambda item: item[1].last_arrival(self._request.job))
        fullest_first = sorted(self.free.items(), key=lambda item: self._emptiness.get(item[0], ()))
        return dict([*fullest_first, *oldest_first][:count])

    def close(self) -> None:
        for lock in self.to_close:
            lock.close()


def _is_mine(uuid: str, request: _CardsWanted) -> bool:
    lock = None if request.room else _held.get(uuid)
    return lock is not None and lock.is_open() and (lock.taken_by == os.getpid() or not request.per_worker)


def _obstacle(card: Card, lock: CardLock, promised: set[str], job: str) -> str | None:
    """Lock the card and return None if it is free. Otherwise return why it is not."""
    if not card.idle:
        return _why_busy(card)
    if card.uuid in promised:
        return _PROMISED
    return None if lock.take() and not lock.is_held_by_other_than(job) else LEASED


def _take_share(folder_fd: int, lock: CardLock, card: Card, room: Room, job: str, arrival: int = 0) -> str | None:
    """Lease a share of a card, or join it if it is there. Return None, or the reason why the lock must be closed."""
    if not lock.take_part():
        return LEASED
    is_new = room.line not in [share.line for share in lock.shares()]
    # A job books before it counts. So if two choose at once, after a turn that was stuck, at least one sees the other.
    lock.book(room.line, room.mib[card.uuid])
    if is_new and (lack := _lack_of_room(card, _left_mib(folder_fd, lock, card), room.mib[card.uuid])):
        return lack
    return None if lock.share_with(job, arrival) else LEASED


def _left_mib(folder_fd: int, lock: CardLock, card: Card) -> int | None:
    return bookings.left_mib(card, lock.shares(), bookings.find(lock_files.open_board(folder_fd), card.uuid))


def _lack_of_room(card: Card, left: int | None, mib: int) -> str | None:
    if left is None:
        return _why_busy(card)
    if left >= mib:
        return None
    if card.mode == "exclusive" and not left:
        return "is taken, and its exclusive compute mode admits only one process"
    return f"has {left} MiB left, and the limit with TensorFlow's margin needs {mib}"


def _why_busy(card: Card) -> str:
    if card.used_mib is None:
        return "may be busy: the driver does not tell how much of its memory is in use"
    if card.processes is None:
        return f"has {card.used_mib} of {card.total_mib} MiB in use, and the driver does not tell by whom"
    running = f" and {card.processes} compute process{'es' * (card.processes > 1)}" if card.processes else ""
    return f"has {card.used_mib} of {card.total_mib} MiB in use{running}"


def _next_arrival(folder_fd: int, cards: list[Card], job: str) -> int:
    """Return this process's arrival number. A job's processes count from 1, in the order in which they chose cards."""
    numbers = [0]
    for card in cards:
        with contextlib.suppress(OSError), contextlib.closing(CardLock(folder_fd, card.uuid)) as lock:
            numbers.append(lock.last_arrival(job))
    return max(numbers) + 1


def _keep_card(folder_fd: int, uuid: str, take_again: Callable[[CardLock], str | None]) -> str | None:
    """Adopt, join or retake the lease on one card. Return None, or the reason why that failed."""
    with contextlib.ExitStack() as unless_kept:
        try:
            lock = unless_kept.enter_context(contextlib.closing(CardLock(folder_fd, uuid)))
        except OSError as error:
            return f"{UNCHECKED}: {error.strerror}"
        if not lock.adopt_inherited() and (why := take_again(lock)):
            return why
        unless_kept.pop_all()
    lock.taken_by = _held[uuid].taken_by if uuid in _held else None
    _hold(uuid, lock)
    return None


def _hold(uuid: str, lock: CardLock) -> None:
    old, _held[uuid] = _held.get(uuid), lock
    if old and old.fd != lock.fd:  # Equal numbers mean that the program has already closed the old descriptor.
        old.close()
