"""Runs several jobs in turns with a second process, and prints their steps per second. It knows nothing of tfconf.

Usage: in_turns.py MEETING SIDE JOB...
"""

from __future__ import annotations

import os
import statistics
import sys

import pipelines
from turns import Turns, meet

import models

# Each pipeline is run whole, this many times. One that only paused would read ahead during the other side's turn.
_PIPELINES = {"decoding": (pipelines.decoding, 1), "slow-reads": (pipelines.slow_reads, 5)}
_TURN_SECONDS = 3  # A step of the MLP can take 0.4 s, and must fit in the pause that ends a turn.


def _folder(*names: str) -> str:
    os.makedirs(path := os.path.join(*names), exist_ok=True)
    return path


def steps_per_second(job: str, meeting: str, side: int) -> float:
    if job in _PIPELINES:
        (run, count), rates = _PIPELINES[job], []
        for turn in range(2 * count):
            if turn % 2 == side:
                rates.append(run())
            meet(_folder(meeting, str(turn)), 2)
        return statistics.median(rates)
    step, turns = models.warmed_up(job), Turns(_folder(meeting, "start"), 2, side, count=2, length=_TURN_SECONDS)
    for _ in turns:
        step()
    meet(_folder(meeting, "end"), 2)  # The next job's warm-up must not fall in the other side's last turn.
    return turns.steps_per_second()


if __name__ == "__main__":
    meeting, side, *jobs = sys.argv[1:]
    for job in jobs:
        print(f"{job}: {steps_per_second(job, os.path.join(meeting, job), int(side)):.3f}", flush=True)
    os._exit(0)  # TensorFlow takes a second to shut down.
