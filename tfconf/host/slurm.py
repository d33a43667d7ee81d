"""Slurm's compact lists."""

from __future__ import annotations

import itertools
import re

_MOST_NODES = 1_000_000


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
