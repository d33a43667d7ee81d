"""What `auto` does to a tf.data pipeline, and whether the report says so."""

import pytest

from support.build import since
from support.plans import plan
from support.shell import worker

pytestmark = pytest.mark.without_keras
CALLS_AT_ONCE = """
    import threading, time, tensorflow as tf, tfconf
    inside, counts = set(), []
    def wait(row):
        inside.add(threading.get_ident())
        counts.append(len(inside))
        time.sleep(0.02)
        inside.discard(threading.get_ident())
        return row
    rows = tf.data.Dataset.range(1000).map(lambda row: tf.numpy_function(wait, [row], tf.int64), tf.data.AUTOTUNE)
    list(rows.batch(100))
    tell(at_once=max(counts), settings=tfconf.apply("p.yaml").to_dict()["settings"])
"""


@pytest.mark.tensorflow
@pytest.mark.compiler
def test_auto_threads_report_the_number_that_bounds_an_autotuned_map(sh, many_cores):
    profile = "data: {threads: auto}\nthreads: {intra_op: auto}"
    seen = sh.under(profile, CALLS_AT_ONCE, "fork", env=many_cores | worker(0, 32)).seen
    cpu_budget = seen["settings"]["threads.intra_op"]["actual"]
    assert cpu_budget == 2
    assert seen["at_once"] > cpu_budget
    assert seen["at_once"] <= seen["settings"]["data.threads"]["actual"]


def test_auto_ram_leaves_a_lone_unconfined_job_to_tensorflow():
    decision = plan({"data.ram": "auto"}, ram_mib=65536).decisions["data.ram"]
    assert list(decision.steps) == []
    assert "left to TensorFlow" in decision.reason


# The host seems to have 64 MiB free at first, and then all of its memory.
ON_A_BUSY_HOST = """
    import resource, time, tfconf
    sysconf = os.sysconf
    os.sysconf = lambda name: (64 << 20) // sysconf("SC_PAGE_SIZE") if name == "SC_AVPHYS_PAGES" else sysconf(name)
    tfconf.apply({"data.ram": "auto"})
    import tensorflow as tf
    rows = tf.data.Dataset.range(10**6).map(lambda x: tf.fill([1 << 20], x)).prefetch(-1)  # Each row has 8 MiB.
    rows, before = iter(rows), resource.getrusage(0).ru_maxrss
    for burst in range(7):  # Each burst empties the buffer, so the autotuner doubles it.
        time.sleep(0.4)
        for _ in range(2 << burst):
            next(rows)
    tell(buffered=(resource.getrusage(0).ru_maxrss - before) >> 10)
    os.sysconf = sysconf
    tell(planned_again=tfconf.apply({"data.ram": "auto"}).to_dict()["settings"]["data.ram"]["actual"])
"""


@pytest.mark.tensorflow
@since(2, 15, reason="lets prefetch pass the budget")
def test_auto_ram_is_at_most_half_of_the_free_memory_and_then_stays(sh):
    unpooled = {"MALLOC_MMAP_THRESHOLD_": "65536"}  # Otherwise malloc keeps what is freed.
    seen = sh.python(ON_A_BUSY_HOST, env=unpooled | worker(0, 2)).seen
    assert seen["buffered"] < 80
    assert seen["planned_again"] == 32
