import pytest

from support.pools_puppet import Puppet


def waiter(sh, cards, count=1, busy=""):
    job = Puppet(sh)
    assert job.ask(f"lease({cards!r}, {count}, wait=300, busy={busy!r})").startswith("waiting up to 300s")
    return job


def test_a_large_job_is_not_starved_by_small_ones(sh):
    holder = Puppet(sh)
    assert holder.ask("lease('ab')") == "a"
    large = waiter(sh, "ab", 2)
    small = waiter(sh, "ab")
    holder.kill()
    assert large.read() == "ab"
    large.kill()
    assert small.read() in ("a", "b")


def test_waiters_are_served_in_turn(sh):
    holder = Puppet(sh)
    holder.ask("lease('a')")
    for job in [waiter(sh, "a") for _ in range(4)]:
        holder.kill()
        assert job.read() == "a"
        holder = job


def test_a_waiter_holds_up_only_jobs_that_wait_for_the_same_cards(sh):
    waiter(sh, "ab", 2, busy="a")
    assert "card b goes first to a job that has waited longer" in Puppet(sh).ask("lease('b', wait=300)")
    assert Puppet(sh).ask("lease('bc', wait=300)") == "c"
    assert Puppet(sh).ask("lease('b')") == "b"


@pytest.mark.parametrize("fate", [Puppet.kill, Puppet.stop])
def test_a_dead_or_stopped_waiter_blocks_no_one(sh, fate):
    fate(waiter(sh, "ab", 2, busy="a"))
    assert Puppet(sh).ask("lease('b', wait=300)") == "b"


def test_a_waiter_that_has_stalled_drops_out(sh):
    brief_periods = "setattr(waiting, '_PERIOD_SECONDS', 0.2)"
    stalled, later = Puppet(sh), Puppet(sh)
    stalled.ask(f"{brief_periods}, lease('ab', 2, wait=300, busy='a', say=lambda text: (answer(text), input()))")
    assert later.ask(f"{brief_periods}, lease('b', wait=300, say=len)") == [None, "b"]


def test_a_job_that_gave_up_or_can_never_be_served_blocks_no_one(sh):
    assert "did not get 2" in Puppet(sh).ask("lease('ab', 2, wait=0.1, busy='a', say=len)")
    waiter(sh, "ab", 3)
    assert Puppet(sh).ask("lease('b', wait=300)") == "b"


def test_a_full_stderr_does_not_end_the_wait(sh):
    with open("/dev/full", "w") as full:
        assert "did not get 1" in Puppet(sh, stderr=full).ask("lease('a', wait=1, busy='a', say=None)")
