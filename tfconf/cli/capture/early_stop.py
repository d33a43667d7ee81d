"""Runs the job of `capture --stop-early` as `tune` does: with its writes thrown away, and until it has taken steps."""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping

from ..._errors import Problem, TfconfError, print_problem
from ...plan.context import Context
from ...tf import environment
from .. import output
from ..tune import scratch
from ..tune.isolation import Isolation
from ..tune.runner import Finished, NoLayer, supervised, working_isolation
from ..tune.step_log import FEWEST_STEPS, StepLog

_MOST_SECONDS = 30 * 24 * 3600  # The runner needs a limit, and capture has none of its own.
_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


def isolation_for(context: Context, allowed: list[str], at_end: contextlib.ExitStack) -> Isolation | None:
    """Return what keeps the run from changing anything, or None if the user lets it change the real files."""
    if "writes" in allowed:
        return None
    try:
        isolation = working_isolation(context, "network" not in allowed, at_end)
    except NoLayer as refusal:
        cause = f"--stop-early cannot throw away what the job writes, since {refusal}"
        raise TfconfError(f"{cause}; send the job's output to a scratch folder, and give --allow writes") from None
    scratch.remove_leftovers()
    for shortcoming in isolation.shortcomings():
        _note(shortcoming)
    return isolation


def run(command: list[str], environ: Mapping[str, str], folder: str, isolation: Isolation | None) -> int:
    """Run COMMAND until it has taken steps, and then print its output. `folder` must outlast the run's layer.

    Return its exit code, which is 0 if it was ended for its steps. It is negative if a signal ended the job, or told
    `capture` to end it.
    """
    for name in os.environ.keys() - environ.keys():  # The runner gives the job all of this process's variables.
        environment.put(name, None)
    log = StepLog(tempfile.mkdtemp(dir=folder))
    _note("the job runs until it has taken some steps, and its output follows then")

    with _collecting_signals() as signals:

        def should_stop() -> bool:
            log.update()
            log.has_ended_run = any(len(calls.times) >= FEWEST_STEPS for calls in log.all_calls())
            return log.has_ended_run or bool(signals)

        with supervised(command, isolation, _MOST_SECONDS, {**environ, **log.variables()}, should_stop) as finished:
            if sys.stderr:
                finished.output.seek(0)
                shutil.copyfileobj(finished.output, sys.stderr.buffer)
                sys.stderr.flush()
            code = 0 if log.has_ended_run else finished.code
            if isolation and not signals:
                _tell_of_obstacle(finished, isolation, has_failed=bool(code))
    return -signals[0] if signals else code


@contextlib.contextmanager
def _collecting_signals() -> Iterator[list[int]]:
    """Yield a list of the signals that would have ended `capture`. The job has its own session, and gets none."""
    received: list[int] = []
    with contextlib.ExitStack() as at_end:
        for number in signal.Signals:
            if number.name in _ENDING_SIGNALS and signal.getsignal(number) != signal.SIG_IGN:
                earlier_handler = signal.signal(number, lambda number, frame: received.append(number))
                at_end.callback(signal.signal, number, earlier_handler)
        yield received


def _tell_of_obstacle(finished: Finished, isolation: Isolation, *, has_failed: bool) -> None:
    failed_write = finished.failed_write(isolation)
    if has_failed:
        _note(failed_write or finished.hindrance or isolation.possible_obstacles)
    elif failed_write:
        output.warn(f"the job went on, though {failed_write}")


def _note(text: str) -> None:
    print_problem(Problem(text, severity="note"))
