"""Two jobs run at once, as sides 0 and 1. Each works in its own turns of the clock, and rests in the other's."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator

_WORKING_PART = 0.85  # the last step must end within the turn


def meet(folder: str, workers: int) -> None:
    """Wait until every worker has reached this point, so that all are timed over the same seconds."""
    os.mkdir(os.path.join(folder, str(os.getpid())))
    while len(os.listdir(folder)) < workers:
        time.sleep(0.005)


class Turns:
    """Yields once for each step that this side may take, from when all the processes have met."""

    def __init__(self, meeting: str, processes: int, side: int, count: int = 12, length: float = 0.5) -> None:
        self._meeting, self._processes, self._side = meeting, processes, side
        self._count, self._length = count, length
        self._steps, self._seconds = 0, 0.0

    def __iter__(self) -> Iterator[bool]:
        meet(self._meeting, self._processes)
        first = 2 * math.ceil(time.monotonic() / self._length / 2) + self._side
        for turn in range(first, first + 2 * self._count, 2):
            time.sleep(max(0, turn * self._length - time.monotonic()))
            began = time.monotonic()
            while time.monotonic() < (turn + _WORKING_PART) * self._length:
                yield True
                self._steps += 1
            self._seconds += time.monotonic() - began

    def steps_per_second(self) -> float:
        return self._steps / self._seconds
