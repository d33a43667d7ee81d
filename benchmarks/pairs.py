"""Paired runs: a noisy machine slows both halves of a pair alike."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

Figure = TypeVar("Figure")
SCRIPTS = os.path.dirname(sys.executable)
TFCONF = os.path.join(SCRIPTS, "tfconf")


class Usage(NamedTuple):
    cpu_seconds: float
    seconds: float
    peak_mb: float


def environ(**extra: str) -> dict[str, str]:
    steering = ("TF_", "TFCONF_", "_TFCONF_", "OMP_", "XLA_")
    return {name: value for name, value in os.environ.items() if not name.startswith(steering)} | extra


def usage(command: Sequence[str], variables: Mapping[str, str] | None = None, exit_code: int = 0) -> Usage:
    began, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen(command, env=environ(**variables or {}), stdout=quiet, stderr=quiet)
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != exit_code:
        raise subprocess.CalledProcessError(process.returncode, command[:6])
    return Usage(used.ru_utime + used.ru_stime, time.perf_counter() - began, used.ru_maxrss / 1024)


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
