import collections
import itertools
import os
import types

import pytest

from tfconf.locks import lock_files

from support.pools_puppet import Puppet, race


def seat(count, group="g"):
    return f"seats.take({group!r}, {count}, FOLDER)"


def test_each_worker_has_one_seat_and_groups_do_not_share(sh):
    first, second = Puppet(sh), Puppet(sh)
    assert [worker.ask(seat(3)) for worker in (first, second, first, second)] == [0, 1, 0, 1]
    assert Puppet(sh).ask(seat(3, "other")) == 0


def test_a_replacement_gets_the_seat_of_the_dead_worker(sh):
    workers = [Puppet(sh) for _ in range(3)]
    assert [worker.ask(seat(3)) for worker in workers] == [0, 1, 2]
    workers[1].kill()
    assert Puppet(sh).ask(seat(3)) == 1


@pytest.mark.parametrize("start", ["fork()", "spawn()"])
def test_a_seat_does_not_pass_to_children(sh, start):
    worker = Puppet(sh)
    assert worker.ask(seat(3)) == 0
    worker.ask(start)
    assert worker.ask(seat(3)) == 1
    worker.kill()
    assert Puppet(sh).ask(seat(3)) == 0


def test_a_seat_survives_exec(sh):
    first, second = Puppet(sh), Puppet(sh)
    assert [first.ask(seat(3)), second.ask(seat(3))] == [0, 1]
    first.kill()
    for _ in range(2):
        second.ask("restart()")
        assert second.ask(seat(3)) == 1
    assert [Puppet(sh).ask(seat(3)) for _ in range(2)] == [0, 2]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_reload_ends_evenly_in_whatever_order_the_old_workers_die(sh, order):
    old, new = [Puppet(sh) for _ in range(3)], [Puppet(sh) for _ in range(3)]
    assert [worker.ask(seat(3)) for worker in old] == [0, 1, 2]
    taken = []
    for worker, dying in zip(new, order, strict=True):
        taken.append(worker.ask(seat(3)))
        old[dying].kill()
    assert sorted(taken) == [0, 1, 2]


def test_forty_workers_race_and_the_seats_of_the_killed_come_back(sh):
    seated = race(sh, seat(40), 40)
    assert sorted(seated.values()) == list(range(40))
    killed = list(seated)[::4]
    for worker in killed:
        worker.kill()
    assert sorted(race(sh, seat(40), 10).values()) == sorted(seated[worker] for worker in killed)
    assert [(file.name, file.stat().st_size) for file in (sh.folder / "leases").iterdir()] == [("marks", 0)]


def test_160_workers_that_start_at_once_get_160_seats(sh):
    script = """
        from tfconf.locks import seats
        (start, go), (answers, answer), (end, finish) = os.pipe(), os.pipe(), os.pipe()
        for _ in range(160):
            if not os.fork():
                os.close(go), os.close(finish), os.read(start, 1)
                os.write(answer, bytes([seats.take("g", 160, os.environ["TFCONF_LEASE_DIR"])]))
                os.read(end, 1), os._exit(0)
        os.close(go)
        tell(seats=sorted(os.read(answers, 1)[0] for _ in range(160)))
    """
    assert sh.python(script).seen == {"seats": list(range(160))}


@pytest.mark.parametrize(("holders", "gets_lock"), [(range(1, 160), True), ([7] * 160, False)], ids=["moving", "stuck"])
def test_a_turn_is_waited_for_as_long_as_the_queue_moves(monkeypatch, holders, gets_lock):
    monkeypatch.setattr(lock_files, "time", types.SimpleNamespace(monotonic=itertools.count().__next__, sleep=bool))
    queue, locked = iter(holders), []
    with lock_files.taking_turn(lambda: not locked.append(True), lambda: None, 10, lambda: next(queue, None)):
        assert bool(locked) == gets_lock


def test_extra_workers_double_up_evenly(sh):
    assert collections.Counter(race(sh, seat(3), 12).values()) == {0: 4, 1: 4, 2: 4}


def test_one_live_sibling_speaks_for_the_group(sh):
    answers = race(sh, "seats.is_first_to_say('g', 'topic', FOLDER)", 8)
    [speaker] = [worker for worker, speaks in answers.items() if speaks]
    other = Puppet(sh)
    assert other.ask(
        "seats.is_first_to_say('g', 'other', FOLDER), seats.is_first_to_say('other', 'topic', FOLDER)"
    ) == [True, True]
    speaker.kill()
    assert other.ask("seats.is_first_to_say('g', 'topic', FOLDER)")


def test_a_worker_learns_whether_a_live_sibling_has_started(sh):
    first, second, meet = Puppet(sh), Puppet(sh), "seats.meets_sibling('g', FOLDER)"
    assert [first.ask(meet), first.ask(meet), second.ask(meet)] == [False, False, True]
    assert not Puppet(sh).ask("seats.meets_sibling('other', FOLDER)")
    first.kill()
    assert not second.ask(meet)


@pytest.mark.parametrize(
    ("name", "plant", "cause"),
    [
        ("leases", lambda path: path.write_text(""), "Not a directory"),
        ("leases", lambda path: path.symlink_to("."), "it is a symbolic link"),
        ("leases/marks", lambda path: path.symlink_to("../made"), "marks cannot be opened: it is a symbolic link"),
        ("leases/marks", os.mkfifo, "marks is not a plain file"),
    ],
)
def test_an_unusable_folder_gives_no_seat_and_silences_no_worker(sh, name, plant, cause):
    (sh.folder / name).parent.mkdir(exist_ok=True)
    plant(sh.folder / name)
    worker = Puppet(sh)
    assert f"{cause}; set TFCONF_LEASE_DIR" in worker.ask(seat(2))
    assert not worker.ask("seats.meets_sibling('g', FOLDER)")
    assert worker.ask("seats.is_first_to_say(FOLDER, 'topic', FOLDER)")
    assert not (sh.folder / "made").exists()


@pytest.mark.root
def test_another_user_can_take_a_seat_whatever_the_first_ones_umask(sh):
    assert Puppet(sh, umask=0o077).ask(seat(2)) == 0
    # That user may not be able to read this interpreter or reach this folder, so it starts as root.
    other = "os.chdir(FOLDER), os.setuid(65534), seats.take('g', 2, '.')"
    assert Puppet(sh).ask(other)[-1] == 1
