"""A setting that has no key is never dropped in silence, and a listing does not make a later setting too late."""

import pytest

pytestmark = pytest.mark.gpu
IMPORTS = "import keras, tensorflow as tf\n"
OP = "\ntf.constant(1)\n"
KEEP = "so keep that line"


def kept_lines(captured):
    """Returns the line that each comment names, of those that say to keep one."""
    named = [comment.partition("): ")[0] for comment in captured.comments if KEEP in comment]
    return {one.partition(" (")[0]: int(one.rpartition(":")[2]) for one in named}


CALLS = {
    "tf.config.optimizer.set_experimental_options": "({'remapping': False})",
    "tf.config.experimental.set_device_policy": "('warn')",
    "tf.config.experimental.set_synchronous_execution": "(enable=True)",
    "tf.config.experimental.disable_mlir_bridge": "()",
    "tf.config.set_visible_devices": "(tf.config.list_physical_devices('CPU'), 'CPU')",
    "tf.experimental.numpy.experimental_enable_numpy_behavior": "()",
    "tf.compat.v1.disable_control_flow_v2": "()",
}


@pytest.mark.parametrize(("ending", "code"), [(OP, 0), ("\nos.kill(os.getpid(), 9)", -9)])
def test_each_call_with_no_key_gets_a_comment_with_its_line(capture_in_fork, ending, code):
    captured = capture_in_fork(IMPORTS + "\n".join(map("".join, CALLS.items())) + ending, code)
    assert captured.settings == {}
    assert kept_lines(captured) == {name: line for line, name in enumerate(CALLS, start=3)}


@pytest.mark.parametrize(
    ("script", "setter"),
    [
        ("keras.backend.set_image_data_format('channels_first')", "set_image_data_format"),
        ("import tf_keras; tf_keras.backend.set_image_data_format('channels_first')", "set_image_data_format"),
        ("from tensorflow.python.ops.numpy_ops import np_config; np_config.enable_numpy_behavior()", "numpy_behavior"),
        ("tf.compat.v1.config.optimizer.set_experimental_options({})", "set_experimental_options"),
        ("tf.compat.v1.disable_v2_behavior()", "disable_v2_behavior"),  # It calls other setters, which are not named.
    ],
)
def test_a_setter_is_seen_once_under_any_of_its_names(capture_in_fork, script, setter):
    [(name, line)] = kept_lines(capture_in_fork(IMPORTS + script + OP)).items()
    assert (name.endswith(setter), line) == (True, 3)


def test_calls_that_have_a_key_or_set_nothing_get_no_such_comment(capture_in_fork):
    script = """
for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(gpu, True)
tf.config.threading.set_inter_op_parallelism_threads(3)
tf.config.optimizer.set_jit(False)
tf.config.experimental.enable_op_determinism()
tf.debugging.set_log_device_placement(False)
tf.config.experimental_run_functions_eagerly(False)
tf.debugging.disable_check_numerics()
keras.backend.set_floatx("float32")
keras.mixed_precision.set_global_policy("mixed_float16")
tf.compat.v1.Session()
"""
    assert kept_lines(capture_in_fork(IMPORTS + script)) == {}


def test_each_field_of_a_sessions_config_that_has_no_key_gets_a_comment(capture_in_fork):
    script = """\
config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=7, operation_timeout_in_ms=9000)
config.gpu_options.force_gpu_compatible = config.gpu_options.allow_growth = True
config.graph_options.rewrite_options.disable_meta_optimizer = True
config.device_count.update(CPU=2, TPU=0)
tf.compat.v1.Session(config=config)
"""
    captured = capture_in_fork(IMPORTS + script)
    assert captured.settings == {"threads.inter_op": 7, "memory.growth": True, "runtime.cpu_devices": 2}
    fields = ["operation_timeout_in_ms", "gpu_options.force_gpu_compatible", "device_count[TPU]"]
    fields.append("graph_options.rewrite_options.disable_meta_optimizer")
    assert kept_lines(captured) == {f"ConfigProto.{field}": 7 for field in fields}


def test_no_key_reaches_a_session_with_a_target(capture_in_fork):
    script = "tf.compat.v1.Session('grpc://127.0.0.1:1', config=tf.compat.v1.ConfigProto(allow_soft_placement=True))"
    captured = capture_in_fork(IMPORTS + script + "; os._exit(0)")
    assert kept_lines(captured) == {"ConfigProto.allow_soft_placement of a session with a target": 3}


def test_the_priority_of_a_logical_gpu_gets_a_comment(capture_in_fork):
    script = """\
for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(256, 0)])"""
    assert kept_lines(capture_in_fork(IMPORTS + script + OP)) == {"a logical GPU's priority": 4}


def test_a_memory_fraction_above_one_is_a_line_to_keep(capture_in_fork):
    options = "tf.compat.v1.GPUOptions(per_process_gpu_memory_fraction=3)"
    captured = capture_in_fork(
        IMPORTS + f"tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(gpu_options={options}))"
    )
    assert (captured.settings, kept_lines(captured)) == ({}, {"memory.limit: 300%": 3})


SETTINGS = """
keras.mixed_precision.set_global_policy("mixed_float16")
tf.config.experimental.enable_tensor_float_32_execution(False)
keras.utils.set_random_seed(3)"""


@pytest.mark.parametrize(
    "listing", ["tf.config.list_logical_devices()", "tf.config.list_logical_devices(); tf.test.gpu_device_name()"]
)
def test_what_is_set_after_a_listing_but_before_any_op_is_kept(capture_in_fork, listing):
    captured = capture_in_fork(IMPORTS + listing + SETTINGS + OP)
    assert captured.settings == {"runtime.precision": "mixed_float16", "runtime.tf32": False, "runtime.seed": 3}


@pytest.mark.parametrize("op", ["tf.add(1, 2)", "tf.compat.v1.Session()"])
def test_what_is_set_after_a_listing_and_an_op_is_left_out(capture_in_fork, op):
    captured = capture_in_fork(IMPORTS + f"tf.config.list_logical_devices(); {op}" + SETTINGS)
    assert captured.settings == {}
    assert "only after TensorFlow has started" in captured.comment_on("runtime.precision")
