"""These tests run the search on a simulated machine with seeded noise, where the true gains are known."""

import math
import random
import re

import pytest

from tfconf.cli.tune import command, search
from tfconf.cli.tune.scoring import Run
from tfconf.cli.tune.search import CONFIRMED, Search

from support.plans import refusal

NAMES = "abcdefghij"
# The same 2,000 steps have run at 430 to 620 a second on a shared machine with two cores, where a run takes 7 seconds.
SHARED_MACHINE = {"noise": 0.12, "seconds": 7}


class Machine:
    """A scorer whose rate is the product of the changed keys' factors, with noise, slow spells and a drift."""

    unit = "SCORE"
    higher_is_better = True
    accepts_small_budget = False

    def __init__(self, seed, factors, noise=0.05, seconds=1):
        self.random, self.factors, self.noise, self.seconds = random.Random(seed), factors, noise, seconds
        self.now, self.useless_keys, self.ceilings, self.tried, self.cutoffs = 0, {}, {}, [], []

    def first_run(self, limit):
        return self.measure({}, limit, -math.inf), self

    def measure(self, change, limit, cutoff):
        self.tried.append(change)
        self.cutoffs.append(cutoff)
        factors = [self.factors.get(name, 1) for name in change]
        if "hangs" in factors or self.seconds > limit:
            self.now += limit
            return Run(limit, failure="did not finish", timed_out=True)
        self.now += self.seconds
        if "crashes" in factors:
            return Run(self.seconds, failure="crashed")
        if "stops" in factors:
            return Run(self.seconds, failure="ended after 1 of 99 steps", too_few_steps=True)
        drift = 1 + self.noise * math.sin(self.now / self.seconds / 15)
        slow_spell = 1 - 3 * self.noise * (self.random.random() < 0.05)
        luck = drift * slow_spell * self.random.lognormvariate(0, self.noise)
        return Run(self.seconds, 100 * math.prod(factors) * luck)

    def search(self, budget=150, candidates=NAMES):
        """Each candidate is a string, and each of its letters is a key."""
        search = Search([dict.fromkeys(keys, True) for keys in candidates], self, budget, clock=lambda: self.now)
        search.run()
        assert self.now <= budget
        return search


def winners(factors, budget=150, candidates=NAMES, searches=200, **machine):
    """Return the keys that each of many searches chose, as a string."""
    bests = (Machine(seed, factors, **machine).search(budget, candidates).best for seed in range(searches))
    return ["".join(sorted(best.change)) for best in bests]


@pytest.mark.parametrize(("noise", "budget"), [(0.02, 600), (0.12, 240), (0.12, 600), (0.12, 3600), (0.2, 600)])
def test_at_most_5_of_100_searches_take_noise_for_a_gain(noise, budget):
    assert sum(map(bool, winners({}, budget, noise=noise, seconds=7, searches=200))) <= 10


@pytest.mark.parametrize(("factor", "budget", "least_share"), [(2, 240, 0.95), (1.5, 240, 0.8), (1.3, 600, 0.7)])
def test_a_gain_is_found_in_few_runs_on_a_noisy_machine(factor, budget, least_share):
    assert winners({"d": factor, "a": 0.6}, budget, **SHARED_MACHINE).count("d") >= least_share * 200


def test_real_gains_are_combined_and_their_ratio_is_right():
    bests = [Machine(seed, {"c": 1.4, "h": 1.25, "a": 0.6}).search().best for seed in range(200)]
    assert sum(best.change.keys() == {"c", "h"} for best in bests) >= 180
    assert sum(best.ratio for best in bests) / 200 == pytest.approx(1.75, rel=0.05)
    assert not any("a" in best.change for best in bests)


@pytest.mark.parametrize(
    "candidates", [["ab", "a", "b", "c"], ["ab", "c"]], ids=["parts screened", "parts not screened"]
)
def test_a_key_that_adds_nothing_is_left_out(candidates):
    assert winners({"b": 1.5}, candidates=candidates, noise=0, searches=1) == ["b"]
    assert winners({"b": 1.5}, candidates=candidates).count("b") >= 175


def test_keys_that_each_add_something_are_kept():
    assert winners({"a": 1.25, "b": 1.25}, candidates=["ab", "c"]).count("ab") >= 190


def test_the_search_stops_when_it_is_done():
    machine = Machine(0, {"c": 1.5}, noise=0)
    assert machine.search(3600).best.change == {"c": True}
    assert len(machine.tried) == 2 + len(NAMES) + 4 + 4  # Four runs of the baseline screen, and two pairs confirm.


@pytest.mark.parametrize("seed", range(5))
def test_on_a_loaded_machine_the_budget_is_spent_and_no_gain_is_ruled_out(seed):
    machine = Machine(seed, {"a": 0.1}, noise=0.3)
    search = machine.search(200)
    assert machine.now > 198
    assert search.lost_in_noise()
    assert search.candidates[0] not in search.lost_in_noise()


def test_the_report_blames_the_noise_and_says_what_its_ratios_compare(capsys):
    command._report(Machine(0, {}, noise=0.3).search(), None, [], was_interrupted=False)
    report = capsys.readouterr().out
    assert "The machine was too noisy to tell" in report
    assert re.search(r"varied by [345]\d%", report)
    assert re.search(r"=true .* too noisy to tell\n", report)
    assert "nothing beat" not in report.lower()
    assert "RATIO compares a candidate's runs with the runs of your profile" in report


def test_more_runs_bring_out_a_gain_that_noise_had_hidden():
    assert winners({"d": 1.4}, 600, noise=0.25, searches=100).count("d") >= 55


@pytest.mark.parametrize("noise", [0, 0.02, 0.06])
def test_the_search_ends_early_once_every_gain_is_ruled_out(noise):
    machine = Machine(0, {}, noise=noise)
    assert machine.search(3600).lost_in_noise() == []
    assert machine.now < 200


def test_lower_can_be_better():
    machine = Machine(0, {"c": 1.5, "d": 0.6})
    machine.higher_is_better = False
    assert machine.search().best.change == {"d": True}


def test_a_loser_is_run_once():
    assert len(Machine(0, {"a": 0.5}).search().candidates[0].scores) == 1


def test_only_a_challenger_may_be_cut_short():
    machine = Machine(0, {}, noise=0)
    machine.search()
    for change, cutoff in zip(machine.tried, machine.cutoffs, strict=True):
        assert 70 < cutoff < 90 if change else cutoff == -math.inf


def test_a_key_that_cannot_matter_is_never_run():
    machine = Machine(0, {})
    machine.useless_keys = {"c": "the job made no dataset"}
    machine.search()
    assert {key for change in machine.tried for key in change} == set(NAMES) - {"c"}


def test_a_crash_a_hang_or_an_early_end_loses_and_the_search_goes_on():
    search = Machine(0, {"a": "hangs", "b": "crashes", "c": "stops", "j": 1.5}).search()
    assert search.best.change == {"j": True}
    assert [one.verdict for one in search.candidates[:3]] == ["did not finish", "crashed", "ended after 1 of 99 steps"]


@pytest.mark.parametrize("budget", range(24, 60, 5))
def test_a_short_budget_is_kept_and_claims_nothing_unconfirmed(budget):
    best = Machine(budget, {"c": 1.4}).search(budget).best
    assert best.verdict == (CONFIRMED if "c" in best.change else "your profile")


def test_a_small_budget_is_spent_on_the_first_candidates():
    machine = Machine(0, {"b": 1.5}, noise=0.02)
    machine.accepts_small_budget = True
    search = machine.search(16)
    assert search.best.change == {"b": True}
    assert search.candidates[len(NAMES) - 1].verdict == "out of time before a verdict"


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


@pytest.mark.parametrize(("t", "degrees_of_freedom", "p"), [(2.132, 4, 0.05), (3.365, 5, 0.01), (4.144, 10, 0.001)])
def test_the_t_test_agrees_with_the_tables(t, degrees_of_freedom, p):
    assert search.p_value(t, 1, degrees_of_freedom) == pytest.approx(p, rel=0.1)
