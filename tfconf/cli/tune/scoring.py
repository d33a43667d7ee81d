"""The two ways to score a job: by whole runs, or by timing some of the steps that the step counter logs."""

from __future__ import annotations

import contextlib
import math
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._errors import Problem, TfconfError
from ..._text import counted, quoted
from ...host.programs import ending
from ...plan.keys.steps_per_execution import STEPS_PER_EXECUTION
from ...tf.state import LITE_THREADS
from . import cards, runner, scratch, step_counter
from .candidates import RUNTIME_KEYS, Change
from .runner import Finished, Job
from .step_log import (
    FEWEST_STEPS,
    Calls,
    Function,
    StepLog,
    Window,
    choose_window,
    has_seen_enough,
    is_losing,
    main_step,
    slowest_step_seconds,
    typical_rate,
)

# A job is short if this many whole runs of it fit the budget.
_RUNS_OF_A_SHORT_JOB = 40
# A whole run needs one of these shares of the steps that the job takes under the user's own profile.
_NEARLY_ALL_STEPS, _SOME_STEPS = 0.9, 1 / 3
# Ctrl-C and SIGTERM wait for a call of several batches to end, so it should take no longer than this.
_LONGEST_CALL_SECONDS = 0.25

USE_A_PATTERN = "make a short form of the job print its rate, and give --maximize REGEX"

# Each of these keys matters only to a job that uses a feature. The text is the reason for leaving the key out.
_NEEDED_FEATURES = {
    "data.threads": (step_counter.DATASET, "the job made no dataset"),
    "runtime.xla": (step_counter.GRAPH, "the job ran no tf.function or Session"),
    STEPS_PER_EXECUTION: (step_counter.KERAS, "the job ran no fit, evaluate or predict of Keras 3"),
}


class Run(NamedTuple):
    """One run's score, or the reason why it has none. `failure` continues the words "the command"."""

    seconds: float
    score: float = math.nan
    failure: str | None = None
    last_output: str = ""
    timed_out: bool = False
    score_missing: bool = False  # The job succeeded, but the pattern found no number.
    too_few_steps: bool = False  # The job succeeded, but took fewer steps than its first run.
    obstacle: str | None = None  # This says what the layer has kept, or may have kept, the job from doing.
    cut_short: bool = False  # The run was clearly losing, so its score comes from only some of the steps.
    least_error: float = 0  # The variation inside the run shows that its score is off by at least this fraction.


class _Work(NamedTuple):
    """How much of the job a whole run has done."""

    steps: int  # The job has made this many calls of the functions that it repeated.
    share_of_clean_exits: float  # This share of its processes that use TensorFlow have reached their end.


class Scorer:
    """Runs a job and scores it. `first_run` comes first, and fills in what is known about the job."""

    unit: str
    higher_is_better: bool
    # If a budget cannot fit every candidate, the search tries the likeliest ones, and does not refuse the job.
    accepts_small_budget = True

    def __init__(self, job: Job) -> None:
        self.job = job
        self.description = ""  # This says what is measured.
        self.useless_keys: dict[str, str] = {}  # Each key that cannot matter to this job has the reason, or "".
        self.ceilings: dict[str, int] = {}  # No candidate may give one of these keys a larger number.

    def first_run(self, limit: float) -> tuple[Run, Scorer]:
        """Run the job under the user's own profile, to learn about it. Return the run and the scorer for later ones."""
        raise NotImplementedError

    def measure(self, change: Change, limit: float, cutoff: float) -> Run:
        """Run the job for at most `limit` seconds. The run may be ended once it is sure to score below `cutoff`."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _counted_run(
        self, change: Change, limit: float, should_stop: Callable[[StepLog], bool] | None = None
    ) -> Iterator[tuple[Finished, StepLog]]:
        """Run the job under the step counter. `should_stop` is given the log as it grows."""
        with (
            contextlib.nullcontext(self.job.isolation.outbox) if self.job.isolation else scratch.log_folder() as parent,
            tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder,
        ):
            log = StepLog(folder)

            def poll() -> bool:
                log.update()
                if cards.difference(log.listings):
                    return True
                log.has_ended_run = bool(should_stop and should_stop(log))
                return log.has_ended_run

            with runner.run(self.job, change, limit, log.variables(), poll if should_stop else None) as finished:
                log.update()
                yield finished, log

    def _failed_run(self, finished: Finished, log: StepLog, limit: float) -> Run | None:
        """Return the run as a failure, if it lacked a card, took too long or failed. A pipe may hide the exit code."""
        if difference := cards.difference(log.listings):
            in_layer = f"; {self.job.isolation.possible_obstacles}" if self.job.isolation else ""
            return Run(finished.seconds, failure=difference, obstacle=cards.FIX + in_layer)
        if finished.seconds >= limit:
            run = Run(finished.seconds, failure=f"did not finish in {limit:.3g}s", timed_out=True)
        elif finished.code or (log.uncaught_error and not log.clean_exits):
            failure = ending(finished.code) if finished.code else f"raised {log.uncaught_error}"
            run = Run(finished.seconds, failure=failure, last_output=runner.last_lines(finished.output))
        else:
            return None
        return run._replace(obstacle=self._obstacle(finished, may_guess=not run.timed_out))

    def _obstacle(self, finished: Finished, *, may_guess: bool) -> str | None:
        """Say what the layer has kept the job from doing."""
        if not self.job.isolation:
            return None
        seen = finished.failed_write(self.job.isolation) or finished.hindrance
        return seen or (self.job.isolation.possible_obstacles if may_guess else None)

    def _learn_from(self, finished: Finished, log: StepLog, run: Run) -> Run:
        """Note which keys cannot matter, and return the first run with any write that the job has done without."""
        if log.processes:  # Otherwise the counter never started, and nothing is known.
            needs = _NEEDED_FEATURES.items()
            self.useless_keys = {key: reason for key, (feature, reason) in needs if feature not in log.features}
        if step_counter.KERAS not in log.features:  # This holds even if the counter never started.
            self.useless_keys.setdefault(STEPS_PER_EXECUTION, "")
        elif seconds := slowest_step_seconds(log.all_calls()):
            self.ceilings[STEPS_PER_EXECUTION] = int(_LONGEST_CALL_SECONDS / seconds)
            if self.ceilings[STEPS_PER_EXECUTION] < 2:
                self.useless_keys[STEPS_PER_EXECUTION] = f"a step takes {seconds:.2g}s, so there is nothing to gain"
        if step_counter.INTERPRETER not in log.features:
            self.useless_keys[LITE_THREADS] = ""  # Few jobs make one, so the others are not told.
        elif step_counter.RUNTIME not in log.features:
            self.useless_keys = dict.fromkeys(RUNTIME_KEYS, "the job ran only an interpreter")
        if run.failure or not self.job.isolation:
            return run
        return run._replace(obstacle=finished.failed_write(self.job.isolation))


class WholeRuns(Scorer):
    """Lets each run finish. The score is the number that the pattern finds, or else the wall time."""

    def __init__(self, job: Job, pattern: re.Pattern[str] | None = None, higher_is_better: bool = False) -> None:
        super().__init__(job)
        self._pattern, self.higher_is_better = pattern, higher_is_better
        self.accepts_small_budget = pattern is not None  # A job that is too long to time whole should stop early.
        self.unit = "SCORE" if pattern else "SECONDS"
        self.description = f"the number that matches {quoted(pattern.pattern)}" if pattern else "wall time"
        self._baseline = _Work(0, 0)  # This is the least that a run of the user's own profile has done.

    def first_run(self, limit: float) -> tuple[Run, Scorer]:
        with self._counted_run({}, limit) as (finished, log):
            return self.score_first_run(finished, log, limit), self

    def score_first_run(self, finished: Finished, log: StepLog, limit: float) -> Run:
        self._baseline = _work_in(log)
        return self._learn_from(finished, log, self._score(finished, log, limit))

    def measure(self, change: Change, limit: float, cutoff: float) -> Run:
        with self._counted_run(change, limit) as (finished, log):
            run, work, usual = self._score(finished, log, limit), _work_in(log), self._baseline
        if run.failure and not run.score_missing:
            return run
        # Every step that a candidate skips improves its wall time. Otherwise the job may run for a fixed time.
        needed_share = _NEARLY_ALL_STEPS if change and not self._pattern else _SOME_STEPS
        if work.steps < needed_share * usual.steps:
            return Run(run.seconds, failure=f"ended after {work.steps} of {usual.steps} steps", too_few_steps=True)
        if change and work.share_of_clean_exits < usual.share_of_clean_exits:
            return Run(run.seconds, failure="crashed, though its exit code was 0")
        if not change:
            self._baseline = _Work(
                min(work.steps, usual.steps), min(work.share_of_clean_exits, usual.share_of_clean_exits)
            )
        return run

    def _score(self, finished: Finished, log: StepLog, limit: float) -> Run:
        if failed := self._failed_run(finished, log, limit):
            return failed
        if not self._pattern:
            return Run(finished.seconds, finished.seconds)
        if match := runner.last_match(finished.output, self._pattern):
            with contextlib.suppress(ValueError, TypeError):
                if math.isfinite(score := float(match[1])):
                    return Run(finished.seconds, score)
            failure = f"printed {quoted(match[1] or '')}, which is not a finite number"
        else:
            failure = f"printed nothing that matches {quoted(self._pattern.pattern)}"
        last_output, obstacle = runner.last_lines(finished.output), self._obstacle(finished, may_guess=False)
        return Run(finished.seconds, failure=failure, last_output=last_output, score_missing=True, obstacle=obstacle)


class _FirstRunWatch:
    """Says when the first run has shown enough steps, though not before `least_seconds` have passed."""

    def __init__(self, budget: float, least_seconds: float) -> None:
        self._began, self._budget, self._least_seconds = time.monotonic(), budget, least_seconds
        self.start_up_seconds = 0.0

    @property
    def window_seconds(self) -> float:
        """How long the warm-up and the window should take together. A slow start is worth a longer window."""
        return max(min(self._budget / 120, 15), self.start_up_seconds / 3)

    def should_stop(self, log: StepLog) -> bool:
        elapsed, step = time.monotonic() - self._began, main_step(log.all_calls())
        if not log.all_calls():
            self.start_up_seconds = elapsed
        if _training_processes(log) > 1:  # Such a job can only be timed whole, so it gets longer to finish.
            return elapsed >= 3 * self._least_seconds
        return bool(step and elapsed >= self._least_seconds and has_seen_enough(step, self.window_seconds))


class CountedSteps(Scorer):
    """Times the same steps in every run, and then ends the run. The score is in steps per second.

    With `only_if_long`, a job that soon ends by itself is scored by its wall time instead.
    """

    unit = "STEPS/S"
    higher_is_better = True
    _step: Function
    _window: Window
    _first_functions: set[Function]

    def __init__(self, job: Job, budget: float, *, only_if_long: bool = False) -> None:
        super().__init__(job)
        self._budget, self._only_if_long = budget, only_if_long

    def first_run(self, limit: float) -> tuple[Run, Scorer]:
        short_seconds = self._budget / _RUNS_OF_A_SHORT_JOB if self._only_if_long else 0
        watch = _FirstRunWatch(self._budget, short_seconds)
        with self._counted_run({}, limit, watch.should_stop) as (finished, log):
            failed = None if log.has_ended_run else self._failed_run(finished, log, limit)
            if failed and not failed.timed_out:
                return failed, self
            why_not = _why_steps_cannot_be_timed(log, limit if failed else None)
            has_ended_by_itself = not failed and not log.has_ended_run
            if self._only_if_long and has_ended_by_itself and (why_not or finished.seconds <= short_seconds):
                whole_runs = WholeRuns(self.job)
                return whole_runs.score_first_run(finished, log, limit), whole_runs
            if why_not:
                raise refusal(why_not, self._obstacle(finished, may_guess=False))
            return self._learn_from(finished, log, self._choose_window(finished, log, watch)), self

    def _choose_window(self, finished: Finished, log: StepLog, watch: _FirstRunWatch) -> Run:
        """Choose the steps to time, and return the first run as if it had been ended after them."""
        step = main_step(log.all_calls())
        assert step
        window = choose_window(step, watch.window_seconds)
        self._step, self._window = step.function, window
        self._first_functions = {calls.function for calls in log.all_calls()}
        steps = f"steps {window.warm_up_steps + 1} to {window.last_step}"
        self.description = f"the rate of {steps} of {step.function.name}, called from {step.place}"
        seconds_past_window = step.times[-1] - step.times[window.last_step - 1]
        seconds = max(finished.seconds - seconds_past_window, watch.start_up_seconds, 0.01)
        return Run(seconds, typical_rate(window.block_rates(step.times))[0])

    def measure(self, change: Change, limit: float, cutoff: float) -> Run:
        def is_decided(log: StepLog) -> bool:
            times = self._step_times(log, change)
            is_complete = len(times) >= self._window.last_step
            return is_complete or is_losing(self._window.block_rates(times), cutoff)

        def should_stop(log: StepLog) -> bool:
            if why_not := _why_not_one_process(log):
                raise TfconfError(why_not)
            return is_decided(log)

        with self._counted_run(change, limit, should_stop) as (finished, log):
            if not log.has_ended_run and (failed := self._failed_run(finished, log, limit)):
                return failed
        times, last_step = self._step_times(log, change), self._window.last_step
        if not log.has_ended_run and not is_decided(log):
            return Run(finished.seconds, failure=f"ended after {len(times)} of {last_step} steps", too_few_steps=True)
        rate, error = typical_rate(self._window.block_rates(times))
        return Run(finished.seconds, rate, cut_short=len(times) < last_step, least_error=error)

    def _step_times(self, log: StepLog, change: Change) -> list[float]:
        """Return the time at which each step of this run ended."""

        def is_step(calls: Calls) -> bool:
            if calls.function == self._step:
                return True
            # Mixed precision may add the variables of loss scaling to the step, which changes its signature.
            is_new = calls.function not in self._first_functions
            return "runtime.precision" in change and is_new and calls.function.name == self._step.name

        return max((calls.times for calls in log.all_calls() if is_step(calls)), key=len, default=[])


def refusal(cause: str, obstacle: str | None, kind: type[TfconfError] = TfconfError) -> TfconfError:
    """Return the error for a job that cannot be tuned, with a note on what the layer has kept it from doing."""
    return kind(cause, *([Problem(obstacle, severity="note")] if obstacle else []))


def _work_in(log: StepLog) -> _Work:
    steps = sum(len(calls.times) for calls in log.all_calls() if len(calls.times) > 1)
    return _Work(steps, log.clean_exits / max(len(log.processes), 1))


def _training_processes(log: StepLog) -> int:
    return sum(any(len(calls.times) >= FEWEST_STEPS for calls in one.values()) for one in log.processes.values())


def _why_not_one_process(log: StepLog) -> str | None:
    """Return the refusal of a job that runs steps in several processes, where one could gain at another's cost."""
    if (processes := _training_processes(log)) > 1:
        return f"{processes} processes of the job run steps, and only one can be timed; {USE_A_PATTERN}"
    return None


def _why_steps_cannot_be_timed(log: StepLog, exceeded_limit: float | None) -> str | None:
    """Return the cause and the fix, if the first run showed no step. `exceeded_limit` is None unless it timed out."""
    if why_not := _why_not_one_process(log):
        return why_not
    step = main_step(log.all_calls())
    if step and len(step.times) >= FEWEST_STEPS:
        return None
    when = f"in {exceeded_limit:.3g}s" if exceeded_limit else "before it ended"
    other_fix = "raise --budget if it starts slowly" if exceeded_limit else "leave out --stop-early to time it whole"
    if log.processes:
        seen = f"called {step.function.name} only {counted(len(step.times), 'time')}" if step else "repeated no step"
        need = f"{FEWEST_STEPS} calls of one tf.function, Session.run or an interpreter's invoke"
        cause = f"the job {seen} {when}, and timing its steps needs {need}"
    else:
        cause = f"no Python of the job imported TensorFlow on this host {when}, so its steps cannot be timed"
    return f"{cause}; {other_fix}, or {USE_A_PATTERN}"
