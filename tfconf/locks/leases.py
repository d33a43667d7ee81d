"""Leases on idle GPUs: one lock for each card, which the system releases when the last holder dies."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from .._errors import Problem, TfconfError, print_problem
from .._records import NamedTuple
from .._text import counted, printable
from . import files, waiting
from .card_lock import CardLock

if TYPE_CHECKING:
    from ..host.nvml import Card

_POLL_SECONDS = 0.5
_TURN_SECONDS = 3
_LEASED = "is leased by another job"

_held: dict[str, CardLock] = {}


class _Request(NamedTuple):
    cards: int
    job: str
    per_worker: bool


def new_job() -> str:
    """A token by which the processes of one job know each other's leases."""
    return os.urandom(8).hex()


def _note(text: str) -> None:
    print_problem(Problem(text, severity="note"))


def take(
    read_cards: Callable[[], list[Card]],
    count: int,
    wait: float,
    folder: str | None,
    *,
    job: str | None = None,
    per_worker: bool = False,
    say: Callable[[str], None] = _note,
) -> list[str]:
    """The UUIDs of `count` idle cards, or an error and none. The locks pass to whatever this process becomes or starts.

    With `per_worker`, cards that this process was handed are not its own, and where too few are idle it shares those
    of the job's other workers.
    """
    if sys.platform == "win32":
        raise TfconfError("leases need flock, which Windows lacks; name the GPUs in gpus.visible")
    request = _Request(count, job or new_job(), per_worker)
    deadline, told = time.monotonic() + wait, False
    with files.opened(folder, "leases") as folder_fd, contextlib.ExitStack() as at_end:
        place = waiting.Place(folder_fd)
        at_end.callback(place.leave)
        while True:
            cards = read_cards()
            with _turn(folder_fd):
                # A job that can never have enough must not hold up those behind it.
                promised = place.renew([card.uuid for card in cards] if len(cards) >= count else []) if wait else set()
                taken, states = _attempt(folder_fd, cards, promised, request)
                if taken:
                    place.leave()  # within the turn, or the next job would stand back for one that is served
                    return taken
            wanted = f"{counted(count, 'free GPU')} ({'; '.join(states)})"
            if time.monotonic() >= deadline:
                raise TfconfError(f"did not get {wanted} within {wait:g}s; try later, or raise gpus.wait")
            if not told:
                with contextlib.suppress(OSError, ValueError):  # stderr may be full or closed
                    say(printable(f"waiting up to {wait:g}s for {wanted}"))
                told = True
            time.sleep(max(0, min(_POLL_SECONDS, deadline - time.monotonic())))


def keep(uuids: Sequence[str], job: str | None, folder: str | None) -> dict[str, str]:
    """Makes this process a holder of cards that its job leased. Returns those it cannot have, each with the reason.

    `job` is None for a lease of release 1.0.0. That cannot be joined, so it counts as kept while an ancestor holds it.
    """
    try:
        with files.opened(folder, "leases") as folder_fd, _turn(folder_fd):
            return {uuid: why for uuid in uuids if (why := _keep_card(folder_fd, uuid, job))}
    except TfconfError as error:
        return dict.fromkeys(uuids, f"has a lease that cannot be checked: {error}")


def release() -> None:
    while _held:
        _held.popitem()[1].close()


@contextlib.contextmanager
def _turn(folder_fd: int) -> Iterator[None]:
    """One job chooses at a time, or two could each get half of what they need. A stuck one is not waited for."""
    deadline = time.monotonic() + _TURN_SECONDS
    while not files.flock(folder_fd) and time.monotonic() < deadline:
        time.sleep(0.02)
    try:
        yield
    finally:
        files.unlock(folder_fd)


def _attempt(folder_fd: int, cards: list[Card], promised: set[str], request: _Request) -> tuple[list[str], list[str]]:
    """All the cards asked for, or none and the state of each."""
    mine = [card.uuid for card in cards if _is_mine(card.uuid, request)][: request.cards]
    missing = request.cards - len(mine)
    free: dict[str, CardLock] = {}
    of_siblings: dict[str, CardLock] = {}
    states, opened = [], []
    try:
        for card in cards:
            if card.uuid in mine or len(free) == missing:
                continue
            try:
                opened.append(lock := CardLock(folder_fd, card.uuid))
            except OSError as error:
                states.append(f"card {card.number} cannot be leased: {error.strerror}")
                continue
            state = _obstacle(card, lock, promised)
            if not state:
                free[card.uuid] = lock
            elif request.per_worker and lock.join(request.job):
                of_siblings[card.uuid], state = lock, "can be shared"
            states.append(f"card {card.number} {state or 'is free'}")

        # As with seats, the card to share is the one whose latest worker came first: that is the one being replaced.
        latest = {uuid: lock.latest(request.job) for uuid, lock in of_siblings.items()}
        chosen = dict([*free.items(), *sorted(of_siblings.items(), key=lambda item: latest[item[0]])][:missing])
        if len(chosen) < missing:
            return [], states
        number = _next_number(folder_fd, cards, request.job)
        if not all(lock.open_to(request.job, number) for lock in chosen.values()):
            return [], states
        for uuid, lock in chosen.items():
            lock.taken_by = os.getpid()
            opened.remove(lock)
            _hold(uuid, lock)
        return [*mine, *chosen], states
    finally:
        for lock in opened:
            lock.close()


def _is_mine(uuid: str, request: _Request) -> bool:
    lock = _held.get(uuid)
    return lock is not None and lock.is_open() and (lock.taken_by == os.getpid() or not request.per_worker)


def _obstacle(card: Card, lock: CardLock, promised: set[str]) -> str | None:
    """Why the card is not free. If it is, it is now locked."""
    if not card.idle:
        return _why_busy(card)
    if card.uuid in promised:
        return "goes first to a job that has waited longer"
    return None if lock.take() else _LEASED


def _why_busy(card: Card) -> str:
    if card.used_mib is None:
        return "may be busy: the driver does not tell how much of its memory is in use"
    if card.processes is None:
        return f"has {card.used_mib} of {card.total_mib} MiB in use, and the driver does not tell by whom"
    running = f" and {card.processes} compute process{'es' * (card.processes > 1)}" if card.processes else ""
    return f"has {card.used_mib} of {card.total_mib} MiB in use{running}"


def _next_number(folder_fd: int, cards: list[Card], job: str) -> int:
    """The job's processes are numbered from 1, in the order in which they chose cards."""
    numbers = [0]
    for card in cards:
        with contextlib.suppress(OSError), contextlib.closing(CardLock(folder_fd, card.uuid)) as lock:
            numbers.append(lock.latest(job))
    return max(numbers) + 1


def _keep_card(folder_fd: int, uuid: str, job: str | None) -> str | None:
    """Why the card cannot be had."""
    with contextlib.ExitStack() as unless_kept:
        try:
            lock = unless_kept.enter_context(contextlib.closing(CardLock(folder_fd, uuid)))
        except OSError as error:
            return f"has a lease that cannot be checked: {error.strerror}"
        if not lock.adopt_inherited():
            had = (job and lock.join(job)) or lock.take()
            if not (had and lock.open_to(job or new_job(), 0)):
                return None if not job and lock.is_held_by_ancestor() else _LEASED
        unless_kept.pop_all()
    lock.taken_by = _held[uuid].taken_by if uuid in _held else None
    _hold(uuid, lock)
    return None


def _hold(uuid: str, lock: CardLock) -> None:
    old, _held[uuid] = _held.get(uuid), lock
    if old and old.fd != lock.fd:  # the same number means that the program had closed the old one
        old.close()
