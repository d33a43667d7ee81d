"""Finds which changes really help, in few runs on a noisy machine.

Screening runs each change between runs of the user's profile, the baseline. That only ranks the changes, since the best
of many noisy scores is partly luck. The leader is then compared with the best so far in fresh pairs of runs, and is
accepted only if a t-test says so. Each run counts as one sample, and all repeated runs share one estimate of the noise.
If nothing has won, the rest of the budget goes to the changes whose gain the noise could be hiding.
"""

from __future__ import annotations

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._errors import TfconfError
from .candidates import Change
from .scoring import USE_A_PATTERN, Run, Scorer, refusal

FIRST_RUN = "first run"
UNDECIDED = "out of time before a verdict"
CONFIRMED = "faster, but the winner is faster still"  # The winner's own row says that it has won.

_SMALLEST_GAIN = 0.02
# The search says that nothing is faster only when it has ruled out a gain of this size.
GAIN_TO_RULE_OUT = 0.1
# The t-test is repeated after every pair, so it is strict. Each comparison that fails makes the next one stricter.
_SIGNIFICANCE = 0.01
_MOST_PAIRS = 10
_MOST_PAIRS_TO_SIMPLIFY = 6
_RUNS_TO_CONFIRM = 6
_RUNS_BETWEEN_BASELINES = 3
_MOST_SCREENING_RUNS = 3
_FEWEST_CANDIDATES = 4  # Even a small budget must fit this many of the likeliest candidates.


class BudgetTooSmall(TfconfError):
    """The job is too long for the runs that a verdict needs."""


class _OutOfTime(Exception):
    pass


@dataclass(eq=False)
class Candidate:
    """A change and its results. `gains` are relative differences from `reference`, and positive where it is better."""

    change: Change
    reference: Candidate | None = None
    scores: list[float] = field(default_factory=list)
    gains: list[float] = field(default_factory=list)
    verdict: str = UNDECIDED
    failed: bool = False

    @property
    def gain(self) -> float:
        return statistics.fmean(self.gains) if self.gains else 0

    @property
    def ratio(self) -> float:
        """How many times as good as the baseline this candidate is."""
        return as_ratio(self.gain) * (self.reference.ratio if self.reference else 1)


class _Comparison(NamedTuple):
    """A challenger's mean gain over the best so far after some pairs of runs, and its standard error."""

    pairs: int
    gain: float
    error: float
    p_value: float


@dataclass
class Search:
    """A search through `changes`, which come with the likeliest gain first. `on_run` gets each run and its phase."""

    changes: list[Change]
    scorer: Scorer
    budget: float
    on_run: Callable[[str, Change, Run], None] = lambda phase, change, run: None
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self.baseline = Candidate({}, verdict="your profile")
        self.candidates = [Candidate(change, self.baseline) for change in self.changes]
        self.best = self.baseline
        self._baseline_runs: list[Run] = []
        self.noise = Noise(0, 0)
        self._failed_comparisons = 0
        self._end = self.clock() + self.budget

    def run(self) -> None:
        """Search until every candidate has a verdict or the budget ends. An interrupt leaves `best` valid."""
        self._check_job()
        with contextlib.suppress(_OutOfTime):
            self._screen(self.candidates)
            self._decide()
            while doubtful := self._doubtful():
                self._screen(doubtful)
                for one in doubtful:
                    if not one.failed and self._stands_out(one):
                        one.verdict = UNDECIDED
                self._decide()

    def lost_in_noise(self) -> list[Candidate]:
        """Return the candidates that have been run, but on a machine too noisy to show whether they are faster."""
        is_noisy = 2 * self.noise.deviation > GAIN_TO_RULE_OUT
        return [one for one in self._doubtful() if one.gains and is_noisy]

    def _decide(self) -> None:
        """Give each screened candidate a verdict."""
        while contenders := self._contenders():
            if self._should_screen_again(contenders):
                self._screen(contenders[: math.ceil(len(contenders) / 2)])
            else:
                self._confirm(self._simplest_equal(contenders))

    def _doubtful(self) -> list[Candidate]:
        """Return the candidates whose gain has not been ruled out, the likeliest first, or none if one has won."""

        def may_gain(one: Candidate) -> bool:
            return not one.gains or one.gain + 2 * self._screening_error(one) > GAIN_TO_RULE_OUT

        rivals = [one for one in self.candidates if not one.failed and one.reference is self.best is self.baseline]
        return sorted(filter(may_gain, rivals), key=lambda one: -one.gain)

    # The first two runs check the job.

    def _check_job(self) -> None:
        """Run the baseline twice. The first run fills caches, so it may be slower, and its score is not kept."""
        limit = self.budget / 3
        first, self.scorer = self.scorer.first_run(limit)
        self.candidates = [one for one in self.candidates if one.change.keys().isdisjoint(self.scorer.useless_keys)]
        for one in self.candidates:
            one.change = one.change | {
                key: min(one.change[key], ceiling) for key, ceiling in self.scorer.ceilings.items() if key in one.change
            }
        self.on_run(FIRST_RUN, {}, first)
        self._check_run(first, limit, allowed_seconds=3 * self.budget)
        second = self.scorer.measure({}, limit, -math.inf)
        self.on_run("baseline", {}, second)
        self._check_run(second, limit, allowed_seconds=self.budget)
        self._baseline_runs.append(second)
        self.baseline.scores.append(second.score)

    def _check_run(self, run: Run, limit: float, allowed_seconds: float) -> None:
        count = len(self.candidates)
        if self.scorer.accepts_small_budget:
            count = min(count, _FEWEST_CANDIDATES)
        runs = 3 + count + math.ceil(count / _RUNS_BETWEEN_BASELINES) + _RUNS_TO_CONFIRM
        too_small = f"a budget of {self.budget:g}s is too small: a verdict needs {runs} runs"
        if run.timed_out:  # Nobody knows how long it would have taken, so no budget can be advised.
            fix = f"shorten the job, or give a --budget of at least {runs} times what one run takes"
            raise refusal(f"{too_small}, and one did not finish in {limit:.3g}s; {fix}", run.obstacle, BudgetTooSmall)
        if run.too_few_steps:
            raise _resumed_job_error(run)
        if run.failure:
            output = f"; its last output: {run.last_output}" if run.last_output else ""
            fix = "correct the command or the pattern" if run.score_missing else "make it work first"
            raise refusal(f"under your own profile the command {run.failure}, so {fix}{output}", run.obstacle)
        if run.seconds * runs > allowed_seconds:
            shown_seconds = math.ceil(run.seconds * 100) / 100
            total = math.ceil(round(shown_seconds * runs, 2))
            fix = f"shorten the job, or give --budget {total}s or more, and twice that on a noisy machine"
            raise BudgetTooSmall(f"{too_small}, and one takes {shown_seconds:g}s; {fix}")

    # These methods run the job, and say how far its scores can be trusted.

    def _runs_left(self) -> float:
        seconds_per_run = statistics.median(run.seconds for run in self._baseline_runs)
        return (self._end - self.clock()) / seconds_per_run

    def _score(self, candidate: Candidate, phase: str) -> float | None:
        """Run a candidate once. Return its score, or None if the run failed."""
        if self._runs_left() < 1:
            raise _OutOfTime
        seconds_left = self._end - self.clock()
        patience = 4 * max(run.seconds for run in self._baseline_runs) + 3
        run = self.scorer.measure(candidate.change, min(seconds_left, patience), self._cutoff(candidate))
        if run.timed_out and seconds_left < patience:
            raise _OutOfTime
        self.on_run(phase, candidate.change, run)
        if run.too_few_steps:
            if candidate is self.baseline:
                raise _resumed_job_error(run)
            self._score(self.baseline, phase)  # The candidate is to blame only if the baseline still has its steps.
        if run.failure:
            if candidate is not self.baseline:
                candidate.failed, candidate.verdict = True, run.failure
            return None
        if candidate is self.baseline:
            self._baseline_runs.append(run)
        candidate.scores.append(run.score)
        self.noise = self._estimate_noise()
        return run.score

    def _cutoff(self, candidate: Candidate) -> float:
        """Return the rate below which a run of this candidate is clearly losing."""
        if candidate in (self.best, self.baseline):
            return -math.inf
        return min(self.best.scores[-3:]) / as_ratio(max(0.2, 2 * self.noise.deviation))

    def _gain(self, score: float, reference: float) -> float:
        return relative_difference(score, reference) * (1 if self.scorer.higher_is_better else -1)

    def _estimate_noise(self) -> Noise:
        noise = pooled_noise(one.scores for one in (self.baseline, *self.candidates))
        # A few runs can agree by chance, but they cannot be steadier than the steps inside them.
        least_error = statistics.median(run.least_error for run in self._baseline_runs)
        return noise._replace(deviation=max(noise.deviation, least_error))

    # Screening ranks the candidates.

    def _screen(self, candidates: list[Candidate]) -> None:
        """Run each candidate once. Stop when the rest of the budget is needed to confirm one that stands out."""
        for start in range(0, len(candidates), _RUNS_BETWEEN_BASELINES):
            group = candidates[start : start + _RUNS_BETWEEN_BASELINES]
            is_time_short = self._runs_left() < len(group) + 1 + _RUNS_TO_CONFIRM
            if is_time_short and any(one.verdict == UNDECIDED and self._stands_out(one) for one in self.candidates):
                return
            before = self.baseline.scores[-1]
            scores = [self._score(one, "screening") for one in group]
            self._score(self.baseline, "screening")
            for one, score in zip(group, scores, strict=True):
                if score is not None:
                    one.gains.append(self._gain(score, (before + self.baseline.scores[-1]) / 2))

    def _screening_error(self, candidate: Candidate) -> float:
        """Return the standard error of a screened gain. Each of its runs was compared with the mean of two others."""
        return self.noise.deviation * math.sqrt(1.5 / max(len(candidate.gains), 1))

    def _stands_out(self, candidate: Candidate) -> bool:
        return candidate.gain > _SMALLEST_GAIN + 1.5 * self._screening_error(candidate)

    def _contenders(self) -> list[Candidate]:
        """Drop the screened candidates that show no gain, and return the others, the most promising first."""
        screened = [one for one in self.candidates if one.verdict == UNDECIDED and one.gains]
        for one in screened:
            # The benefit of the doubt ends with the last screening run.
            doubt = self._screening_error(one) * (2 - min(len(one.gains), _MOST_SCREENING_RUNS)) / 2
            if one.gain <= _SMALLEST_GAIN - doubt:
                one.verdict = "slower" if one.gain < -2 * self._screening_error(one) else "no faster"
        return sorted((one for one in screened if one.verdict == UNDECIDED), key=self._promise, reverse=True)

    def _promise(self, candidate: Candidate) -> float:
        """Return the likely ratio over the best so far. Two changes to the same thing mostly win the same gain."""
        overlaps = not _subjects(candidate.change).isdisjoint(_subjects(self.best.change))
        return candidate.ratio / self.best.ratio if overlaps else candidate.ratio

    def _should_screen_again(self, contenders: list[Candidate]) -> bool:
        leader = contenders[0]
        if self._stands_out(leader) or len(leader.gains) >= _MOST_SCREENING_RUNS:
            return False
        return self._runs_left() >= len(contenders) + _RUNS_TO_CONFIRM

    def _simplest_equal(self, contenders: list[Candidate]) -> Candidate:
        """Return the leader, or a contender that is a part of it and screened about as well."""
        leader = contenders[0]
        enough = leader.gain - min(self._screening_error(leader), leader.gain / 3)
        parts = (one for one in contenders if one.change.items() < leader.change.items() and one.gain >= enough)
        return next(parts, leader)

    # Fresh pairs of runs decide.

    def _confirm(self, contender: Candidate) -> None:
        """Test a contender on top of the best so far, and make the two the new best if they clearly win."""
        challenger = self._candidate_for(self.best.change | contender.change)
        is_decided = challenger.verdict != UNDECIDED
        if challenger is not contender:
            contender.verdict = "part of a better row" if challenger is self.best else "tried again in a longer row"
        if is_decided:
            return
        significance = _SIGNIFICANCE / (1 + self._failed_comparisons)
        screened_gain = relative_difference(self._promise(contender), 1)
        for result in self._compare(challenger, "confirming", _MOST_PAIRS):
            if result.pairs >= 2 and result.gain > _SMALLEST_GAIN and result.p_value < significance:
                challenger.verdict, self.best = CONFIRMED, challenger
                self._simplify()
                return
            # Screening cannot confirm a gain, but it does count towards going on, so that one slow run is forgiven.
            likely_gain = (result.gain * result.pairs + min(screened_gain, 3 * result.error)) / (result.pairs + 1)
            if likely_gain < max(_SMALLEST_GAIN - result.error, result.error * (result.pairs - 1) / 4):
                break
        self._failed_comparisons += 1
        if not challenger.failed:
            challenger.verdict = "no clear gain in fresh pairs of runs"

    def _simplify(self) -> None:
        """Take each key out of the best change in turn, and leave it out unless that costs something."""
        for key in list(self.best.change):
            smaller = self._candidate_for({other: value for other, value in self.best.change.items() if other != key})
            if (
                smaller.failed
                or smaller in (self.best, *self._earlier_bests())
                or self._screened_far_below_best(smaller)
            ):
                continue
            is_as_good = False
            for result in self._compare(smaller, "simplifying", _MOST_PAIRS_TO_SIMPLIFY):
                loss = -result.gain
                is_as_good = loss <= max(_SMALLEST_GAIN, 1.5 * result.error)
                if result.pairs >= 2 and not _SMALLEST_GAIN - result.error < loss < 2.5 * result.error:
                    break
            if smaller.failed or smaller.reference is not self.best:  # One of the two has crashed.
                continue
            if is_as_good:
                self.best.verdict, smaller.verdict, self.best = "as fast with fewer settings", CONFIRMED, smaller
            else:
                smaller.verdict = "needs the winner's other settings"

    def _earlier_bests(self) -> Iterator[Candidate]:
        """Yield each earlier best, back to the baseline."""
        earlier = self.best.reference
        while earlier:
            yield earlier
            earlier = earlier.reference

    def _screened_far_below_best(self, candidate: Candidate) -> bool:
        shortfall = relative_difference(self.best.ratio, candidate.ratio)
        return bool(candidate.gains) and shortfall > _SMALLEST_GAIN + 3 * self._screening_error(candidate)

    def _candidate_for(self, change: Change) -> Candidate:
        for candidate in (self.baseline, *self.candidates):
            if candidate.change == change:
                return candidate
        self.candidates.append(Candidate(change, self.best))
        return self.candidates[-1]

    def _compare(self, challenger: Candidate, phase: str, most_pairs: int) -> Iterator[_Comparison]:
        """Run fresh pairs of the challenger and the best so far, and yield the result after each. A crash ends it."""
        best = self.best
        gains: list[float] = []
        for pair in range(most_pairs):
            scores = {}
            for candidate in (best, challenger) if pair % 2 else (challenger, best):  # A drift then favours neither.
                scores[candidate] = self._score(candidate, phase)
                if candidate.failed:
                    self.best = next(one for one in (best, *self._earlier_bests()) if not one.failed)
                    return
            score, reference = scores[challenger], scores[best]
            if score is None or reference is None:
                continue
            gains.append(self._gain(score, reference))
            challenger.reference, challenger.gains = best, gains
            # The challenger may be less steady than the other candidates.
            deviation = max(self.noise.deviation * math.sqrt(2), statistics.stdev(gains) if len(gains) > 2 else 0)
            error = deviation / math.sqrt(len(gains))
            chance = p_value(challenger.gain, error, self.noise.degrees_of_freedom)
            yield _Comparison(len(gains), challenger.gain, error, chance)


def _subjects(change: Change) -> set[str]:
    """Return what a change is about. All the keys of `threads` are about one thing, the use of the CPUs."""
    return {"threads" if key.startswith("threads.") else key for key in change}


def _resumed_job_error(run: Run) -> TfconfError:
    cause = f"under your own profile the job {run.failure}, though its first run had them all"
    fix = "if it resumes from a checkpoint, leave out --allow writes, or make each run start afresh"
    return TfconfError(f"{cause}; {fix}. Otherwise {USE_A_PATTERN}")


class Noise(NamedTuple):
    """The relative standard deviation of one run's score, and the degrees of freedom of that estimate."""

    deviation: float
    degrees_of_freedom: int


def relative_difference(score: float, reference: float) -> float:
    """Return the difference divided by the mean size of the two. Unlike a ratio, it suits zero and negative scores."""
    size = (abs(score) + abs(reference)) / 2
    return (score - reference) / size if size else 0


def as_ratio(difference: float) -> float:
    """Return the ratio of two positive scores that have this relative difference."""
    return (2 + difference) / max(2 - difference, 0.01)


def pooled_noise(groups: Iterable[Sequence[float]]) -> Noise:
    """Estimate the noise from groups of scores. The scores of a group come from runs with the same settings."""
    squares, degrees_of_freedom = 0.0, 0
    for scores in filter(None, groups):
        mean = statistics.fmean(scores)
        squares += sum(relative_difference(score, mean) ** 2 for score in scores)
        degrees_of_freedom += len(scores) - 1
    return Noise(math.sqrt(squares / max(degrees_of_freedom, 1)), degrees_of_freedom)


def p_value(gain: float, error: float, degrees_of_freedom: int) -> float:
    """Return the chance that noise alone gives such a gain, by a one-sided t-test with Wallace's approximation."""
    if gain <= 0 or not degrees_of_freedom:
        return 1
    if not error:
        return 0
    correction = (8 * degrees_of_freedom + 1) / (8 * degrees_of_freedom + 3)
    z = correction * math.sqrt(degrees_of_freedom * math.log1p((gain / error) ** 2 / degrees_of_freedom))
    return statistics.NormalDist().cdf(-z)
