"""This module parses Slurm's variables."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping

from .files import link

_MOST_NODES = 1_000_000


def is_interactive(environ: Mapping[str, str]) -> bool:
    """Return whether this task is the shell of `srun --pty`. It runs alone, since the other tasks' shells exit."""
    if not environ.get("SLURM_PTY_PORT") or environ.get("SLURM_PROCID", "0") != "0":
        return False
    # A step that is started from that shell inherits the variable, but its task reads from no terminal.
    stdin = link(f"/proc/{environ.get('SLURM_TASK_PID')}/fd/0")
    return not stdin or stdin.startswith("/dev/pts/")


def task_counts(text: str) -> list[int] | None:
    """Expand task counts, so that "2(x3),1" gives 2, 2, 2, 1. Return None if the text is invalid or too large."""
    counts: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"([0-9]{1,6})(?:\(x([0-9]{1,6})\))?", part)
        if not match:
            return None
        tasks, nodes = int(match[1]), int(match[2] or 1)
        counts += [tasks] * nodes
        if len(counts) > _MOST_NODES:
            return None
    return counts


def host_names(text: str) -> list[str] | None:
    """Expand a host list, so that "a[01-02,7],b" gives a01, a02, a7, b. Return None if it is invalid or too large."""
    span = r"[0-9]{1,6}(?:-[0-9]{1,6})?"
    group = rf"(?:[\w.-]|\[{span}(?:,{span})*\])+"
    if not re.fullmatch(f"{group}(?:,{group})*", text):
        return None
    names = []
    for pattern in re.findall(group, text):
        pieces = re.split(r"[][]", pattern)  # Every second piece was inside brackets.
        choices = [_numbers(piece) if place % 2 else [piece] for place, piece in enumerate(pieces)]
        names += ["".join(parts) for parts in itertools.islice(itertools.product(*choices), _MOST_NODES + 1)]
        if len(names) > _MOST_NODES:
            return None
    return names


def _numbers(spans: str) -> list[str]:
    """Expand ranges such as "01-03,7", keeping leading zeros."""
    bounds = [span.split("-") for span in spans.split(",")]
    return [str(number).zfill(len(ends[0])) for ends in bounds for number in range(int(ends[0]), int(ends[-1]) + 1)]
