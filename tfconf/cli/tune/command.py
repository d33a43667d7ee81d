"""`tfconf tune` searches for the fastest settings for a command, and prints or writes them."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import signal
import statistics
import sys
import time
from collections.abc import Iterator, Mapping

import yaml
from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn

from ..._errors import TfconfError, say
from ..._text import Table, counted, fitted, printable, quoted, terminal_width
from ...executor import command
from ...executor.settle import settle
from ...host.files import head
from ...plan.context import Context
from ...plan.keys.xla import BY_KERAS, XLA
from ...profile import loader, scalars
from ...profile.paths import escaped, files_named, is_profile_path, local_folders
from ...profile.reader import ProfileReader, parts_of
from ...profile.setting import Setting
from ...profile.writer import as_document, inline
from .. import output, profiles
from ..output_file import OutputFile
from . import candidates, runner, scoring, scratch
from .candidates import Change, assignments
from .isolation import Isolation
from .runner import Job, NoLayer
from .scoring import Run
from .search import FIRST_RUN, GAIN_TO_RULE_OUT, UNDECIDED, BudgetTooSmall, Candidate, Search

_HARM = "The job will be started many times, and each run can overwrite its real checkpoints and logs."

_RATIO_LEGEND = (
    "RATIO compares a candidate's runs with the runs of your profile that were nearest in time. "
    "The score is the median of all its runs, so the two can disagree where the machine's speed drifts."
)

_BAR_WIDTH = 16
_NARROWEST_WITH_BARS = 100


def run_tune(arguments: argparse.Namespace) -> int:
    budget = _parse_budget(arguments.budget)
    pattern = _parse_pattern(arguments.minimize if arguments.maximize is None else arguments.maximize)

    def context_with(change: Change) -> Context:
        settings, _ = profiles.load(arguments.profile, candidates.assignments(change))
        return command.inheritance().context(settings, arguments.command)

    context = context_with({})
    changes, notes = candidates.choose(
        context, lambda change: settle(context_with(change)).plan, allow_numerics="numerics" in arguments.allow
    )
    environ = command.inheritance().users_environ
    file = None if arguments.output is None else TunedProfile(arguments.output, arguments.profile, environ)
    _treat_signals_as_ctrl_c()

    with contextlib.ExitStack() as at_end:
        job = Job(arguments.profile, arguments.command, _isolation(context, arguments.allow, at_end))
        try:
            _search_and_report(Search(changes, _scorer(job, arguments, pattern, budget), budget), file, notes)
        except BudgetTooSmall as refusal:
            if pattern or job.isolation or arguments.stop_early:
                raise
            _require_consent_to_stop_early(refusal)
            _search_and_report(Search(changes, scoring.CountedSteps(job, budget), budget), file, notes)
    return 0


def _scorer(job: Job, arguments: argparse.Namespace, pattern: re.Pattern[str] | None, budget: float) -> scoring.Scorer:
    """Choose how runs are scored. One that changes the real files is not ended early unless the user says so."""
    if pattern:
        return scoring.WholeRuns(job, pattern, higher_is_better=arguments.maximize is not None)
    if arguments.stop_early or job.isolation:
        return scoring.CountedSteps(job, budget, only_if_long=not arguments.stop_early)
    return scoring.WholeRuns(job)


def _isolation(context: Context, allowed: list[str], at_end: contextlib.ExitStack) -> Isolation | None:
    """Return what keeps each run from changing anything, or None if the user lets runs change the real files."""
    if sys.platform == "linux":
        scratch.remove_leftovers()
    if "writes" in allowed:
        return None
    try:
        isolation = runner.working_isolation(context, "network" not in allowed, at_end)
    except NoLayer as refusal:
        cause = f"tune cannot throw away what a run writes, since {refusal}"
        if _is_confirmed(f"{cause}. {_HARM}", "Let it write?"):
            return None
        raise TfconfError(f"{cause}; send the job's output to a scratch folder, and give --allow writes") from None
    for shortcoming in isolation.shortcomings():
        _tell(shortcoming)
    return isolation


def _treat_signals_as_ctrl_c() -> None:
    """Make each signal that ends a program raise KeyboardInterrupt. The job has its own session, and gets none."""
    for number in filter(None, (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", None))):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, SIGHUP stays ignored.
            signal.signal(number, signal.default_int_handler)


def _is_confirmed(explanation: str, question: str) -> bool:
    """Return whether there is a terminal, and the user answers yes on it."""
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        return False
    _tell(explanation)
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")


def _tell(message: str) -> None:
    say(fitted(printable(message), sys.stderr))


def _require_consent_to_stop_early(refusal: BudgetTooSmall) -> None:
    offer = "tfconf can instead time some of its steps in each run, with the whole budget, as --stop-early does."
    if not _is_confirmed(f"The job is too long to be timed whole. {offer} {_HARM}", "End each run early?"):
        raise TfconfError(f"{refusal}. Or give --stop-early, to time some steps of each run and then end it")


def _search_and_report(search: Search, file: TunedProfile | None, notes: list[str]) -> None:
    """Run the search. If it is interrupted, or fails after it found a gain, still report the best so far."""
    interruption: BaseException | None = None
    with _progress(search):
        try:
            search.run()
        except (KeyboardInterrupt, TfconfError) as error:
            if isinstance(error, TfconfError) and not search.best.change:
                raise
            interruption = error
    _report(search, file, notes, was_interrupted=interruption is not None)
    if interruption:
        raise interruption


def _parse_budget(text: str) -> float:
    with contextlib.suppress(scalars.Mismatch, scalars.Refused):
        if seconds := scalars.duration(text.strip()):
            return seconds
    raise TfconfError(f"--budget takes a duration above zero, such as 90s, 10m or 1h, not {quoted(text)}")


def _parse_pattern(text: str | None) -> re.Pattern[str] | None:
    if text is None:
        return None
    try:
        pattern = re.compile(text, re.MULTILINE)
    except re.error as error:
        raise TfconfError(f"{quoted(text)} is not a regular expression: {error}; correct it") from None
    if not pattern.groups:
        raise TfconfError(f"{quoted(text)} has no group; put the number in parentheses, as in 'rate: ([0-9.]+)'")
    return pattern


def _label(change: Change) -> str:
    return " ".join(assignments(change)) or "(no change)"


def _report(search: Search, file: TunedProfile | None, notes: list[str], *, was_interrupted: bool) -> None:
    """Print the result of a search, and write it to the file if there is one."""
    best, summary = search.best.change, _summary(search, was_interrupted=was_interrupted)
    proposed = {key for change in search.changes for key in change}
    useless = {key: why for key, why in search.scorer.useless_keys.items() if why and key in proposed}
    notes = [*notes, *(f"{key} is not searched: {why}" for key, why in useless.items())]
    output.show(_ranking(search), _RATIO_LEGEND if any(one.gains for one in search.candidates) else "")
    try:
        if file and not best and file.holds_a_winner():
            summary.append(f"Left {file.path} as it was.")
        elif file:
            origin = f"Written by `tfconf tune`, scored by {search.scorer.description}."
            file.write(best, [origin, "It holds for that job, on that machine.", *summary])
            summary.append(f"Wrote {file.path}.")
        elif best:
            summary += ["Add these settings to your profile, or give --output FILE next time:", "", *_as_yaml(best)]
    finally:  # The result is printed even if it cannot be written.
        for line in ["", *notes, *summary]:
            print(fitted(printable(line), sys.stdout))


@contextlib.contextmanager
def _progress(search: Search) -> Iterator[None]:
    """Print a line for each run of the search. On a terminal, also show how much of the budget is spent."""
    console, began = Console(stderr=True), time.monotonic()
    columns, is_hidden = (BarColumn(), TimeElapsedColumn()), not terminal_width(sys.stderr)
    # Drawing the bar takes CPU time from the job, so that happens only once a second.
    with Progress(*columns, console=console, transient=True, disable=is_hidden, refresh_per_second=1) as bar:
        task = bar.add_task("", total=search.budget)

        def on_run(phase: str, change: Change, run: Run) -> None:
            spent = time.monotonic() - began
            bar.update(task, completed=spent)
            result = run.failure or f"{run.score:.4g}{' (cut short)' if run.cut_short else ''}"
            _tell(f"{spent:4.0f}s of {search.budget:g}s  {phase:<11}  {_label(change)}: {result}")
            if phase == FIRST_RUN and not run.failure:
                runs_that_fit = counted(int(max(search.budget - spent, 0) / run.seconds), "more run")
                if run.obstacle:
                    _tell(f"The job went on, though {run.obstacle}.")
                _tell(f"The score is {search.scorer.description}.")
                cost = f"A run takes about {run.seconds:.3g}s, so the budget fits {runs_that_fit}"
                _tell(f"{cost}, for {counted(len(search.candidates), 'candidate')}.")

        search.on_run = on_run
        yield


def _spread(candidate: Candidate) -> str:
    """Return the standard deviation of a candidate's scores, as a percentage of their size."""
    size = statistics.fmean(map(abs, candidate.scores))
    return f"+-{statistics.stdev(candidate.scores) / size:.1%}" if candidate.scores[1:] and size else "-"


def _ranking(search: Search) -> Table:
    """Return a table of the candidates: the winner, then the others by their ratio, then those that have none."""
    measured = [one for one in search.candidates if one.gains and not one.failed]
    measured += [search.baseline] if search.baseline.scores else []
    measured.sort(key=lambda one: (one is not search.best, -one.ratio))
    highest_ratio = max((one.ratio for one in measured), default=1)
    bar_character = "\N{FULL BLOCK}" if sys.stdout.encoding.lower().startswith("utf") else "#"
    is_wide = (terminal_width(sys.stdout) or _NARROWEST_WITH_BARS) >= _NARROWEST_WITH_BARS
    verdicts = dict.fromkeys(search.lost_in_noise(), "too noisy to tell")
    if search.best.change:
        verdicts[search.best] = "winner: faster in fresh pairs of runs"
    elif not verdicts:
        verdicts[search.best] = "winner: nothing beat your profile"

    rows = []
    for place, one in enumerate(measured, 1):
        bar = f"  {bar_character * round(_BAR_WIDTH * one.ratio / highest_ratio)}" if is_wide else ""
        figures = f"{statistics.median(one.scores):.4g}", _spread(one), str(len(one.scores)), f"{one.ratio:.2f}{bar}"
        rows.append((str(place), _label(one.change), *figures, verdicts.get(one, one.verdict)))
    unmeasured = [one for one in search.candidates if one not in measured]
    rows += [("-", _label(one.change), "-", "-", str(len(one.scores)), "-", one.verdict) for one in unmeasured]
    return Table(("#", "CANDIDATE", search.scorer.unit, "SPREAD", "RUNS", "RATIO", "VERDICT"), rows)


def _summary(search: Search, *, was_interrupted: bool) -> list[str]:
    """Return sentences that state the result, and what the user must know to use it."""
    best = search.best
    lines = ["The search was interrupted."] if was_interrupted else []
    if best.change:
        lines.append(f"{_label(best.change)} was {best.ratio:.2f} times as good as your profile, in fresh runs.")
    elif search.lost_in_noise():
        noise = f"Runs with the same settings varied by {search.noise.deviation:.0%}"
        lines.append("The machine was too noisy to tell whether anything beats your profile.")
        lines.append(f"{noise}, which can hide a gain of {GAIN_TO_RULE_OUT:.0%} or more.")
        lines.append("Try again when it is quiet, or with a larger --budget.")
    else:
        lines.append("Nothing beat your profile.")
    is_unfinished = any(one.verdict == UNDECIDED for one in search.candidates)
    if is_unfinished and not was_interrupted and not search.lost_in_noise():
        lines.append("The budget ended before every candidate had a verdict. A larger one may find more.")
    if "preload.allocator" in best.change:
        lines.append("An allocator is loaded as a process starts, so this needs `tfconf apply PROFILE -- COMMAND`.")
    if "runtime.precision" in best.change:
        lines.append("Lower precision changes results, so check the model's accuracy.")
    if best.change.get(XLA):
        lines.append("XLA can change results. For one, an index that is out of range gives a number, not an error.")
    if best.change.get(XLA) == BY_KERAS:
        lines.append("A model with an op that XLA lacks now fails, so try any part of the job that was not run.")
    return lines


def _as_yaml(change: Change) -> list[str]:
    """Return the lines of a profile that makes this change."""
    document = as_document({key: Setting(value, "") for key, value in change.items()})
    return yaml.safe_dump(document).splitlines() if change else []


def _as_parent(profile: str, path: str, folder: str) -> str:
    """Return how a file in `folder` extends a profile: by its name, unless that would find another file or none."""
    is_found_anywhere = not is_profile_path(profile) and os.path.dirname(path) not in local_folders()
    if is_found_anywhere and not files_named(profile, folder):
        return profile
    relative = escaped(os.path.relpath(path, folder))
    return relative if relative.startswith(os.pardir + os.sep) else os.path.join(os.curdir, relative)


class TunedProfile:
    """The profile that --output names. The constructor checks that it may be written, and changes nothing."""

    def __init__(self, path: str, profile: str | None, environ: Mapping[str, str]) -> None:
        files = ProfileReader(environ, [])
        profile_paths = loader.locate(profile, environ, files)
        profile = profile or environ.get("TFCONF_PROFILE") or "default"
        files.read_all(profile_paths)
        if os.path.exists(path) and any(os.path.samefile(path, one) for one in files.opened):
            raise TfconfError(f"{path} is the profile to tune, or one that it extends; choose another --output")
        self.path, self._file = path, OutputFile(path, "tune")
        folder = os.path.dirname(os.path.abspath(path))
        names = parts_of(profile) if len(profile_paths) > 1 else [profile]
        parents = [_as_parent(name, file, folder) for name, file in zip(names, profile_paths, strict=True)]
        self._extends = parents if len(parents) > 1 else parents[0]

    def write(self, change: Change, comments: list[str]) -> None:
        lines = [f"# {printable(comment)}" for comment in comments] + [f"extends: {inline(self._extends)}"]
        self._file.write("\n".join([*lines, *_as_yaml(change)]))

    def holds_a_winner(self) -> bool:
        """Return whether an earlier search has written settings in the file. Only those lines are indented."""
        return b"\n  " in head(self.path)
