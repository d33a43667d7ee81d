"""What the manual says about TensorFlow, and about using tfconf from other tools, is true."""

import pytest

from support.lite import THREADS_OF

pytestmark = pytest.mark.tensorflow


@pytest.mark.gpu
def test_gpu_memory_is_kept_after_its_tensors_are_gone(sh):
    sh.gpus("8192")
    script = """
        import gc, keras, tensorflow as tf
        with tf.device("GPU:0"):
            tensor = tf.raw_ops.Empty(shape=[512, 1 << 18], dtype=tf.float32)
        del tensor
        keras.backend.clear_session()
        gc.collect()
        tell(in_use=tf.config.experimental.get_memory_info("GPU:0")["current"] >> 20)
        os._exit(0)
    """
    assert sh.under("memory: {growth: true}", script, "fork").seen["in_use"] == 0
    assert sum(mib for _, mib in sh.driver_log("alloc")) >= 512
    assert sh.driver_log("free") == []


def test_tflite_obeys_neither_the_pools_sizes_nor_the_log_level(sh, lite_model):
    script = THREADS_OF + "import tensorflow as tf; tell(started=threads_of(tf.lite.Interpreter))"
    profile = "{threads: {intra_op: 8, inter_op: 8}, logging: {level: fatal}}"
    result = sh.under(profile, script, "fork", env={"TF_CPP_MIN_LOG_LEVEL": "3"})
    assert result.seen["started"] == 0
    assert "INFO: Created TensorFlow Lite XNNPACK delegate for CPU." in result.err


def test_a_profile_reaches_a_test_run_whose_pythonpath_was_replaced(sh):
    test = """
        import os, watch, tensorflow as tf
        tf.ones(1)
        def test_threads():
            assert len(os.listdir("/proc/self/task")) >= 40
            assert len(tf.config.list_logical_devices("CPU")) == 3
    """
    sh.write("test_it.py", test)
    settings = ["--set", "threads.intra_op=40", "--set", "runtime.cpu_devices=3"]
    pytest_alone = ["env", "PYTHONPATH=.", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", "pytest", "test_it.py"]
    assert "1 passed" in sh.tfconf("apply", *settings, "--", *pytest_alone).out


@pytest.mark.gpu
def test_a_variable_bounds_the_pinned_memory_of_the_host(sh):
    sh.gpus("8192")
    script = """
        import tensorflow as tf
        with tf.device("GPU:0"):
            tensor = tf.raw_ops.Empty(shape=[16, 1 << 18], dtype=tf.float32)
        try:
            with tf.device("GPU:0"):
                tf.function(lambda x: tf.numpy_function(len, [x], tf.int64))(tensor)
        except tf.errors.OpError as error:
            tell(error=type(error).__name__)
    """
    roomy, tight = (sh.under(f"env: {{TF_GPU_HOST_MEM_LIMIT_IN_MB: '{mib}'}}", script, "fork") for mib in (64, 8))
    assert not roomy.seen
    assert tight.seen
    assert "gpu_host_bfc" in tight.err
