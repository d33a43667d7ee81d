"""Real TensorFlow on the simulated driver, whose log shows what was taken."""

import pytest

from support.build import HAS_CUDA_11, since
from support.shell import uuid, worker

pytestmark = pytest.mark.gpu
LIMIT = "memory: {limit: 1GiB}"
SNIPPET = """
import tensorflow as tf
for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(gpu, True)
"""


def test_growth_and_a_limit_both_hold(sh):
    sh.gpus("12288")
    seen = sh.under(
        "memory: {growth: true, limit: 2GiB}",
        "run_out_at_once(); touch_gpus(); tell(small=fits(512), large=fits(3072))",
        "fork",
    ).seen
    assert sh.driver_log("alloc")[0][1] <= 4
    assert seen == {"small": True, "large": False}


@pytest.mark.parametrize(
    ("way", "profile", "inherited", "taken"),
    [
        ("fork", "memory: {limit: 1024}", "0,1", [(0, 1024), (1, 1024)]),
        ("fork", "gpus: {visible: [2, 0]}\nmemory: {limit: [4GiB, 25%]}", None, [(2, 4096), (0, 3072)]),
        ("variable", "gpus: {visible: [1]}\nmemory: {split: [1GiB, 512]}", "5,6", [(6, 1024), (6, 512)]),
        ("fork", "gpus: {visible: all}\nmemory: {limit: auto}", "0,GPU-02,-1,1", [(0, 10240), (2, 10240)]),
        ("fork", "gpus: {visible: free}\nmemory: {growth: true}\nruntime: {cpu_devices: 2}", "7,3", [(3, 2)]),
        ("fork", "extends: cpu", None, []),
    ],
)
def test_what_is_taken_on_which_card(sh, way, profile, inherited, taken):
    sh.gpus("12288," * 7 + "12288:9000")
    result = sh.under(profile, "touch_gpus()", way, env=inherited and {"CUDA_VISIBLE_DEVICES": inherited})
    assert sh.driver_log("alloc") == taken
    assert {card for card, _ in sh.driver_log("context")} == {card for card, _ in taken}
    assert result.warnings == []


@pytest.fixture
def four_cards(forks):
    """The cards are small, since TensorFlow takes longer to set up a large one."""
    return forks(cards="5120,5120,5120,5120/cc=75")


def applied(host, overrides, script="touch_gpus()", env=None):
    return host.run(f"import tfconf; os.environ.update({env or {}}); tfconf.apply({{}}, {overrides})\n{script}")


@pytest.mark.parametrize(
    ("allocator", "used", "unused"), [("cuda_malloc_async", "pool_alloc", "alloc"), ("bfc", "alloc", "pool_alloc")]
)
def test_each_allocator_uses_its_own_calls_of_the_driver(four_cards, allocator, used, unused):
    applied(four_cards, {"gpus.visible": [0], "memory.gpu_allocator": allocator})
    assert four_cards.driver_log(used)
    assert four_cards.driver_log(unused) == []


def test_growth_and_a_split_both_hold(four_cards):
    overrides = {"gpus.visible": [0], "memory.growth": True, "memory.split": ["1GiB", "2GiB"]}
    script = "run_out_at_once(); touch_gpus(); tell(first=fits(1500, 'GPU:0'), second=fits(1500, 'GPU:1'))"
    assert applied(four_cards, overrides, script).seen == {"first": False, "second": True}
    assert four_cards.driver_log("alloc")[:2] == [(0, 2), (0, 2)]


@pytest.mark.parametrize(
    ("overrides", "cards"),
    [
        ({"gpus.visible": "rank"}, [2, 3]),
        ({"gpus.visible": "rank", "gpus.count": 1}, [1]),
    ],
)
def test_a_worker_uses_an_equal_share_of_the_cards_or_its_count(four_cards, overrides, cards):
    applied(four_cards, overrides, env=worker(1, 2))
    assert [card for card, _ in four_cards.driver_log("alloc")] == cards


@pytest.mark.parametrize(("count", "cards"), [(None, [0]), (3, [0, 1, 2])])
def test_free_takes_one_card_or_its_count(four_cards, count, cards):
    applied(four_cards, {"gpus.visible": "free", "gpus.count": count})
    assert [card for card, _ in four_cards.driver_log("alloc")] == cards


def test_workers_that_share_a_card_divide_its_memory(four_cards):
    overrides = {"gpus.visible": "rank", "gpus.on_shortage": "share", "memory.limit": "auto"}
    applied(four_cards, overrides, env=worker(5, 8))
    tensorflows_margin = 1536
    assert four_cards.driver_log("alloc") == [(1, (5120 - tensorflows_margin) // 2 - 512)]


def test_a_shortage_can_send_even_the_first_worker_to_the_cpu(four_cards):
    overrides = {"gpus.visible": "rank", "gpus.on_shortage": "cpu"}
    result = applied(four_cards, overrides, "tell(gpus=touch_gpus())", worker(0, 8))
    assert result.seen == {"gpus": 0}
    [warning] = result.warnings
    assert "8 local workers" in warning


def test_a_count_of_one_worker_takes_every_card(four_cards):
    overrides = {"gpus.visible": "rank", "workers.count": 1}
    assert applied(four_cards, overrides, "tell(gpus=touch_gpus())").seen == {"gpus": 4}


@pytest.mark.parametrize(("visible", "dtype"), [([0, 1], "bfloat16"), ([0, 3], "float32"), ("none", "float32")])
def test_auto_precision_needs_every_visible_card_to_be_recent(four_cards, visible, dtype):
    script = "import keras; touch_gpus(); tell(dtype=keras.layers.ReLU().compute_dtype)"
    assert applied(four_cards, {"gpus.visible": visible, "runtime.precision": "auto"}, script).seen == {"dtype": dtype}


@pytest.mark.parametrize(
    ("allocator", "before"),
    [
        ("cuda_malloc_async", ""),
        ("cuda_malloc_async", "import tensorflow as tf; tf.config.list_physical_devices()"),
        pytest.param("cuda_malloc", "import tensorflow", marks=since(2, 15, reason="cannot start with it")),
    ],
)
def test_a_script_whose_allocator_voids_the_limit_is_told(sh, forks, allocator, before):
    sh.gpus("12288")
    script = f"{before}\nos.environ['TF_GPU_ALLOCATOR'] = {allocator!r}\ntouch_gpus(); tell(fits=fits(2048))"
    result = forks(LIMIT, cards="12288").run(script) if before else sh.under(LIMIT, script)
    assert result.seen == {"fits": True}
    [warning] = result.warnings
    assert f"memory.limit: TF_GPU_ALLOCATOR={allocator} enforces no limit" in warning


def test_a_subprocess_whose_allocator_voids_the_limit_is_told(sh):
    sh.gpus("12288")
    script = """
        import subprocess, sys
        child = [sys.executable, "-c", "import tensorflow as tf; tf.zeros(1)"]
        subprocess.run(child, env={**os.environ, "TF_GPU_ALLOCATOR": "cuda_malloc_async"}, check=True)
    """
    [warning] = sh.under(LIMIT, script).warnings
    assert sh.driver_log("pool_alloc")
    assert "memory.limit: TF_GPU_ALLOCATOR=cuda_malloc_async enforces no limit" in warning


def test_a_pasted_snippet_works_beside_the_limit(sh):
    sh.gpus("12288,12288")
    result = sh.under(LIMIT, SNIPPET + "run_out_at_once(); touch_gpus(); tell(fits=fits(2048))", "fork")
    assert result.seen == {"fits": False}
    assert result.warnings == []
    assert sh.driver_log("alloc")[:2] == [(0, 2), (1, 2)]


def test_the_scripts_own_limit_wins_with_one_warning(forks):
    job = forks(LIMIT, cards="12288")
    script = """
        import tensorflow as tf
        [gpu] = tf.config.list_physical_devices("GPU")
        tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(4096)])
        touch_gpus()
    """
    [warning] = job.run(script).warnings
    assert "memory.limit: it is 4096MiB, not 1024MiB" in warning
    assert job.driver_log("alloc") == [(0, 4096)]


def test_the_scripts_own_variable_and_call_win(sh):
    sh.gpus("12288,12288")
    script = """
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(3)
        touch_gpus()
    """
    warnings = sh.under("gpus: {visible: 1}\nmemory: {limit: 1GiB}\nthreads: {intra_op: 2}", script).warnings
    assert sh.driver_log("alloc") == [(0, 1024)]
    assert len(warnings) == 2
    assert "CUDA_VISIBLE_DEVICES=0, which wins over [1]" in warnings[0]
    assert "threads.intra_op: it is 3, not 2" in warnings[1]


def test_old_device_listings_do_not_void_the_limit(forks):
    job = forks(LIMIT, cards="12288")
    job.run("import tensorflow as tf; tf.test.gpu_device_name(); touch_gpus()")
    assert job.driver_log("alloc") == [(0, 1024)]


def test_the_report_in_a_jobs_log(sh):
    sh.gpus("12288,8192")
    log = sh.under("gpus: {visible: 1}\nmemory: {limit: 50%}\nlogging: {report: true}", "touch_gpus()", "fork").err
    rows = [line.split() for line in log.splitlines()]
    assert ["memory.limit", "50%", "4096MiB", "observed", "p.yaml:2"] in rows
    assert [row[-2:] for row in rows if row[:1] == ["/device:GPU:0"]] == [["4096MiB", uuid(1)]]


CARDS_THAT_CUDA_SHOWS = """
import ctypes, tensorflow as tf
rows = list(tf.data.Dataset.range(3).map(lambda x: x + 1))
tf.test.gpu_device_name()
count = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count))
tell(tensorflows=touch_gpus(), cudas=count.value)
"""


@pytest.mark.parametrize(
    ("profile", "taken"),
    [("extends: data-only", []), ("gpus: {visible: [1], scope: tensorflow}\nmemory: {limit: 1GiB}", [(1, 1024)])],
)
def test_cards_hidden_from_tensorflow_alone_stay_for_other_libraries(sh, profile, taken):
    sh.gpus("12288,12288")
    result = sh.under(profile, CARDS_THAT_CUDA_SHOWS, "fork")
    assert result.seen == {"tensorflows": len(taken), "cudas": 2}
    assert result.warnings == []
    assert sh.driver_log("alloc") == taken
    if not HAS_CUDA_11:  # The simulated cudaSetDevice opens a context, which CUDA 11's does not.
        assert len(sh.driver_log("context")) == len(taken)


@pytest.mark.parametrize(
    ("way", "cards", "dtype"), [("command", "8192/cc=89", "bfloat16"), ("fork", "8192/cc=75", "float32")]
)
def test_auto_precision(sh, way, cards, dtype):
    sh.gpus(cards)
    script = """
        import keras
        before = keras.layers.ReLU()
        touch_gpus()
        tell(dtypes=[one.compute_dtype for one in (before, keras.layers.ReLU())])
    """
    assert sh.under("runtime: {precision: auto}", script, way).seen == {"dtypes": [dtype] * 2}
