"""Leases on idle GPUs: one flock for each card, which the system releases when the last holder dies.

Other users can write in the folder. So nothing in it is followed, read, written or run.
"""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator

from .._errors import TfconfError
from .._text import counted, printable
from ..host.nvml import Card

# Not TMPDIR, which is often one user's or one job's.
DEFAULT_FOLDER = "/tmp/tfconf-leases"
_POLL_SECONDS = 0.5
_TURN_SECONDS = 3

_held: dict[str, int] = {}


def take(read_cards: Callable[[], list[Card]], count: int, wait: float, folder: str | None) -> list[str]:
    """The UUIDs of `count` idle cards, or an error and none. The locks pass to whatever this process becomes."""
    if sys.platform == "win32":
        raise TfconfError("leases need flock, which Windows lacks; name the GPUs in gpus.visible")
    deadline, told = time.monotonic() + wait, False
    with _opened(folder) as folder_fd:
        while True:
            with _turn(folder_fd):
                taken, busy = _attempt(folder_fd, read_cards(), count)
            if taken:
                return taken
            wanted = f"{counted(count, 'free GPU')} ({'; '.join(busy)})"
            if time.monotonic() >= deadline:
                raise TfconfError(f"did not get {wanted} within {wait:g}s; try later, or raise gpus.wait")
            if not told:
                print(printable(f"tfconf: waiting up to {wait:g}s for {wanted}"), file=sys.stderr, flush=True)
                told = True
            time.sleep(max(0, min(_POLL_SECONDS, deadline - time.monotonic())))


def release() -> None:
    while _held:
        os.close(_held.popitem()[1])


@contextlib.contextmanager
def _opened(chosen: str | None) -> Iterator[int]:
    folder = os.path.normpath(chosen or DEFAULT_FOLDER)
    try:
        is_new = False
        with contextlib.suppress(FileExistsError):
            os.makedirs(folder)
            is_new = True
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        cause = "it is a symbolic link" if os.path.islink(folder) else error.strerror
        fix = "set TFCONF_LEASE_DIR to a folder that all users of this host can write in"
        raise TfconfError(f"cannot use {folder} for leases: {cause}; {fix}") from None
    try:
        if is_new:
            os.fchmod(fd, 0o1777)
        yield fd
    finally:
        os.close(fd)


def _lock(fd: int) -> bool:
    import fcntl

    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def _turn(folder_fd: int) -> Iterator[None]:
    """One job chooses at a time, or two could each get half of what they need. A stuck one is not waited for."""
    import fcntl

    deadline = time.monotonic() + _TURN_SECONDS
    while not _lock(folder_fd) and time.monotonic() < deadline:
        time.sleep(0.02)
    try:
        yield
    finally:
        fcntl.flock(folder_fd, fcntl.LOCK_UN)


def _attempt(folder_fd: int, cards: list[Card], count: int) -> tuple[list[str], list[str]]:
    mine = [card.uuid for card in cards if card.uuid in _held][:count]
    locked: dict[str, int] = {}
    busy = []
    for card in cards:
        if card.uuid in mine or len(mine) + len(locked) == count:
            continue
        outcome = _lock_card(folder_fd, card) if card.idle else _usage(card)
        if isinstance(outcome, int):
            locked[card.uuid] = outcome
        busy.append(f"card {card.number} {'is free' if isinstance(outcome, int) else outcome}")
    if len(mine) + len(locked) < count:
        for fd in locked.values():
            os.close(fd)
        return [], busy
    for fd in locked.values():
        os.set_inheritable(fd, True)
    _held.update(locked)
    return [*mine, *locked], busy


def _usage(card: Card) -> str:
    running = f" and {card.processes} compute process{'es' * (card.processes > 1)}" if card.processes else ""
    return f"has {card.used_mib} of {card.total_mib} MiB in use{running}"


def _lock_card(folder_fd: int, card: Card) -> int | str:
    """The locked file, or why not."""
    name, flags = card.uuid.replace("/", "_"), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    try:
        try:
            fd = os.open(name, flags | os.O_CREAT | os.O_EXCL, 0o444, dir_fd=folder_fd)
            os.fchmod(fd, 0o444)  # whatever the umask: other users must be able to lock it
        except FileExistsError:
            fd = os.open(name, flags, dir_fd=folder_fd)
    except OSError as error:
        return f"has a lease file, {name}, that cannot be opened: {error.strerror}"
    is_plain = stat.S_ISREG(os.fstat(fd).st_mode)
    if is_plain and _lock(fd):
        return fd
    os.close(fd)
    return "is leased by another job" if is_plain else f"has a lease file, {name}, that is not a plain file"
