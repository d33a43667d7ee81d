"""`tfconf tune` searches for the fastest settings for a command, and prints or writes them."""

import argparse
import contextlib
import re
import signal
import sys

from ..._errors import TfconfError
from ..._text import quoted
from ...executor import command
from ...executor.settle import settle
from ...plan.context import Context
from ...profile import scalars
from .. import profiles
from . import candidates, results, runner, scoring
from .candidates import Change
from .isolation import Isolation, is_in_memory, remove_leftovers
from .results import OutputFile
from .runner import Job, NoLayer
from .search import BudgetTooSmall, Search

_HARM = "The job will be started many times, and each run can overwrite its real checkpoints and logs."


def run(arguments: argparse.Namespace) -> int:
    budget = _parse_budget(arguments.budget)
    pattern = _parse_pattern(arguments.minimize if arguments.maximize is None else arguments.maximize)

    def context_with(change: Change) -> Context:
        settings, _ = profiles.load(arguments.profile, candidates.assignments(change))
        return command.inheritance().context(settings, arguments.command)

    context = context_with({})
    changes, notes = candidates.choose(
        context, lambda change: settle(context_with(change)).plan, allow_numerics="numerics" in arguments.allow
    )
    file = (
        None if arguments.output is None else OutputFile(arguments.output, arguments.profile, profiles.users_environ())
    )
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
        remove_leftovers()
    if "writes" in allowed:
        return None
    try:
        isolation = runner.working_isolation(context, "network" not in allowed, at_end)
    except NoLayer as refusal:
        cause = f"tune cannot throw away what a run writes, since {refusal}"
        if _is_confirmed(f"{cause}. {_HARM}", "Let it write?"):
            return None
        raise TfconfError(f"{cause}; send the job's output to a scratch folder, and give --allow writes") from None
    if is_in_memory(isolation.scratch_folder):
        results.tell("No disk here can hold what a run writes, so that takes RAM. TMPDIR can name a local disk.")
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
    results.tell(explanation)
    return results.ask(question)


def _require_consent_to_stop_early(refusal: BudgetTooSmall) -> None:
    offer = "tfconf can instead time some of its steps in each run, with the whole budget, as --stop-early does."
    if not _is_confirmed(f"The job is too long to be timed whole. {offer} {_HARM}", "End each run early?"):
        raise TfconfError(f"{refusal}. Or give --stop-early, to time some steps of each run and then end it")


def _search_and_report(search: Search, file: OutputFile | None, notes: list[str]) -> None:
    """Run the search. If it is interrupted, or fails after it found a gain, still report the best so far."""
    interruption: BaseException | None = None
    with results.progress(search):
        try:
            search.run()
        except KeyboardInterrupt as error:
            interruption = error
        except TfconfError as error:
            if not search.best.change:
                raise
            interruption = error
    results.report(search, file, notes, was_interrupted=interruption is not None)
    if interruption:
        raise interruption


def _parse_budget(text: str) -> float:
    try:
        if seconds := scalars.duration(text.strip()):
            return seconds
    except (scalars.Mismatch, scalars.Refused):
        pass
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
