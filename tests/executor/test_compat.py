import pytest

pytestmark = [pytest.mark.tensorflow, pytest.mark.without_keras]
START = """
from types import SimpleNamespace
from tfconf.compat import initialize_tensorflow
def horovod(rank, size):
    return SimpleNamespace(local_rank=lambda: rank, local_size=lambda: size)
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("arguments", "cards", "warning"),
    [
        ("gpus=' 1,2'", [1, 2], None),
        ("gpus=0, horovod=horovod(1, 2)", [0], None),
        ("gpus=-1", [], None),
        ("horovod=horovod(1, 2)", [1], None),
        ("horovod=horovod(1, 4)", [], "4 local workers, but this host has only 3 GPUs"),
    ],
)
def test_which_gpus_are_used_with_growth(forks, arguments, cards, warning):
    host = forks(cards="12288,12288,12288")
    warnings = host.run(f"{START}initialize_tensorflow({arguments}); touch_gpus()").warnings
    assert host.driver_log("alloc") == [(card, 2) for card in cards]
    assert len(warnings) == (1 if warning else 0)
    assert all(warning in text for text in warnings)


@pytest.mark.gpu
def test_a_small_limit_holds_with_growth_on_top_of_the_active_profile(sh):
    sh.gpus("12288,12288")
    script = f"{START}initialize_tensorflow([1], 64); run_out_at_once()\n"
    script += "tell(threads=threads_started(), small=fits(8), large=fits(100))"
    seen = sh.under("threads: {intra_op: 40, inter_op: 20}", script, "variable").seen
    assert seen["small"]
    assert not seen["large"]
    assert seen["threads"] >= 60
    assert sh.driver_log("alloc")[0] == (1, 2)


def test_serial_threads_and_a_second_call(sh):
    calls = "initialize_tensorflow(5, allow_parallel_threads=False)\n" * 2 + "initialize_tensorflow()\n"
    result = sh.under("threads: {intra_op: 40, inter_op: 20}", f"{START}{calls}tell(threads=threads_started())", "fork")
    assert result.seen["threads"] < 14
    [warning] = result.warnings
    assert "already been initialized with other arguments" in warning


def test_a_late_call_only_warns(sh):
    early = "import tensorflow as tf; tf.config.threading.set_intra_op_parallelism_threads(3); tf.add(1, 2)\n"
    warnings = sh.forked(f"{START}{early}initialize_tensorflow(allow_parallel_threads=False)").warnings
    assert "threads.intra_op: too late: it is 3" in warnings[0]
