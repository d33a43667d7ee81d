"""Paired runs: a noisy machine slows both halves of a pair alike."""

from __future__ import annotations

import os
import resource
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

Figure = TypeVar("Figure")
SCRIPTS = os.path.dirname(sys.executable)
TFCONF = os.path.join(SCRIPTS, "tfconf")
_TURN_SECONDS = 0.02


class Usage(NamedTuple):
    cpu_seconds: float
    seconds: float
    peak_mb: float


class RunInTurns(NamedTuple):
    """One run of a command that was stopped whenever another had its turn."""

    usage: Usage
    output: str
    turns: list[tuple[float, float]]  # Each turn has the times, by time.monotonic, at which it began and ended.

    def seconds_between(self, first: float, last: float) -> float:
        """Return how long the command ran between these two times."""
        return sum(max(0, min(ended, last) - max(began, first)) for began, ended in self.turns)


def environ(**extra: str) -> dict[str, str]:
    steering = ("TF_", "TFCONF_", "__TFCONF_", "OMP_", "XLA_")
    return {name: value for name, value in os.environ.items() if not name.startswith(steering)} | extra


def _start(command: Sequence[str], stdout: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, env=environ(), stdout=stdout, stderr=subprocess.DEVNULL)


def _check(process: subprocess.Popen[bytes], status: int, exit_code: int = 0) -> None:
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != exit_code:
        raise subprocess.CalledProcessError(process.returncode, process.args[:6])


def usage(command: Sequence[str], exit_code: int = 0) -> Usage:
    began, process = time.perf_counter(), _start(command)
    _, status, used = os.wait4(process.pid, 0)
    _check(process, status, exit_code)
    return _usage(used, began)


def _usage(used: resource.struct_rusage, began: float) -> Usage:
    return Usage(used.ru_utime + used.ru_stime, time.perf_counter() - began, used.ru_maxrss / 1024)


def run_in_turns(commands: Sequence[Sequence[str]]) -> list[RunInTurns]:
    """Run the commands once, in turns. They must print little, since their output is read only at their end."""
    began, processes, runs = time.perf_counter(), [_start(command, subprocess.PIPE) for command in commands], {}
    turns: dict[object, list[tuple[float, float]]] = {process: [] for process in processes}
    try:
        while running := [process for process in processes if process not in runs]:
            for process in running:
                for other in running:
                    if other not in runs:
                        os.kill(other.pid, signal.SIGCONT if other is process else signal.SIGSTOP)
                turn_began = time.monotonic()
                time.sleep(_TURN_SECONDS)
                turns[process].append((turn_began, time.monotonic()))
                ended, status, used = os.wait4(process.pid, os.WNOHANG)
                if ended:
                    _check(process, status)
                    runs[process] = RunInTurns(_usage(used, began), process.communicate()[0].decode(), turns[process])
    finally:
        for process in processes:
            process.kill()  # After a failure, none may stay stopped.
    return [runs[process] for process in processes]


def in_turns(commands: Sequence[Sequence[str]], rounds: int) -> list[list[RunInTurns]]:
    """Return each command's runs. They take short turns on the whole machine, so that a slow spell hits them all."""
    return in_both_orders(run_in_turns, commands, rounds)


def in_both_orders(
    measure: Callable[[Sequence[Sequence[str]]], list[Figure]], commands: Sequence[Sequence[str]], rounds: int
) -> list[list[Figure]]:
    """Return each command's figures. `measure` is given all the commands, in the opposite order every other round."""
    orders = [1 if number % 2 else -1 for number in range(rounds)]
    return [list(runs) for runs in zip(*(measure(commands[::order])[::order] for order in orders), strict=True)]


def paired(ours: Callable[[], Figure], theirs: Callable[[], Figure], pairs: int) -> list[tuple[Figure, Figure]]:
    """Each goes first in every other pair."""
    runs = []
    for pair in range(pairs):
        figures = {measure: measure() for measure in ((ours, theirs) if pair % 2 else (theirs, ours))}
        runs.append((figures[ours], figures[theirs]))
    return runs


def compare(label: str, target: str, ours: Callable[[], float], theirs: Callable[[], float], pairs: int) -> None:
    ratio_row(label, target, [one / other for one, other in paired(ours, theirs, pairs)])


def ratio_row(label: str, target: str, ratios: list[float]) -> None:
    row(label, f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}, {len(ratios)} pairs)", target)


def cpu_seconds_row(label: str, target: str, command: Sequence[str], runs: int, exit_code: int = 0) -> None:
    seconds = [usage(command, exit_code).cpu_seconds for _ in range(runs)]
    row(f"{label}: CPU seconds", f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})", target)


def row(label: str, figure: str, target: str) -> None:
    print(f"| {label} | {figure} | {target} |", flush=True)
