"""Prints the progress and the result of `tfconf tune`, and writes the tuned profile.

Text is wrapped to the width of a terminal, and never in a pipe. Markup is off, so a user's text cannot add styles.
"""

from __future__ import annotations

import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn
from rich.table import Table

from ..._errors import TfconfError
from ..._text import counted, printable
from ...host.files import write_atomically
from ...profile import loader
from ...profile.paths import absolute, escaped, files_named, is_profile_path, local_folder, working_folder
from ...profile.reader import ProfileReader
from ...profile.writer import inline
from .candidates import Change, assignments
from .scoring import Run
from .search import FIRST_RUN, UNDECIDED, Candidate, Search

_BAR_WIDTH = 16
_NARROWEST_WITH_BARS = 100
_PIPE_WIDTH = 100_000


def _console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.file.isatty():
        console.width = _PIPE_WIDTH
    return console


def _label(change: Change) -> str:
    return " ".join(assignments(change)) or "(no change)"


def tell(message: str) -> None:
    """Print a message on stderr."""
    _console(stderr=True).print(printable(message))


def ask(question: str) -> bool:
    """Ask a question on the terminal. Any answer but yes means no."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")


def report(search: Search, file: OutputFile | None, notes: list[str], *, was_interrupted: bool) -> None:
    """Print the result of a search, and write it to the file if there is one."""
    best, summary = search.best.change, _summary(search, was_interrupted=was_interrupted)
    notes = [*notes, *(f"{key} is not searched: {reason}" for key, reason in search.scorer.useless_keys.items())]
    _print_ranking(search)
    try:
        if file and was_interrupted and not best and os.path.exists(file.path):
            summary.append(f"Left {file.path} as it was.")
        elif file:
            origin = f"Written by `tfconf tune`, scored by {search.scorer.description}."
            file.write(best, [origin, "It holds for that job, on that machine.", *summary])
            summary.append(f"Wrote {file.path}.")
        elif best:
            summary += ["Add these settings to your profile, or give --output FILE next time:", "", *_as_yaml(best)]
    finally:  # The result is printed even if it cannot be written.
        _console(stderr=False).print("\n".join(map(printable, [*notes, *summary])))


@contextlib.contextmanager
def progress(search: Search) -> Iterator[None]:
    """Print a line for each run of the search. On a terminal, also show how much of the budget is spent."""
    console, began = _console(stderr=True), time.monotonic()
    columns = BarColumn(), TimeElapsedColumn()
    is_hidden = not console.file.isatty()
    # Drawing the bar takes CPU time from the job, so that happens only once a second.
    with Progress(*columns, console=console, transient=True, disable=is_hidden, refresh_per_second=1) as bar:
        task = bar.add_task("", total=search.budget)

        def on_run(phase: str, change: Change, run: Run) -> None:
            spent = time.monotonic() - began
            bar.update(task, completed=spent)
            result = run.failure or f"{run.score:.4g}{' (cut short)' if run.cut_short else ''}"
            console.print(printable(f"{spent:4.0f}s of {search.budget:g}s  {phase:<11}  {_label(change)}: {result}"))
            if phase == FIRST_RUN and not run.failure:
                runs_that_fit = counted(int(max(search.budget - spent, 0) / run.seconds), "more run")
                if run.obstacle:
                    console.print(printable(f"The job went on, though {run.obstacle}."))
                console.print(printable(f"The score is {search.scorer.description}."))
                cost = f"A run takes about {run.seconds:.3g}s, so the budget fits {runs_that_fit}"
                console.print(f"{cost}, for {counted(len(search.candidates), 'candidate')}.")

        search.on_run = on_run
        yield


def _spread(candidate: Candidate) -> str:
    """Return the standard deviation of a candidate's scores, as a percentage of their size."""
    size = statistics.fmean(map(abs, candidate.scores))
    return f"+-{statistics.stdev(candidate.scores) / size:.1%}" if candidate.scores[1:] and size else "-"


def _verdict(candidate: Candidate, search: Search) -> str:
    if candidate is not search.best:
        return candidate.verdict
    return "winner: faster in fresh pairs of runs" if candidate.change else "winner: nothing beat your profile"


def _print_ranking(search: Search) -> None:
    """Print a table of the candidates: the winner, then the others by their ratio, then those that have none."""
    console = _console(stderr=False)
    measured = [one for one in search.candidates if one.gains and not one.failed]
    measured += [search.baseline] if search.baseline.scores else []
    measured.sort(key=lambda one: (one is not search.best, -one.ratio))
    highest_ratio = max((one.ratio for one in measured), default=1)
    bar_character = "#" if console.options.ascii_only else "\N{FULL BLOCK}"
    is_wide = console.width >= _NARROWEST_WITH_BARS

    table = Table(box=None, padding=(0, 2 if is_wide else 1, 0, 0), pad_edge=False)
    for heading in ("#", "CANDIDATE", search.scorer.unit, "SPREAD", "RUNS", "RATIO", "VERDICT"):
        table.add_column(heading, overflow="fold", no_wrap=heading not in ("CANDIDATE", "VERDICT"))
    for place, one in enumerate(measured, 1):
        bar = f"  {bar_character * round(_BAR_WIDTH * one.ratio / highest_ratio)}" if is_wide else ""
        figures = f"{statistics.median(one.scores):.4g}", _spread(one), str(len(one.scores)), f"{one.ratio:.2f}{bar}"
        table.add_row(str(place), _label(one.change), *figures, _verdict(one, search))
    for one in search.candidates:
        if one not in measured:
            table.add_row("-", _label(one.change), "-", "-", str(len(one.scores)), "-", printable(one.verdict))
    if not is_wide:  # A setting is easier to read in one piece, so the verdicts are wrapped first.
        settings = [setting for one in search.candidates for setting in assignments(one.change)]
        table.columns[1].width = min(max(map(len, [_label({}), *settings])), console.width // 2)
    console.print(table)
    console.print()


def _summary(search: Search, *, was_interrupted: bool) -> list[str]:
    """Return sentences that state the result, and what the user must know to use it."""
    best = search.best
    lines = ["The search was interrupted."] if was_interrupted else []
    if best.change:
        lines.append(f"{_label(best.change)} was {best.ratio:.2f} times as good as your profile, in fresh runs.")
    else:
        lines.append("Nothing beat your profile.")
    if not was_interrupted and any(one.verdict == UNDECIDED for one in search.candidates):
        lines.append("The budget ended before every candidate had a verdict. A larger one may find more.")
    if "preload.allocator" in best.change:
        lines.append("An allocator is loaded as a process starts, so this needs `tfconf apply PROFILE -- COMMAND`.")
    if "runtime.precision" in best.change:
        lines.append("Lower precision changes results, so check the model's accuracy.")
    return lines


def _as_yaml(change: Change) -> list[str]:
    """Return the lines of a profile that makes this change."""
    lines = []
    for section in sorted({key.partition(".")[0] for key in change}):
        prefix = f"{section}."
        lines.append(f"{section}:")
        lines += [f"  {key.removeprefix(prefix)}: {inline(change[key])}" for key in change if key.startswith(prefix)]
    return lines


class OutputFile:
    """The file that --output names. The constructor checks that it can be written, and changes nothing."""

    def __init__(self, path: str, profile: str | None, environ: Mapping[str, str]) -> None:
        absolute(path, working_folder())  # This refuses a relative path if the working folder has been deleted.
        self.path, self._real_path = path, os.path.realpath(path)
        files = ProfileReader(environ, [])
        profile = profile or environ.get("TFCONF_PROFILE")
        profile_path = loader.locate(profile, files) if profile else files.find("default", local=False)
        profile = profile or "default"
        files.read(profile_path)
        if os.path.exists(path):
            if any(os.path.samefile(path, one) for one in files.opened):
                raise TfconfError(f"{path} is the profile to tune, or one that it extends; choose another --output")
            if not os.path.isfile(path) or not os.access(path, os.W_OK):
                raise TfconfError(f"cannot write {path}: it is not a writable file; choose another --output")
        with self._reporting_write_errors():
            tempfile.TemporaryFile(dir=os.path.dirname(self._real_path)).close()

        # The new file names the user's profile, unless that name would find another file or none from its folder.
        folder = os.path.dirname(os.path.abspath(path))
        is_found_anywhere = not is_profile_path(profile) and os.path.dirname(profile_path) != local_folder()
        if is_found_anywhere and not files_named(profile, folder):
            self._extends = profile
        else:
            relative = escaped(os.path.relpath(profile_path, folder))
            self._extends = relative if relative.startswith(os.pardir + os.sep) else os.path.join(os.curdir, relative)

    def write(self, change: Change, comments: list[str]) -> None:
        lines = [f"# {printable(comment)}" for comment in comments] + [f"extends: {inline(self._extends)}"]
        lines += _as_yaml(change)
        with self._reporting_write_errors():
            write_atomically(self._real_path, "".join(f"{line}\n" for line in lines).encode())

    @contextlib.contextmanager
    def _reporting_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TfconfError(f"cannot write {self.path}: {error.strerror}; choose another --output") from None
