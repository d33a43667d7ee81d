"""What `tune` shows. Markup is off, so that a user's text cannot restyle the terminal."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn
from rich.table import Table

from .._text import printable
from ..tune.candidates import Change, assignments
from ..tune.search import Candidate, Run, Search

_BAR_WIDTH = 16
_PIPED_WIDTH = 160


def _console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def _name(change: Change) -> str:
    return " ".join(assignments(change)) or "(no change)"


@contextlib.contextmanager
def progress(budget: float) -> Iterator[Callable[[str, Change, Run], None]]:
    """A line for each run, and on a terminal a bar for the budget."""
    console, began = _console(stderr=True), time.monotonic()
    with Progress(
        BarColumn(), TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=budget)

        def on_run(phase: str, change: Change, run: Run) -> None:
            spent = time.monotonic() - began
            bar.update(task, completed=spent)
            line = f"{spent:4.0f}s of {budget:g}s  {phase:<10}  {_name(change)}: {run.failure or f'{run.score:.4g}'}"
            console.print(printable(line), soft_wrap=True)

        yield on_run


def _spread(candidate: Candidate) -> str:
    """The standard deviation of its scores, as a share of their size."""
    size = statistics.fmean(map(abs, candidate.scores))
    return f"+-{statistics.stdev(candidate.scores) / size:.1%}" if candidate.scores[1:] and size else "-"


def print_ranking(search: Search, unit: str) -> None:
    console = _console(stderr=False)
    measured = [one for one in search.candidates if one.gains and not one.failed]
    measured += [search.baseline] if search.baseline.scores else []
    measured.sort(key=lambda one: (one is not search.best or not one.change, -one.ratio))
    table = Table("#", box=None, pad_edge=False)
    for heading in ("CANDIDATE", unit, "SPREAD", "RUNS", "RATIO", "", "VERDICT"):
        table.add_column(heading, overflow="fold")
    top = max((one.ratio for one in measured), default=1)
    for place, one in enumerate(measured, 1):
        bar = ("#" if console.options.ascii_only else "\N{FULL BLOCK}") * round(_BAR_WIDTH * one.ratio / top)
        figures = f"{statistics.median(one.scores):.4g}", _spread(one), str(len(one.scores)), f"{one.ratio:.2f}"
        table.add_row(str(place), _name(one.change), *figures, bar, one.verdict)
    for one in search.candidates:
        if one.failed or not one.gains:
            table.add_row("-", _name(one.change), "-", "-", str(len(one.scores)), "-", "", printable(one.verdict))
    console.print(table)
    console.print()


def summary(search: Search, interrupted: bool) -> list[str]:
    best = search.best
    lines = ["The search was interrupted."] if interrupted else []
    if not best.change:
        lines.append("Nothing beat your profile.")
    else:
        lines.append(f"{_name(best.change)} was {best.ratio:.2f} times as good as your profile, in fresh runs.")
    if not interrupted and any(one.verdict == "out of time" for one in search.candidates):
        lines.append("The budget ended before every candidate had its verdict; a larger one may find more.")
    if "preload.allocator" in best.change:
        lines.append("The allocator must be there at process start, so this needs `tfconf apply PROFILE -- COMMAND`.")
    if "runtime.precision" in best.change:
        lines.append("Lower precision changes results, so check the model's accuracy.")
    return lines
