"""The result of one run, and the arithmetic that compares noisy scores."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple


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
