"""The queue for cards. A waiter shows its ticket for each card that it could use, and lower tickets go first."""

from __future__ import annotations

import contextlib
import time

from ..host import processes
from . import marks

# A ticket counts for the period in which it is shown and for the next. So a waiter that has stalled drops out of the
# queue, even one in another container, whose state cannot be seen.
_PERIOD_SECONDS = 10


class Place:
    """One job's place in the queue."""

    def __init__(self, folder_fd: int) -> None:
        self._folder_fd = folder_fd
        self._board: int | None = None
        self._ticket = 0
        self._shown: set[str] = set()

    def renew(self, uuids: list[str]) -> set[str]:
        """Joins the queue or stays in it. Returns those of the cards that an earlier job is waiting for."""
        period = int(time.monotonic() // _PERIOD_SECONDS)
        try:
            if self._board is None:
                self._board = marks.board(self._folder_fd)
            waiters = {uuid: marks.find(self._board, _name(uuid, period)) for uuid in uuids}
            self._ticket = self._ticket or 1 + max(map(marks.highest, waiters.values()), default=0)
            self._show({_name(uuid, when) for uuid in uuids for when in (period, period + 1)})
        except OSError:  # the order is lost, but the cards' own locks still keep jobs apart
            return set()
        return {uuid for uuid in uuids if any(map(self._is_ahead, waiters[uuid]))}

    def leave(self) -> None:
        with contextlib.suppress(OSError):
            self._show(set())

    def _is_ahead(self, waiter: marks.Mark) -> bool:
        return waiter.number < self._ticket and not processes.is_stopped(waiter.pid)

    def _show(self, names: set[str]) -> None:
        if self._board is None:
            return
        old, self._shown = self._shown, names
        for name in old - names:
            marks.erase(self._board, name)
        for name in names - old:
            marks.put(self._board, name, self._ticket)


def _name(uuid: str, period: int) -> str:
    return f"waiting for {uuid} in {period}"
