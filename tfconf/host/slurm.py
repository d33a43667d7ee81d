"""Reading Slurm's variables."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping

_MOST_NODES = 1_000_000


def is_interactive(environ: Mapping[str, str]) -> bool:
    """Under `srun --pty`, task 0 gets a terminal, and the other tasks' shells end at once."""
    if not environ.get("SLURM_PTY_PORT") or environ.get("SLURM_PROCID", "0") != "0":
        return False
    try:  # a step that is started from that shell inherits the variable, but its task reads no terminal
        return os.readlink(f"/proc/{environ['SLURM_TASK_PID']}/fd/0").startswith("/dev/pts/")
    except (KeyError, OSError):
        return True


def task_counts(text: str) -> list[int] | None:
    """2(x3),1 is 2, 2, 2, 1."""
    parts = [re.fullmatch(r"([0-9]{1,6})(?:\(x([0-9]{1,6})\))?", part) for part in text.split(",")]
    if not all(parts) or sum(int(part[2] or 1) for part in parts if part) > _MOST_NODES:
        return None
    return [int(part[1]) for part in parts if part for _ in range(int(part[2] or 1))]


def host_names(text: str) -> list[str] | None:
    """a[01-02,7],b is a01, a02, a7, b."""
    span = r"[0-9]{1,6}(?:-[0-9]{1,6})?"
    group = rf"(?:[\w.-]|\[{span}(?:,{span})*\])+"
    if not re.fullmatch(f"{group}(?:,{group})*", text):
        return None
    names = []
    for pattern in re.findall(group, text):
        pieces = re.split(r"[][]", pattern)
        choices = [_numbers(piece) if place % 2 else [piece] for place, piece in enumerate(pieces)]
        names += ["".join(parts) for parts in itertools.islice(itertools.product(*choices), _MOST_NODES + 1)]
        if len(names) > _MOST_NODES:
            return None
    return names


def _numbers(spans: str) -> list[str]:
    bounds = [span.split("-") for span in spans.split(",")]
    return [str(number).zfill(len(ends[0])) for ends in bounds for number in range(int(ends[0]), int(ends[-1]) + 1)]
