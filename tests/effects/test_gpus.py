"""Real TensorFlow on the simulated driver, whose log shows what was taken."""

import pytest

from support.shell import uuid

pytestmark = pytest.mark.gpu
SNIPPET = """
import tensorflow as tf
for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(gpu, True)
"""


def test_growth_and_a_limit_both_hold(sh):
    sh.gpus("12288")
    seen = sh.under("memory: {growth: true, limit: 2GiB}", "touch_gpus(); tell(small=fits(512), large=fits(3072))").seen
    assert sh.driver_log("alloc")[0][1] <= 4
    assert seen == {"small": True, "large": False}


@pytest.mark.parametrize(
    ("profile", "inherited", "taken"),
    [
        ("memory: {limit: 1024}", "0,1", [(0, 1024), (1, 1024)]),
        ("gpus: {visible: [2, 0]}\nmemory: {limit: [4GiB, 25%]}", None, [(2, 4096), (0, 3072)]),
        ("gpus: {visible: [1]}\nmemory: {split: [1GiB, 512]}", "5,6", [(6, 1024), (6, 512)]),
        ("gpus: {visible: all}\nmemory: {limit: auto}", "0,GPU-02,-1,1", [(0, 10240), (2, 10240)]),
        ("gpus: {visible: free}\nmemory: {growth: true}\nruntime: {cpu_devices: 2}", "7,3", [(3, 2)]),
        ("extends: cpu", None, []),
    ],
)
def test_what_is_taken_on_which_card(sh, profile, inherited, taken):
    sh.gpus("12288," * 7 + "12288:9000")
    result = sh.under(profile, "touch_gpus()", "variable", env=inherited and {"CUDA_VISIBLE_DEVICES": inherited})
    assert sh.driver_log("alloc") == taken
    assert {card for card, _ in sh.driver_log("context")} == {card for card, _ in taken}
    assert result.warnings == []


def test_the_async_allocator(sh):
    sh.gpus("12288")
    sh.under("memory: {gpu_allocator: cuda_malloc_async}", "touch_gpus()")
    assert sh.driver_log("pool_alloc")


@pytest.mark.parametrize(
    ("allocator", "before"),
    [
        ("cuda_malloc_async", ""),
        ("cuda_malloc_async", "import tensorflow as tf; tf.config.list_physical_devices()"),
        ("cuda_malloc", "import tensorflow"),
    ],
)
def test_a_script_whose_allocator_voids_the_limit_is_told(sh, allocator, before):
    sh.gpus("12288")
    script = f"{before}\nos.environ['TF_GPU_ALLOCATOR'] = {allocator!r}\ntouch_gpus(); tell(fits=fits(2048))"
    result = sh.under("memory: {limit: 1GiB}", script)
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
    [warning] = sh.under("memory: {limit: 1GiB}", script).warnings
    assert sh.driver_log("pool_alloc")
    assert "memory.limit: TF_GPU_ALLOCATOR=cuda_malloc_async enforces no limit" in warning


def test_a_pasted_snippet_works_beside_the_limit(sh):
    sh.gpus("12288,12288")
    result = sh.under("memory: {limit: 1GiB}", SNIPPET + "touch_gpus(); tell(fits=fits(2048))")
    assert (result.seen, result.warnings) == ({"fits": False}, [])
    assert sh.driver_log("alloc")[:2] == [(0, 2), (1, 2)]


def test_the_scripts_own_limit_wins_with_one_warning(sh):
    sh.gpus("12288")
    script = """
        import tensorflow as tf
        [gpu] = tf.config.list_physical_devices("GPU")
        tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(4096)])
        touch_gpus()
    """
    [warning] = sh.under("memory: {limit: 1GiB}", script).warnings
    assert "memory.limit: it is 4096, not 1024" in warning
    assert sh.driver_log("alloc") == [(0, 4096)]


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


def test_old_device_listings_do_not_void_the_limit(sh):
    sh.gpus("12288")
    sh.under("memory: {limit: 1GiB}", "import tensorflow as tf; tf.test.gpu_device_name(); touch_gpus()")
    assert sh.driver_log("alloc") == [(0, 1024)]


def test_the_report_in_a_jobs_log(sh):
    sh.gpus("12288,8192")
    log = sh.under("gpus: {visible: 1}\nmemory: {limit: 50%}\nlogging: {report: true}", "touch_gpus()").err
    rows = [line.split() for line in log.splitlines()]
    assert ["memory.limit", "50%", "4096MiB", "observed", "p.yaml:2"] in rows
    assert [row[-2:] for row in rows if row[:1] == ["/device:GPU:0"]] == [[uuid(1), "4096MiB"]]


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
    result = sh.under(profile, CARDS_THAT_CUDA_SHOWS)
    assert (result.seen, result.warnings) == ({"tensorflows": len(taken), "cudas": 2}, [])
    assert (sh.driver_log("alloc"), len(sh.driver_log("context"))) == (taken, len(taken))


@pytest.mark.parametrize(("cards", "dtype"), [("8192/cc=89", "bfloat16"), ("8192/cc=75", "float32")])
def test_auto_precision(sh, cards, dtype):
    sh.gpus(cards)
    script = """
        import keras
        before = keras.layers.ReLU()
        touch_gpus()
        tell(dtypes=[one.compute_dtype for one in (before, keras.layers.ReLU())])
    """
    assert sh.under("runtime: {precision: auto}", script).seen == {"dtypes": [dtype] * 2}
