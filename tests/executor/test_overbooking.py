"""The memory limits of live processes never add up to more than a card without a warning.

The workers are real processes in real pools. Each is seated and planned as at its first listing of devices, on the
simulated driver, but none imports TensorFlow.
"""

import collections

import pytest

from support.pools import POOLS, celery
from support.pools_puppet import race
from support.pools_servers import Gunicorn, Uvicorn
from support.shell import uuid

UNDER_POOL = ["tfconf", "apply", "pool", "--"]
both_ways_in = pytest.mark.parametrize(
    ("prefix", "env"), [(UNDER_POOL, {}), ([], {"TFCONF_PROFILE": "pool"})], ids=["command", "variable"]
)
WHOLE, HALF = 14336, 6912
OVERBOOKED = "of the 16384 MiB on card 0"
WORKER = """
    import os, time
    from watch import tell
    from tfconf._errors import print_problem
    from tfconf._timeline import Phase
    from tfconf.executor.resolve import resolve
    from tfconf.executor.settle import Preparation
    from tfconf.executor import seating
    from tfconf.executor.inheritance import Inheritance
    from tfconf.plan.planner import make_plan

    def job():
        start = Inheritance(dict(os.environ), sorted(os.sched_getaffinity(0)))
        context = start.context(resolve(start.users_environ, base=start.handed_down())[0], by_variable=True)
        placement, warning = seating.assign(context, Phase.IMPORTED)
        if warning:
            print_problem(seating.as_problem(warning, context.settings))
        context = context.replaced(placement=placement)
        context = context.replaced(listed=context.cards)
        plan = make_plan(context)
        Preparation(start, print_problem).use_cards(context, plan)
        return {card.uuid: plan.decisions["memory.limit"].value for card in context.cards}

    def work(together):
        "Stay alive until that many processes have their limits."
        tell(**job())
        open(f"ready-{os.getpid()}", "w").close()
        while sum(name.startswith("ready-") for name in os.listdir()) < together:
            time.sleep(0.02)
"""


@pytest.fixture(autouse=True)
def one_card(sh):
    sh.gpus("16384")
    sh.write("worker.py", WORKER)


def run(sh, body, definitions="", prefix=UNDER_POOL, env=None):
    script = sh.script(f"""
        import glob, multiprocessing, subprocess, sys, time
        from concurrent.futures import ProcessPoolExecutor
        from worker import work
        WORK = [sys.executable, "-c", "import worker; worker.work(2)"]
        {definitions}
        if __name__ == "__main__":
            {body}
    """)
    return sh.run("timeout", "300", *prefix, "python", script, env=env)


def booked(results):
    return dict(sum(map(collections.Counter, results), collections.Counter()))


def warnings_in(log):
    return [line for line in log.splitlines() if "tfconf: warning" in line]


@pytest.mark.parametrize("outer", ["fork", "spawn"])
@pytest.mark.parametrize("inner", ["fork", "spawn", "forkserver"])
def test_nested_pools_share_as_a_flat_pool_does(sh, outer, inner):
    sh.gpus("16384,16384")
    definitions = f"""def search(_):
            with ProcessPoolExecutor(2, multiprocessing.get_context({inner!r})) as pool:
                list(pool.map(work, [4, 4]))"""
    body = f"list(ProcessPoolExecutor(2, multiprocessing.get_context({outer!r})).map(search, range(2)))"
    result = run(sh, body, definitions)
    assert sorted(result.each_seen, key=str) == [{uuid(card): HALF} for card in (0, 0, 1, 1)]
    assert result.warnings == []


def test_inner_pools_of_different_sizes_each_divide_their_parents_card(sh):
    sh.gpus("16384,16384")
    # A worker that leaves a pool of its own open can hang at exit, with or without tfconf.
    definitions = """def search(size):
            with ProcessPoolExecutor(size) as pool:
                list(pool.map(work, [3] * size))"""
    result = run(sh, "list(ProcessPoolExecutor(2).map(search, [1, 2]))", definitions)
    assert sorted(booked(result.each_seen).values()) == [2 * HALF, WHOLE]
    assert result.warnings == []


@pytest.mark.parametrize(
    "body",
    [
        "for _ in range(3): multiprocessing.get_context('fork').Process(target=work, args=[3]).start()",
        "for _ in range(2): multiprocessing.get_context('spawn').Process(target=work, args=[2]).start()",
        "[each.wait() for each in [subprocess.Popen(WORK), subprocess.Popen(WORK)]]",
        "list(ProcessPoolExecutor(2).map(subprocess.check_call, [WORK, WORK]))",
    ],
    ids=["forked", "spawned", "subprocesses", "subprocesses of a pool's workers"],
)
@both_ways_in
def test_an_unknown_pool_gets_one_warning_that_asks_for_the_count(sh, body, prefix, env):
    [warning] = run(sh, body, prefix=prefix, env=env).warnings
    assert "set workers.count to" in warning


@pytest.mark.parametrize(
    "body",
    [
        "for _ in range(2): multiprocessing.Process(target=work, args=[2]).start()",
        "[each.wait() for each in [subprocess.Popen(WORK), subprocess.Popen(WORK)]]",
        "[each.wait() for each in [subprocess.Popen(['timeout', '300', *WORK]) for _ in range(2)]]",
        "[each.wait() for each in [subprocess.Popen(['sh', '-c', '$0 $1 \"$2\"; :', *WORK]) for _ in range(2)]]",
    ],
    ids=["forked", "subprocesses", "each under timeout", "each under a shell"],
)
@both_ways_in
def test_an_unknown_pool_is_warned_on_a_host_with_no_card_too(sh, body, prefix, env):
    [warning] = run(sh, body, prefix=prefix, env=env | {"CUDA_VISIBLE_DEVICES": "-1"}).warnings
    assert "tfconf does not know their pool" in warning


def test_a_tuners_chief_takes_no_seat_and_books_nothing(sh):
    sh.gpus("16384,16384")
    definitions = """def start(name, together):
            command = ["env", f"KERASTUNER_TUNER_ID={name}", *WORK[:2], f"import worker; worker.work({together})"]
            return subprocess.Popen(command)"""
    body = """chief = start("chief", 3)
            while not glob.glob("ready-*"):
                time.sleep(0.02)
            [each.wait() for each in [start("tuner0", 3), start("tuner1", 3), chief]]"""
    result = run(
        sh, body, definitions, prefix=["tfconf", "apply", "pool", "--set", "workers.count=2", "--strict", "--"]
    )
    assert sorted(result.each_seen[1:], key=str) == [{uuid(0): WHOLE}, {uuid(1): WHOLE}]
    assert result.warnings == []


def test_the_count_that_the_warning_asks_for_mends_it(sh):
    body = "for _ in range(2): multiprocessing.Process(target=work, args=[2]).start()"
    result = run(sh, body, prefix=["tfconf", "apply", "pool", "--set", "workers.count=2", "--"])
    assert booked(result.each_seen) == {uuid(0): 2 * HALF}
    assert result.warnings == []


def test_two_pools_at_once_get_one_warning(sh):
    body = """pools = [ProcessPoolExecutor(2), ProcessPoolExecutor(2)]
            [future.result() for future in [pool.submit(work, 4) for pool in pools * 2]]"""
    [warning] = run(sh, body).warnings
    assert OVERBOOKED in warning


@pytest.mark.parametrize(("limit", "warnings"), [("60%", 1), ("50%", 0), ("10GiB", 0)])
def test_percentages_are_added_up_and_plain_sizes_are_not(sh, limit, warnings):
    body = "list(ProcessPoolExecutor(2).map(work, [2, 2]))"
    assert len(run(sh, body, prefix=["tfconf", "apply", "--set", f"memory.limit={limit}", "--"]).warnings) == warnings


@pytest.mark.parametrize("limit", ["60%", "10GiB"])
def test_a_strict_process_that_would_overbook_is_refused_and_books_nothing(sh, limit):
    strict = ["tfconf", "apply", "--strict", "--set", f"memory.limit={limit}", "--", "python"]
    first = sh.start(*strict, sh.script("import worker; worker.work(1); input()"))
    first.stdout.readline()
    script = "import worker; tell(errors=[error_of(worker.job), error_of(worker.job)]); input()"
    refused = sh.start(*strict, sh.script(script))
    assert refused.stdout.readline().count(OVERBOOKED) == 2
    sh.finish(first, stdin="\n")
    assert sh.run(*strict, sh.script("import worker; worker.work(1)")).err == ""


@pytest.mark.parametrize("kind", [Gunicorn, Uvicorn])
def test_a_server_that_grows_gets_one_warning(sh, kind):
    with kind(sh, UNDER_POOL, {}, WORKER, 2) as server:
        server.ask()
        assert warnings_in(server.err) == []
        server.grow()
        assert booked(server.ask().values())[uuid(0)] > 16384
    [warning] = warnings_in(server.err)
    assert OVERBOOKED in warning


def test_a_dask_cluster_that_grows_gets_one_warning(sh, loopback):
    body = """from distributed import Client, LocalCluster
            options = dict(host="127.0.0.1", dashboard_address=None)
            options["scheduler_kwargs"] = dict(dashboard_address="127.0.0.1:0")
            with LocalCluster(n_workers=1, **options) as cluster, Client(cluster, timeout=300) as client:
                [first] = client.run(work, 1)
                cluster.scale(2)
                client.wait_for_workers(2)
                client.run(work, 2, workers=list(client.nthreads().keys() - {first}))"""
    [warning] = run(sh, body, env=loopback).warnings
    assert f"add up to {WHOLE + HALF} {OVERBOOKED}" in warning


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_celerys_autoscaler_is_divided_by_its_maximum(sh, method):
    ran = celery(sh, UNDER_POOL, {}, WORKER, 1, method=method, size_option="--autoscale=2,1")
    assert ran.results == [{uuid(0): HALF}]


@pytest.mark.parametrize(
    "body",
    [
        "work(1)",
        "work(1); subprocess.run(WORK, check=True)",
        "work(1); os.execv(sys.executable, [*WORK[:2], 'import worker; worker.work(1)'])",
        "for _ in range(2): subprocess.run([*WORK[:2], 'import worker; worker.work(1)'], check=True)",
        "multiprocessing.Pool(2, maxtasksperchild=1).map(work, [1] * 6, 1)",
    ],
    ids=["alone", "a parent and one subprocess", "after exec", "one after another", "replaced workers"],
)
def test_limits_that_do_not_compete_get_no_warning(sh, body):
    result = run(sh, body)
    assert result.each_seen
    assert result.warnings == []


def test_an_unusable_lease_folder_gets_a_warning_in_any_pool(sh):
    (sh.folder / "leases").write_text("a file")
    in_known_pool, *_ = warnings_in(POOLS["pool-spawn"](sh, UNDER_POOL, {}, WORKER, 2).err)
    assert "no cores or cards of its own" in in_known_pool
    body = "for _ in range(2): multiprocessing.Process(target=work, args=[2]).start()"
    in_unknown_pool, *_ = run(sh, body).warnings
    assert "cannot check that the limits of all processes fit" in in_unknown_pool


def test_processes_that_book_together_each_see_all_before_them(sh):
    book = "len(bookings.book('card', 100, FOLDER)[1])"
    assert sorted(race(sh, book, 8).values()) == list(range(8))
