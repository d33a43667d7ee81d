"""Real servers and pools, with real TensorFlow in each worker."""

import textwrap

import pytest

from support.pools import POOLS, Ran
from support.pools_servers import Gunicorn

pytestmark = [pytest.mark.gpu, pytest.mark.two_cpus, pytest.mark.without_keras]
UNDER_POOL = ["tfconf", "apply", "pool", "--"]
PLACEMENT = """
    import tensorflow as tf

    def job():
        gpus = touch_gpus()
        import threadpoolctl
        blas = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        intra_op = tf.config.threading.get_intra_op_parallelism_threads()
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        return {"cpus": affinities(), "gpus": gpus, "mask": mask, "threads": [intra_op, blas]}
"""
TWO_CPUS = ["taskset", "-c", "0,1"]
APART = [{"cpus": [[n]], "gpus": 1, "mask": str(n), "threads": [1, 1]} for n in (0, 1)]


def in_order(results):
    return sorted(results, key=lambda result: str(result["mask"]))


@pytest.fixture
def preloaded(forks):
    """Returns a function that gives a parent of pools, which has imported TensorFlow and has no lease folder."""

    def get(cards=None):
        parent = forks("extends: pool", cards=cards, prefix=TWO_CPUS)
        parent.sh.run("rm", "-rf", "leases")
        return parent

    return get


IN_TWO_WORKERS = """
import multiprocessing
fork = multiprocessing.get_context("fork")
both = fork.Barrier(2)
def meet(_):
    result = job()
    both.wait(300)
    return result
with fork.Pool(2) as pool:
    tell(results=pool.map(meet, range(2), 1))
"""


def in_two_workers(parent, source):
    result = parent.run(textwrap.dedent(source) + IN_TWO_WORKERS)
    return Ran(result.seen["results"], result.err)


def warnings_in(log):
    return [line for line in log.splitlines() if "tfconf: warning" in line]


@pytest.mark.parametrize(
    ("kind", "way", "preload"),
    [
        ("uvicorn", "command", False),
        ("celery", "variable", True),
        ("joblib-loky", "variable", False),
        ("dask", "command", False),
    ],
)
def test_each_worker_gets_one_core_and_one_card(sh, loopback, kind, way, preload):
    """gunicorn has the next test. tests/host shows that a worker knows its pool, whichever way it was started."""
    sh.gpus("12288,12288")
    prefix, env = (UNDER_POOL, {}) if way == "command" else ([], {"TFCONF_PROFILE": "pool"})
    ran = POOLS[kind](sh, [*TWO_CPUS, *prefix], env | loopback, PLACEMENT, 2, preload=preload)
    assert (in_order(ran.results), warnings_in(ran.err)) == (APART, [])
    assert sorted(sh.driver_log("context")) == [(0, 0), (1, 0)]


def test_a_killed_worker_a_reload_and_a_second_server(sh):
    sh.gpus("12288,12288")
    arguments = sh, [*TWO_CPUS, *UNDER_POOL], {}, PLACEMENT, 2
    with Gunicorn(*arguments, preload=True) as server, Gunicorn(*arguments, preload=True) as other:
        before = server.ask()
        assert in_order(before.values()) == in_order(other.ask().values()) == APART
        server.kill(max(before, key=lambda pid: before[pid]["mask"]))
        assert in_order(server.ask().values()) == APART
        server.reload()
        assert in_order(server.ask().values()) == APART


@pytest.mark.mpi
def test_a_pool_inside_mpirun(sh, loopback):
    sh.gpus("12288,12288,12288,12288")
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
    ran = POOLS["pool-fork"](sh, [*TWO_CPUS, *mpirun, *UNDER_POOL], loopback, PLACEMENT, 2, preload=True)
    assert [(one["mask"], one["cpus"]) for one in in_order(ran.results)] == [(str(n), [[n // 2]]) for n in range(4)]


def test_without_a_count_nothing_is_divided_and_the_pool_gets_one_warning(sh):
    sh.gpus("12288,12288")
    prefix = [*TWO_CPUS, "tfconf", "apply", "pool", "--set", "workers.count=null", "--"]
    ran = POOLS["pool-fork"](sh, prefix, {}, PLACEMENT, 3, preload=True)
    assert [(one["cpus"], one["gpus"]) for one in ran.results] == [([[0, 1]], 2)] * 3
    [warning] = warnings_in(ran.err)
    assert "set workers.count to auto" in warning

    prefix[prefix.index("workers.count=null")] = "workers.count=1"
    prefix[-1:] = ["--set", "memory.limit=40%", "--"]
    assert warnings_in(POOLS["pool-fork"](sh, prefix, {}, PLACEMENT, 2, preload=True).err) == []


MEET_AND_TELL = """
    import time
    seen = job()
    open(f"done-{os.getpid()}", "w")
    while sum(name.startswith("done-") for name in os.listdir()) < 2:
        time.sleep(0.05)
    tell(**seen)
"""


def test_a_number_serves_any_pool_through_wrappers(sh):
    sh.gpus("12288,12288")
    sh.write("p.yaml", "extends: pool\nworkers: {count: 2}")
    line = f"seq 2 | TFCONF_PROFILE=p.yaml xargs -P2 -n1 sh -c 'python {sh.script(PLACEMENT + MEET_AND_TELL)}; true'"
    result = sh.run(*TWO_CPUS, "sh", "-c", line)
    assert (in_order(result.each_seen), result.warnings) == (APART, [])


def test_with_no_common_ancestor_it_divides_warns_and_does_not_pin(sh):
    sh.gpus("12288,12288")
    script = sh.script(PLACEMENT + "\n    tell(**job())")
    result = sh.run(*TWO_CPUS, "tfconf", "apply", "pool", "--set", "workers.count=2", "--", "python", script)
    assert result.seen == {"cpus": [[0, 1]], "gpus": 2, "mask": None, "threads": [1, 1]}
    [warning] = result.warnings
    assert "siblings cannot be found" in warning


def test_a_workers_child_is_placed_as_it_is_and_a_scripts_own_call_wins(sh):
    sh.gpus("12288,12288")
    child = sh.script("import tensorflow; touch_gpus(); print(affinities(), os.environ['CUDA_VISIBLE_DEVICES'])")
    source = f"""
        import subprocess, sys, tensorflow as tf
        def job():
            tf.config.threading.set_intra_op_parallelism_threads(30)
            threads = threads_started()
            own = f"{{affinities()}} {{os.environ['CUDA_VISIBLE_DEVICES']}}"
            return threads >= 30, own == subprocess.check_output([sys.executable, {child!r}], text=True).strip()
    """
    assert POOLS["executor-fork"](sh, [*TWO_CPUS, *UNDER_POOL], {}, source, 2, preload=True).results == [[True] * 2] * 2


@pytest.mark.parametrize(
    ("in_parent", "cause", "cpus"),
    [
        ("tf.config.list_physical_devices()", "the parent had listed devices before the fork", [[[0]], [[1]]]),
        ("tf.constant(1)", "the parent had started TensorFlow before the fork", [[[0, 1]]] * 2),
    ],
)
def test_a_fork_after_cuda_has_started_gets_one_warning(preloaded, in_parent, cause, cpus):
    source = f"import tensorflow as tf\n{in_parent}\ndef job():\n    tf.constant(1)\n    return affinities()"
    ran = in_two_workers(preloaded(), source)
    [warning] = warnings_in(ran.err)
    assert cause in warning
    assert "or start them with spawn" in warning
    assert sorted(ran.results) == cpus


def test_with_an_unusable_lease_folder_a_pool_divides_warns_and_does_not_pin(preloaded):
    parent = preloaded("16384,16384")
    (parent.sh.folder / "leases").write_text("a file")
    ran = in_two_workers(parent, PLACEMENT)
    assert ran.results == [{"cpus": [[0, 1]], "gpus": 2, "mask": None, "threads": [1, 1]}] * 2
    assert ["Not a directory; set TFCONF_LEASE_DIR" in warning for warning in warnings_in(ran.err)] == [True] * 2


@pytest.mark.parametrize(("kind", "imports"), [("joblib-loky", ""), ("joblib-loky", "import tensorflow"), ("dask", "")])
def test_auto_never_raises_a_pools_own_blas_limit(sh, loopback, kind, imports):
    source = f"""
        import numpy, threadpoolctl
        def job():
            {imports}
            return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
    """
    prefix = [*TWO_CPUS, "tfconf", "apply", "--set", "threads.blas=auto", "--"]
    ran = POOLS[kind](sh, prefix, loopback, source, 2)
    assert (ran.results, warnings_in(ran.err)) == ([1, 1], [])


def test_the_blas_limit_holds_when_a_second_thread_lists_devices_first(preloaded):
    source = """
        import threading, threadpoolctl, tensorflow as tf
        def job():
            (thread := threading.Thread(target=tf.config.list_physical_devices)).start()
            thread.join()
            tf.add(1, 2)
            return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
    """
    ran = in_two_workers(preloaded(), source)
    assert ran.results == [1, 1]
    assert warnings_in(ran.err) == []


def test_nested_pools_divide_the_cards_and_unknown_workers_get_one_warning(preloaded):
    result = preloaded("16384,16384").run("""
        import multiprocessing, sys, tensorflow as tf
        from concurrent.futures import ProcessPoolExecutor

        fork = multiprocessing.get_context("fork")
        two, four = fork.Barrier(2), fork.Barrier(4)

        def work(barrier):
            cards = tf.config.list_physical_devices("GPU")
            limits = [tf.config.get_logical_device_configuration(card)[0].memory_limit for card in cards]
            tell(mask=os.environ.get("CUDA_VISIBLE_DEVICES"), limits=limits)
            barrier.wait(300)

        def inner(_):
            work(four)

        def outer(_):
            with ProcessPoolExecutor(2, fork) as pool:
                list(pool.map(inner, range(2)))

        with ProcessPoolExecutor(2, fork) as pool:
            list(pool.map(outer, range(2)))
        print("unknown workers", file=sys.stderr, flush=True)
        for _ in range(2):
            fork.Process(target=work, args=[two]).start()
    """)
    assert in_order(result.each_seen[:4]) == [{"mask": str(card), "limits": [6912]} for card in (0, 0, 1, 1)]
    [warning] = warnings_in(result.err.partition("unknown workers")[2])
    assert "set workers.count to" in warning
    assert len(result.warnings) == 1


def test_a_pool_that_never_starts_tensorflow_is_left_alone(preloaded):
    source = "import tensorflow\ndef job():\n    return affinities()"
    parent = preloaded()
    ran = in_two_workers(parent, source)
    assert (ran.results) == ([[[0, 1]]] * 2)
    assert (parent.sh.folder / "leases").exists() is False


def test_each_worker_leases_its_own_card_and_a_reload_succeeds(sh):
    sh.gpus("12288,12288:9000,12288")
    prefix = ["tfconf", "apply", "--set", "gpus.visible=free", "--set", "gpus.lease=worker", "--"]
    with Gunicorn(sh, prefix, {}, PLACEMENT, 2, preload=True) as server:
        for _ in range(2):
            assert sorted(one["mask"] for one in server.ask().values()) == ["0", "2"]
            assert "leased by another job" in sh.run(*prefix, "true", code=1).err
            server.reload()
    assert sh.run(*prefix, "printenv", "CUDA_VISIBLE_DEVICES").out.strip() == "0"  # not Python: before exec
    assert sh.run(*prefix, "python", "-c", "import os; print(os.getenv('CUDA_VISIBLE_DEVICES'))").out == "None\n"


def test_rays_variables_are_a_share_and_not_the_scripts_choice(sh):
    sh.gpus("12288,12288")
    script = """
        os.environ.update(CUDA_VISIBLE_DEVICES="1", OMP_NUM_THREADS="1")  # as Ray does before each task
        import tensorflow as tf
        touch_gpus()
        tell(threads=tf.config.threading.get_intra_op_parallelism_threads())
    """
    result = sh.under(
        "extends: pool\nmemory: {limit: 1GiB}", script, "variable", env={"RAY_RAYLET_PID": "1", "RAY_JOB_ID": "1"}
    )
    assert (result.seen, sh.driver_log("context"), result.warnings) == ({"threads": 1}, [(1, 0)], [])
