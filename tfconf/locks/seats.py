"""A seat is a local rank for a sibling worker that no launcher numbers. It ends with its process."""

import os

from .._errors import TfconfError
from ..host import processes
from . import lock_files


def take(group: str, count: int, folder: str | None, owner: str | None = None) -> int:
    """Return this process's seat, from 0 to `count` - 1. It keeps the seat across exec, and no child inherits it.

    Processes that name the same `owner` get the same seat. That is how the workers of an inner pool hold their
    parent's seat in the outer one.

    If every seat is taken, the process shares the one whose latest worker came first. In a reload that is always a
    seat with only old workers, so the new ones end up with one each, in whatever order the old ones leave.
    """
    names = [f"seat {seat} of {group}" for seat in range(count)]
    owners_name = f"the seat of {owner} among {count} of {group}"
    with lock_files.locked_board(group, folder, "seats") as board:
        workers = [lock_files.find_marks(board, name) for name in names]
        for seat, seated in enumerate(workers):
            if any(map(lock_files.is_mine, seated)):
                return seat
        latest = list(map(lock_files.highest_mark, workers))
        held_for_owner = lock_files.find_marks(board, owners_name)
        seat = held_for_owner[0].number if held_for_owner else latest.index(min(latest))
        lock_files.put_mark(board, names[seat], max(latest) + 1)
        if owner:
            lock_files.put_mark(board, owners_name, seat)
        os.set_inheritable(board, True)  # Otherwise exec would close the file, and so give up the seat.
        return seat


def is_first_to_say(group: str, topic: str, folder: str | None) -> bool:
    """Return true to the first process of a group that asks about a topic, and then false while that process lives."""
    name = f"{topic} said for {group}"
    try:
        with lock_files.locked_board(group, folder, "seats") as board:
            if lock_files.find_marks(board, name):
                return False
            lock_files.put_mark(board, name, 0)
            return True
    except TfconfError:
        return True  # Without the folder, the processes cannot agree on who speaks.


def meets_sibling(group: str, folder: str | None) -> bool:
    """Show that this process uses TensorFlow, and return whether a live sibling is known to do so too."""
    name = f"started TensorFlow in {group}"
    # An ancestor is no sibling, since it usually waits for this process and does not compete with it.
    not_siblings = {os.getpid(), *(ancestor.pid for ancestor in processes.ancestors())}
    try:
        with lock_files.locked_board(group, folder, "seats") as board:
            lock_files.put_mark(board, name, os.getpid())
            return any(mark.pid not in not_siblings for mark in lock_files.find_marks(board, name))
    except TfconfError:
        return False
