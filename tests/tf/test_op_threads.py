"""TensorFlow's two thread pools and OpenMP's, measured by the threads that start and the ops that overlap."""

import textwrap

import pytest

from support.shell import compile_c, worker

pytestmark = [pytest.mark.tensorflow, pytest.mark.compiler, pytest.mark.without_keras]


@pytest.fixture
def large_host(forks, many_cores):
    """A process that seems to have 64 CPUs."""
    return forks(env=many_cores)


def configured(host, overrides, script, env=None):
    start = f"import tfconf; os.environ.update({env or {}}); report = tfconf.apply({{}}, {overrides})"
    return host.run(f"{start}\n{textwrap.dedent(script)}").seen


def threads_under(host, overrides, env=None):
    return configured(host, overrides, "tell(threads=threads_started())", env)["threads"]


@pytest.mark.parametrize("key", ["threads.intra_op", "threads.inter_op"])
def test_each_pool_has_its_count_or_one_thread_for_each_cpu(large_host, key):
    with_three = threads_under(large_host, {key: 3})
    assert threads_under(large_host, {key: 10}) == with_three + 7
    assert threads_under(large_host, {key: 0}) == with_three + 61


@pytest.mark.parametrize("key", ["threads.intra_op", "threads.inter_op"])
def test_auto_is_the_workers_share_of_the_cpus(large_host, key):
    one_of_eight = worker(0, 8)
    script = f"tell(threads=threads_started(), budget=report.to_dict()['settings'][{key!r}]['actual'])"
    auto = configured(large_host, {key: "auto"}, script, one_of_eight)
    assert 1 <= auto["budget"] <= 8  # It is less than 8 under a cgroup's quota.
    assert auto["threads"] == threads_under(large_host, {key: auto["budget"]}, one_of_eight)


def test_inter_op_bounds_the_ops_that_run_at_once(large_host):
    script = """
        import threading, time, tensorflow as tf
        inside, counts = set(), []
        def slow(number):
            inside.add(threading.get_ident())
            counts.append(len(inside))
            time.sleep(0.2)
            inside.discard(threading.get_ident())
            return number
        tf.function(lambda x: [tf.numpy_function(slow, [x + n], tf.int32, stateful=False) for n in range(9)])(
            tf.constant(0)
        )
        tell(at_once=max(counts))
    """
    assert configured(large_host, {"threads.inter_op": 3}, script) == {"at_once": 3}


def test_logical_cpus_share_one_pool(large_host):
    pools = {"threads.intra_op": 20, "threads.inter_op": 2}
    assert threads_under(large_host, pools | {"runtime.cpu_devices": 4}) == threads_under(large_host, pools)


TEAM = """
    int team(void) {
      int threads = 0;
      #pragma omp parallel reduction(+ : threads)
      threads++;
      return threads;
    }
"""


@pytest.mark.parametrize("is_started", [False, True], ids=["loaded-later", "already-started"])
def test_blas_sizes_an_openmp_team(sh, large_host, is_started):
    library = compile_c(sh.folder / "libteam.so", TEAM, "-fopenmp")
    script = f"""
        import ctypes, threading, tfconf
        def load():
            return ctypes.CDLL({str(library)!r})
        if {is_started}:
            load().team()
        tfconf.apply({{"threads": {{"blas": 3}}}})
        tell(team=load().team())
        thread = threading.Thread(target=lambda: tell(in_another_thread=load().team()))
        thread.start(); thread.join()
    """
    seen = large_host.run(script).seen
    assert seen["team"] == 3
    if not is_started:  # An OpenMP that is already loaded keeps a separate limit for each thread.
        assert seen["in_another_thread"] == 3


def test_a_requests_thread_does_not_take_its_own_openmp_limit_for_an_override(sh, large_host):
    library = compile_c(sh.folder / "libteam.so", TEAM, "-fopenmp")
    script = f"""
        import ctypes, threading, tfconf, tensorflow as tf
        team = ctypes.CDLL({str(library)!r}).team
        os.environ.update({worker(0, 64)})
        report = tfconf.apply("pool", {{"logging.level": None, "threads.affinity": None}})
        def request():
            tf.add(1, 2)
            tell(in_request=team(), blas=report.to_dict()["settings"]["threads.blas"])
        thread = threading.Thread(target=request)
        thread.start(); thread.join()
        tell(in_main=team())
    """
    result = large_host.run(script)
    assert result.seen["in_main"] == 1 < result.seen["in_request"]
    assert result.warnings == []
    assert result.seen["blas"]["status"] != "overridden"
    assert "only in the thread that resized it" in result.seen["blas"]["reason"]


@pytest.mark.two_cpus
@pytest.mark.parametrize(
    ("variable", "value", "steps", "is_bound"),
    [
        ("OMP_PROC_BIND", "true", "load(); apply()", True),
        ("OMP_PLACES", "threads", "apply(); load()", True),
        ("OMP_PROC_BIND", "false", "load(); apply()", False),
        ("OMP_PROC_BIND", "true", "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); load(); apply()", False),
    ],
)
def test_the_variable_by_which_openmp_binds_the_job_to_one_core_is_named(sh, variable, value, steps, is_bound):
    library = compile_c(sh.folder / "libteam.so", TEAM, "-fopenmp")
    script = f"""
        import ctypes, tfconf, tensorflow as tf
        def load():
            ctypes.CDLL({str(library)!r})
        def apply():
            tfconf.apply({{"threads": {{"intra_op": "auto"}}}})
        {steps}
        tf.add(1, 2)
        tell(cpus=len(os.sched_getaffinity(0)))
    """
    result = sh.forked(script, {variable: value})
    assert (result.seen["cpus"] == 1) is (value != "false")
    assert [f'{variable}="{value}" has made OpenMP bind' in warning for warning in result.warnings] == [True] * is_bound
