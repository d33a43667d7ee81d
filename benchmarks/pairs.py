"""Paired runs: a noisy machine slows both halves of a pair alike."""

from __future__ import annotations

import os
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


def environ(**extra: str) -> dict[str, str]:
    steering = ("TF_", "TFCONF_", "__TFCONF_", "OMP_", "XLA_")
    return {name: value for name, value in os.environ.items() if not name.startswith(steering)} | extra


def _start(command: Sequence[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, env=environ(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _check(process: subprocess.Popen[bytes], status: int, exit_code: int = 0) -> None:
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != exit_code:
        raise subprocess.CalledProcessError(process.returncode, process.args[:6])


def usage(command: Sequence[str], exit_code: int = 0) -> Usage:
    began, process = time.perf_counter(), _start(command)
    _, status, used = os.wait4(process.pid, 0)
    _check(process, status, exit_code)
    return Usage(used.ru_utime + used.ru_stime, time.perf_counter() - began, used.ru_maxrss / 1024)


def _cpu_seconds_in_turns(commands: Sequence[Sequence[str]]) -> list[float]:
    processes, seconds = [_start(command) for command in commands], {}
    try:
        while running := [process for process in processes if process not in seconds]:
            for process in running:
                for other in running:
                    if other not in seconds:
                        os.kill(other.pid, signal.SIGCONT if other is process else signal.SIGSTOP)
                time.sleep(_TURN_SECONDS)
                ended, status, used = os.wait4(process.pid, os.WNOHANG)
                if ended:
                    _check(process, status)
                    seconds[process] = used.ru_utime + used.ru_stime
    finally:
        for process in processes:
            process.kill()  # after a failure, none may stay stopped
    return [seconds[process] for process in processes]


def compare_in_turns(label: str, target: str, ours: Sequence[str], theirs: Sequence[str], pairs: int) -> None:
    """In CPU time. The two take short turns on the whole machine, so that each of its slow spells hits both."""
    ratios = []
    for pair in range(pairs):
        order = 1 if pair % 2 else -1
        one, other = _cpu_seconds_in_turns([ours, theirs][::order])[::order]
        ratios.append(one / other)
    ratio_row(label, target, ratios)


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


def row(label: str, figure: str, target: str) -> None:
    print(f"| {label} | {figure} | {target} |", flush=True)
