"""Reads the logs that the step counter writes inside the job, while they grow."""

from __future__ import annotations

import collections
import json
import os
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import observers
from ..observers import step_counter


class Function(NamedTuple):
    """A compiled function, or the ops of a Session.run. The signature tells apart functions of one name."""

    name: str
    signature: str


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
        self.features: set[str] = set()
        self.processes: dict[str, dict[str, Calls]] = {}  # Each process has its calls under their labels in the log.

    def variables(self) -> dict[str, str]:
        """Return the variables that make a job write to this log."""
        return {observers.VARIABLE: "step_counter", step_counter.FOLDER_VARIABLE: self._folder}

    def all_calls(self) -> list[Calls]:
        return [calls for process in self.processes.values() for calls in process.values() if calls.times]

    def update(self) -> None:
        """Read the lines that have been completed since the last update."""
        for process in os.listdir(self._folder):
            self.processes.setdefault(process, {})
            with open(os.path.join(self._folder, process), "rb") as file:
                file.seek(self._bytes_read[process])
                complete, newline, _ = file.read().rpartition(b"\n")
            self._bytes_read[process] += len(complete) + len(newline)
            for line in complete.decode().splitlines():
                self._read_line(process, *line.split(" ", 1))

    def _read_line(self, process: str, word: str, text: str) -> None:
        if word == "uses":
            self.features.add(json.loads(text))
        elif word == "function":
            *function, place = json.loads(text)
            self._calls(process, json.dumps(function)).place = place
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
