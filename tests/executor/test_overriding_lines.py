"""A warning of an override names the line that made it."""

import pytest

from tfconf._boot import foreign
from tfconf.profile import schema

pytestmark = pytest.mark.tensorflow
PROFILE = """
    threads: {intra_op: 3, inter_op: 3}
    gpus: {visible: all}
    memory: {growth: true, limit: 512MiB}
    logging: {level: error, device_placement: false}
    runtime:
      {cpu_devices: 2, seed: 1, deterministic: false, precision: mixed_float16, tf32: false, xla: true,
       soft_placement: true, interrupt: exit}
"""
OVERRIDES = {
    "threads.intra_op": "tf.config.threading.set_intra_op_parallelism_threads(5)",
    "threads.inter_op": "tf.config.threading.set_inter_op_parallelism_threads(5)",
    "gpus.visible": "tf.config.set_visible_devices(gpus[:1], 'GPU')",
    "memory.growth": "tf.config.experimental.set_memory_growth(gpus[0], False)",
    "memory.limit": "tf.config.set_logical_device_configuration(gpus[0], [tf.config.LogicalDeviceConfiguration(256)])",
    "logging.level": "tf.compat.v1.logging.set_verbosity('INFO')",
    "logging.device_placement": "tf.debugging.set_log_device_placement(True)",
    "runtime.cpu_devices": "tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()])",
    "runtime.seed": "keras.utils.set_random_seed(2)",
    "runtime.deterministic": "tf.config.experimental.enable_op_determinism()",
    "runtime.precision": "tf.keras.mixed_precision.set_global_policy('float32')",
    "runtime.tf32": "tf.config.experimental.enable_tensor_float_32_execution(True)",
    "runtime.xla": "tf.config.optimizer.set_jit(False)",
    "runtime.soft_placement": "tf.config.set_soft_device_placement(False)",
    "runtime.interrupt": "signal.signal(signal.SIGINT, print)",
}
PRELUDE = (
    "import os, signal, keras, tensorflow as tf; gpus, [cpu] = map(tf.config.list_physical_devices, ['GPU', 'CPU'])"
)


@pytest.fixture
def parent(forks):
    return forks(PROFILE, cards="12288,12288")


def warnings_about(key, result):
    return [warning for warning in result.warnings if f" {key}: " in warning]


@pytest.mark.gpu
def test_a_library_that_overrides_settings_as_it_is_imported_is_named(parent):
    parent.sh.write("site-packages/bossy/__init__.py", "\n".join([PRELUDE, *OVERRIDES.values()]))
    result = parent.run("import sys; sys.path.append(os.path.abspath('site-packages')); import bossy; touch_gpus()")
    for line, key in enumerate(OVERRIDES, start=2):
        [warning] = warnings_about(key, result)
        assert f"bossy/__init__.py:{line} (from script" in warning


@pytest.mark.gpu
def test_a_sessions_own_config_is_named(parent):
    result = parent.run("import tensorflow.compat.v1 as tf\ntf.Session(config=tf.ConfigProto(device_count={'CPU': 3}))")
    [warning] = warnings_about("runtime.cpu_devices", result)
    assert ".py:3 changed it, and wins" in warning


@pytest.mark.gpu
def test_no_line_is_blamed_for_a_change_that_was_not_seen(parent):
    script = "import logging, tensorflow as tf; logging.getLogger('tensorflow').level = logging.INFO; tf.constant(1)"
    [warning] = warnings_about("logging.level", parent.run(script))
    assert "it is info, not error: the script or a library changed it at a line that tfconf did not see" in warning


@pytest.mark.gpu
@pytest.mark.tf_keras
def test_a_policy_that_is_set_through_keras_2_is_named_and_its_setter_can_be_pickled(parent):
    script = """
        import pickle, tensorflow as tf, tf_keras
        pickle.loads(pickle.dumps(tf_keras.mixed_precision.set_global_policy))("float32")
        tf.constant(1)
    """
    [warning] = warnings_about("runtime.precision", parent.run(script))
    assert ".py:4 changed it, and wins" in warning


def test_each_watched_setter_belongs_to_a_key():
    assert {key for setter in foreign.CALLS.names for key in setter.keys} <= schema.by_key().keys()


@pytest.mark.parametrize("first_use", ["tf.constant(1)", "import keras; keras.ops.ones(1)"])
def test_a_warning_after_apply_points_at_the_script(sh, first_use):
    script = f"import tensorflow as tf\ntf.config.threading.set_inter_op_parallelism_threads(5)\n{first_use}"
    assert "script1.py:5: TfconfWarning: " in sh.under("threads: {inter_op: 3}", script, "fork").err
