"""Reads what the step counter logs, chooses the steps to time, and works out their rate."""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._boot import STEP_FOLDER
from ...host.files import entries

_BLOCKS = 8
_FEWEST_WARM_UP_STEPS = 3  # TensorFlow traces and compiles during the first calls.
FEWEST_STEPS = _FEWEST_WARM_UP_STEPS + _BLOCKS
_WARM_UP_SHARE = 0.25
_BLOCKS_TO_LOSE = 3
_CLOCK_RESOLUTION = 1e-6


class Function(NamedTuple):
    """A compiled function, or the ops of a Session.run. The signature tells apart functions of one name."""

    name: str
    signature: str


class Listing(NamedTuple):
    """A process's TensorFlow has found this many GPUs, under these values of CUDA_VISIBLE_DEVICES and its order."""

    gpus: int
    buses: Sequence[str]  # These are the PCI addresses of CUDA's devices.
    mask: str | None
    order: str | None


@dataclass
class Calls:
    """The calls of one function in one process.

    `times` says when each call returned. `gaps` has the seconds since the previous call of any function.
    """

    function: Function
    place: str = ""
    times: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)


class StepLog:
    """What the processes of one run have logged so far."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._bytes_read: dict[str, int] = collections.defaultdict(int)
        self._latest_time: dict[str, float] = {}
        self.has_ended_run = False  # The log had shown enough, so the run was ended early.
        self.uncaught_error: str | None = None
        self.clean_exits = 0
        self.features: set[str] = set()
        self.listings: list[Listing] = []
        self.processes: dict[str, dict[str, Calls]] = {}  # Each process has its calls under their labels in the log.

    def variables(self) -> dict[str, str]:
        """Return the variables that make a job write to this log."""
        return {STEP_FOLDER: self._folder}

    def all_calls(self) -> list[Calls]:
        return [calls for process in self.processes.values() for calls in process.values() if calls.times]

    def update(self) -> None:
        """Read the lines that have been completed since the last update. A log that has been removed adds none."""
        for process in entries(self._folder):
            self.processes.setdefault(process, {})
            complete = newline = b""
            with contextlib.suppress(FileNotFoundError), open(os.path.join(self._folder, process), "rb") as file:
                file.seek(self._bytes_read[process])
                complete, newline, _ = file.read().rpartition(b"\n")
            self._bytes_read[process] += len(complete) + len(newline)
            for line in complete.decode().splitlines():
                self._read_line(process, *line.split(" ", 1))

    def _read_line(self, process: str, word: str, text: str) -> None:
        if word == "uses":
            self.features.add(json.loads(text))
        elif word == "gpus":
            self.listings.append(Listing(*json.loads(text)))
        elif word == "function":
            *function, place = json.loads(text)
            self._calls(process, json.dumps(function)).place = place
        elif word == "ended":
            self.uncaught_error = json.loads(text) or self.uncaught_error
            self.clean_exits += text == "null"
        elif word != "started":
            calls, now = self._calls(process, text), float(word)
            calls.times.append(now)
            calls.gaps.append(now - self._latest_time.get(process, now))
            self._latest_time[process] = now

    def _calls(self, process: str, label: str) -> Calls:
        by_label = self.processes[process]
        if label not in by_label:
            by_label[label] = Calls(Function(*json.loads(label)))
        return by_label[label]


class Window(NamedTuple):
    """The steps to time: a fixed number of equal blocks, after the warm-up."""

    warm_up_steps: int
    block_steps: int

    @property
    def last_step(self) -> int:
        """The number of the last timed step, counting from 1."""
        return self.warm_up_steps + _BLOCKS * self.block_steps

    def block_rates(self, times: Sequence[float]) -> list[float]:
        """Return the steps per second of each block that is complete, given the time at which each step ended."""
        edges = times[self.warm_up_steps - 1 : self.last_step : self.block_steps]
        return [self.block_steps / max(end - start, _CLOCK_RESOLUTION) for start, end in itertools.pairwise(edges)]


def main_step(all_calls: Sequence[Calls]) -> Calls | None:
    """Return the repeated function that takes most of the job's time. Validation may have more, shorter calls."""
    repeated = [calls for calls in all_calls if len(calls.times) > _FEWEST_WARM_UP_STEPS]
    return max(repeated, key=lambda calls: len(calls.times) * _typical_seconds(calls), default=None)


def slowest_step_seconds(all_calls: Sequence[Calls]) -> float:
    """Return the usual time of the slowest function that the job repeats, or 0 if it repeats none."""
    return max((_typical_seconds(calls) for calls in all_calls if len(calls.times) >= FEWEST_STEPS), default=0)


def has_seen_enough(step: Calls, seconds: float) -> bool:
    """Return whether the first run may end. It goes on past the window, in case these calls only prepare the job."""
    if len(step.times) < FEWEST_STEPS:
        return False
    elapsed = step.times[-1] - step.times[_FEWEST_WARM_UP_STEPS - 1]
    return len(step.times) * _typical_seconds(step) >= 2 * seconds or elapsed >= 4 * seconds


def choose_window(step: Calls, seconds: float) -> Window:
    """Return a window that ends after about `seconds` of steps, and lies within the calls that were seen."""
    # A job that spends most of its time between steps gets fewer of them.
    steps_in_time = sum(time - step.times[_FEWEST_WARM_UP_STEPS - 1] <= 2 * seconds for time in step.times)
    steps = min(seconds / _typical_seconds(step), steps_in_time)
    warm_up_steps = max(_FEWEST_WARM_UP_STEPS, min(round(steps * _WARM_UP_SHARE), len(step.times) - _BLOCKS))
    longest_block = (len(step.times) - warm_up_steps) // _BLOCKS
    return Window(warm_up_steps, max(1, min(round((steps - warm_up_steps) / _BLOCKS), longest_block)))


def _typical_seconds(calls: Calls) -> float:
    return max(statistics.median(calls.gaps), _CLOCK_RESOLUTION)


def typical_rate(block_rates: Sequence[float]) -> tuple[float, float]:
    """Return the mean rate of the middle half of the blocks, and its relative standard error.

    The other half absorbs pauses, such as a checkpoint or the tracing of a validation step. The blocks of a run share
    that run's luck, so the error is only a lower bound on how much two runs differ.
    """
    left_out = len(block_rates) // 4
    middle = sorted(block_rates)[left_out : len(block_rates) - left_out]
    rate = statistics.harmonic_mean(middle)
    return rate, statistics.stdev(middle) / rate / math.sqrt(len(middle))


def is_losing(block_rates: Sequence[float], cutoff: float) -> bool:
    """Return whether several blocks are complete, and even the fastest of them is below the cutoff."""
    return len(block_rates) >= _BLOCKS_TO_LOSE and max(block_rates) < cutoff
