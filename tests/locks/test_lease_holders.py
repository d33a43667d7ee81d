import collections
import fcntl
import os
import shutil

import pytest

from support.pools_puppet import Puppet, race

LEASED = "is leased by another job"
AS_WORKER = "job='j', per_worker=True"


def is_free(sh, card):
    other = Puppet(sh)
    got = other.ask(f"lease({card!r})")
    other.kill()
    return got == card


@pytest.mark.parametrize("start", ["spawn()", "fork()"])
def test_a_child_holds_the_lease_after_its_parent_has_gone(sh, start):
    job = Puppet(sh)
    assert job.ask("lease('a', job='j')") == "a"
    job.ask(start)
    assert job.ask("leases.keep(['a'], 'j', FOLDER)") == {}
    job.kill()
    assert not is_free(sh, "a")
    job.ask("leases.release()")
    assert is_free(sh, "a")


def test_a_late_child_takes_the_lease_again_or_learns_which_card_is_lost(sh):
    job = Puppet(sh)
    assert job.ask("lease('ab', 2, job='j')") == "ab"
    job.ask("spawn()")
    job.kill()
    assert Puppet(sh).ask("lease('b', job='other')") == "b"
    assert job.ask("leases.keep(['a', 'b'], 'j', FOLDER)") == {"b": LEASED}
    assert not is_free(sh, "a")
    assert Puppet(sh).ask("leases.keep(['a'], 'j', FOLDER)") == {}


def test_a_lease_that_the_program_closed_is_taken_again(sh):
    job = Puppet(sh)
    job.ask("lease('a', job='j'), os.closerange(3, 1000)")
    assert is_free(sh, "a")
    assert job.ask("leases.keep(['a'], 'j', FOLDER)") == {}
    assert not is_free(sh, "a")


def test_a_lease_that_cannot_be_checked_is_not_kept(sh):
    sh.write("leases", "")
    assert "cannot be checked" in Puppet(sh).ask("leases.keep(['a'], 'j', FOLDER)")["a"]


def test_forked_workers_take_a_card_each(sh):
    job = Puppet(sh)
    assert job.ask(f"lease('ab', {AS_WORKER})") == job.ask(f"lease('ab', {AS_WORKER})") == "a"
    job.ask("fork()")
    assert job.ask(f"lease('ab', {AS_WORKER})") == "b"


def test_a_worker_shares_a_siblings_busy_card_but_never_another_jobs(sh):
    assert Puppet(sh).ask("lease('a', job='other')") == "a"
    assert LEASED in Puppet(sh).ask(f"lease('a', {AS_WORKER})")
    assert Puppet(sh).ask(f"lease('ab', {AS_WORKER})") == "b"
    assert Puppet(sh).ask(f"lease('abc', busy='bc', {AS_WORKER})") == "b"
    assert LEASED in Puppet(sh).ask("lease('b', job='j')")


@pytest.mark.parametrize("first_to_go", [0, 1])
def test_a_reload_leaves_a_worker_on_each_card(sh, first_to_go):
    old = [Puppet(sh), Puppet(sh)]
    assert [worker.ask(f"lease('ab', {AS_WORKER})") for worker in old] == ["a", "b"]
    assert Puppet(sh).ask(f"lease('ab', {AS_WORKER})") == "a"
    old[first_to_go].kill()
    assert Puppet(sh).ask(f"lease('ab', {AS_WORKER})") == "b"


def test_forty_jobs_race_and_the_cards_of_the_killed_come_back(sh):
    cards = "abcdefghijklmnopqrstuvwxyzABCDEF"
    answers = race(sh, f"lease({cards!r})", 40)
    holders = {job: card for job, card in answers.items() if len(card) == 1}
    assert sorted(holders.values()) == sorted(cards)
    killed = list(holders)[::4]
    for job in killed:
        job.kill()
    refused = [job.send(f"lease({cards!r})") for job in answers if job not in holders]
    assert sorted(job.read() for job in refused) == sorted(holders[job] for job in killed)


def test_forty_workers_race_and_are_spread_evenly(sh):
    answers = race(sh, f"lease('abcd', {AS_WORKER})", 40)
    assert collections.Counter(answers.values()) == dict.fromkeys("abcd", 10)
    for worker in answers:
        worker.kill()
    assert Puppet(sh).ask("lease('abcd', 4)") == "abcd"


@pytest.mark.root
def test_a_folder_that_this_user_cannot_write_in_is_not_waited_for(sh):
    (sh.folder / "leases").mkdir(mode=0o755)
    job = Puppet(sh)
    job.ask("os.chdir(FOLDER), os.setuid(65534), globals().update(FOLDER='.')")
    assert "for leases: the file a cannot be opened: Permission denied" in job.ask("lease('a', wait=3600)")


def test_looking_tells_other_jobs_leases_from_this_jobs(sh):
    job, other, stranger = Puppet(sh), Puppet(sh), Puppet(sh)
    assert job.ask("lease('a', job='j')") == "a"
    assert other.ask("lease('b', job='other')") == "b"
    assert stranger.ask("leases.leased_by_others('abc', 'j', FOLDER)") == ["b"]
    assert stranger.ask("leases.leased_by_others('abc', None, FOLDER)") == ["a", "b"]
    other.kill()
    assert stranger.ask("leases.leased_by_others('abc', None, FOLDER)") == ["a"]
    shutil.rmtree(sh.folder / "leases")
    assert stranger.ask("leases.leased_by_others('abc', None, FOLDER)") == ["a"]
    assert job.ask("leases.leased_by_others('abc', 'j', FOLDER)") == []
    assert not (sh.folder / "leases").exists()


def test_looking_takes_no_lock_and_waits_for_nothing(sh):
    assert Puppet(sh).ask("lease('a')") == "a"
    sh.write("leases/b", "")
    os.mkfifo(sh.folder / "leases/c")
    looker = Puppet(sh)
    looker.ask("globals().update(calls=[]), sys.addaudithook(lambda *call: calls.append(call))")
    assert looker.ask("leases.leased_by_others('abcd', 'j', FOLDER)") == ["a"]
    # Every locking call is audited. Only the two commands that ask about a lock may appear.
    commands = looker.ask("[[event, details[1]] for event, details in calls if event.startswith('fcntl.')]")
    assert set(map(tuple, commands)) == {("fcntl.fcntl", fcntl.F_GETLK), ("fcntl.fcntl", fcntl.F_OFD_GETLK)}
    assert sorted(os.listdir(sh.folder / "leases")) == ["a", "b", "c"]


def test_a_job_is_not_locked_out_by_its_own_removed_lease(sh):
    assert Puppet(sh).ask(f"lease('a', {AS_WORKER})") == "a"
    shutil.rmtree(sh.folder / "leases")
    assert Puppet(sh).ask(f"lease('a', {AS_WORKER})") == "a"
