"""The search, on seeded synthetic noise where the truth is known."""

import math
import random
import re

import pytest

from tfconf.tune.search import Run, Search

from support.plans import refusal

NAMES = "abcdefghij"


class Machine:
    """A run takes `seconds`. Its rate is the product of the changes' factors, with noise, bursts and a slow drift."""

    def __init__(self, seed, factors, noise=0.05, seconds=1):
        self.random, self.factors, self.noise, self.seconds, self.now = random.Random(seed), factors, noise, seconds, 0

    def measure(self, change, limit):
        factors = [self.factors.get(name, 1) for name in change]
        if "hangs" in factors or self.seconds > limit:
            self.now += limit
            return Run(limit, failure="did not finish", timed_out=True)
        self.now += self.seconds
        if "crashes" in factors:
            return Run(self.seconds, failure="crashed")
        drift = 1 + self.noise * math.sin(self.now / 15)
        burst = 1 - 3 * self.noise * (self.random.random() < 0.05)
        return Run(self.seconds, 100 * math.prod(factors) * drift * burst * self.random.lognormvariate(0, self.noise))

    def search(self, budget=150, higher_is_better=True):
        changes = [{name: True} for name in NAMES]
        search = Search(changes, self.measure, budget, higher_is_better, clock=lambda: self.now)
        search.run()
        assert self.now <= budget
        return search


@pytest.mark.parametrize("noise", [0, 0.02, 0.15])
def test_noise_is_not_taken_for_a_gain(noise):
    assert sum(bool(Machine(seed, {}, noise).search().best.change) for seed in range(500)) <= 5


def test_real_gains_are_found_and_combined():
    bests = [Machine(seed, {"c": 1.4, "h": 1.25, "a": 0.6}).search().best for seed in range(200)]
    assert sum(best.change.keys() == {"c", "h"} for best in bests) >= 180
    assert sum(best.ratio for best in bests) / 200 == pytest.approx(1.75, rel=0.05)
    assert not any("a" in best.change for best in bests)


def test_lower_can_be_better():
    assert Machine(0, {"c": 1.5, "d": 0.6}).search(higher_is_better=False).best.change == {"d": True}


def test_a_loser_is_run_once():
    assert len(Machine(0, {"a": 0.5}).search().candidates[0].scores) == 1


def test_a_crash_or_a_hang_loses_and_the_search_goes_on():
    search = Machine(0, {"a": "hangs", "b": "crashes", "j": 1.5}).search()
    assert search.best.change == {"j": True}
    assert [one.verdict for one in search.candidates[:2]] == ["did not finish", "crashed"]


@pytest.mark.parametrize("budget", range(24, 60, 5))
def test_a_short_budget_is_kept_and_claims_nothing_unconfirmed(budget):
    best = Machine(budget, {"c": 1.4}).search(budget).best
    assert (best.change, best.verdict) in [({}, "your profile"), ({"c": True}, "confirmed")]


def test_a_budget_too_small_is_refused_early():
    machine = Machine(0, {}, seconds=10)
    assert "a verdict needs 23 runs, and one takes 10s" in refusal(machine.search, 60)
    assert machine.now == 10


@pytest.mark.parametrize("seconds", [0.3, 2.613, 11, 19.999])
def test_the_budget_that_is_advised_adds_up_and_is_enough(seconds):
    message = refusal(Machine(0, {}, seconds=seconds).search, 4 * seconds)
    runs, each, advised = map(float, re.search(r"(\d+) runs, .* takes (\S+)s;.* --budget (\d+)s", message).groups())
    assert runs * each <= advised < runs * each + 1
    assert Machine(0, {}, seconds=seconds).search(advised).baseline.scores


def test_no_budget_is_advised_from_a_run_that_did_not_finish():
    message = refusal(Machine(0, {}, seconds=100).search, 6)
    assert "one did not finish in 2s" in message
    assert message.endswith("at least 23 times what one run takes")
