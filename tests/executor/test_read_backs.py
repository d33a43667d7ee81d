"""A status follows the setting itself: each is put out of effect behind tfconf's back."""

import json

import pytest

from tfconf.plan.registry import KEYS

from support.build import is_before
from support.distributed import start_server
from support.shell import compile_c

pytestmark = pytest.mark.tensorflow
STATUSES = "def statuses(): return {key: entry['status'] for key, entry in report.to_dict()['settings'].items()}\n"
# Each key's value, its status when left alone, and what undoes it.
BEFORE_THE_START = {
    "threads.inter_op": (20, "observed", "tf.config.threading.set_inter_op_parallelism_threads(3)"),
    # The getter still echoes the request, but the pool is made from another.
    "threads.intra_op": (40, "observed", "_pywrap_device_lib.list_devices(small_pool)"),
    "gpus.visible": ([1, 0], "observed", "tf.config.set_visible_devices(gpus[:1], 'GPU')"),
    "memory.limit": (1024, "observed", ""),  # that same listing fixes the allocator
    "memory.growth": (True, "set", "tf.config.experimental.set_memory_growth(gpus[0], False)"),
    "memory.gpu_allocator": ("bfc", "set", "os.environ['TF_GPU_ALLOCATOR'] = 'memory_guard'"),
    "runtime.cpu_devices": (3, "observed", "tf.config.set_logical_device_configuration(cpu, [one_part])"),
}
AT_ANY_TIME = {
    "threads.blas": (1, "observed", "import threadpoolctl; threadpoolctl.threadpool_limits(2)"),
    "threads.affinity": (
        "auto",
        "observed",
        "os.system(f'taskset -apc 0 {os.getpid()}')",
    ),
    "logging.level": ("error", "set", "tf.get_logger().setLevel('INFO')"),
    "logging.device_placement": (False, "set", "tf.debugging.set_log_device_placement(True)"),
    "runtime.seed": (1, "observed", "tf.random.set_seed(2)"),
    "runtime.deterministic": (False, "set", "tf.config.experimental.enable_op_determinism()"),
    "runtime.precision": ("mixed_float16", "set", "tf.keras.mixed_precision.set_global_policy('float32')"),
    "runtime.tf32": (False, "set", "tf.config.experimental.enable_tensor_float_32_execution(True)"),
    "runtime.xla": (True, "set", "tf.config.optimizer.set_jit(False)"),
    "runtime.soft_placement": (False, "set", "tf.config.set_soft_device_placement(True)"),
    "runtime.eager": (False, "set", "tf.config.run_functions_eagerly(True)"),
    "runtime.check_numerics": (False, "set", "tf.debugging.enable_check_numerics()"),
    "runtime.interrupt": ("exit", "observed", "import signal; signal.signal(signal.SIGINT, print)"),
}
OF_A_VARIABLE = {"logging.verbosity": 1, "logging.vmodule": {"gpu_device": 1}, "runtime.xla_cache": "./xla"}


def profile_of(table):
    sections = {}
    for key, (value, _, _) in table.items():
        sections.setdefault(key.partition(".")[0], {})[key.partition(".")[2]] = value
    return json.dumps(sections)


def test_every_reader_has_a_test_here():
    with_reader = {name for name, key in KEYS.items() if key.reader}
    below = {"runtime.onednn", "preload.allocator", *OF_A_VARIABLE}
    # A split is read as a limit is, and the other two have files of their own in tests/tf.
    elsewhere = {"memory.split", "threads.lite", "runtime.keras"}
    assert with_reader - elsewhere == {*BEFORE_THE_START, *AT_ANY_TIME, *below}


def test_what_is_read_from_a_variable(sh):
    script = f"""
        import tfconf, wrapt
        def undo(_):
            for name in ("TF_CPP_MAX_VLOG_LEVEL", "TF_CPP_VMODULE", "TF_XLA_FLAGS"):
                os.environ.pop(name, None)
        wrapt.register_post_import_hook(undo, "tensorflow.python")
        report = tfconf.apply(overrides={OF_A_VARIABLE!r})
        tell(**{{key: entry["status"] for key, entry in report.to_dict()["settings"].items()}})
    """
    seen = sh.python(script).seen
    skipped = {"runtime.xla_cache": "skipped"} if is_before(2, 16) else {}
    assert {key: seen[key] for key in OF_A_VARIABLE} == dict.fromkeys(OF_A_VARIABLE, "overridden") | skipped


@pytest.mark.gpu
def test_what_is_fixed_at_the_start(sh):
    sh.gpus("12288,12288")
    finish = "touch_gpus(); tell(**statuses())"
    untouched = sh.under(profile_of(BEFORE_THE_START), STATUSES + finish, "fork").seen
    assert untouched == {key: status for key, (_, status, _) in BEFORE_THE_START.items()}

    lines = [
        "import tensorflow as tf; from tensorflow.python.client import _pywrap_device_lib",
        "gpus, [cpu] = map(tf.config.list_physical_devices, ['GPU', 'CPU'])",
        "one_part = tf.config.LogicalDeviceConfiguration()",
        "small_pool = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=2).SerializeToString()",
        *(undo for _, _, undo in reversed(BEFORE_THE_START.values())),
    ]
    undone = sh.under(profile_of(BEFORE_THE_START), STATUSES + "\n".join([*lines, finish]), "fork").seen
    assert undone == dict.fromkeys(BEFORE_THE_START, "overridden") | {"threads.intra_op": "failed"}


@pytest.mark.two_cpus
def test_what_can_change_at_any_time(sh):
    lines = ["import tensorflow as tf; tf.add(1, 2); tell(before=statuses())"]
    lines += [f"{undo}; tell(**{{{key!r}: statuses()[{key!r}]}})" for key, (_, _, undo) in AT_ANY_TIME.items()]
    seen = sh.under(profile_of(AT_ANY_TIME), STATUSES + "\n".join(lines), "python").seen
    assert seen.pop("before") == {key: status for key, (_, status, _) in AT_ANY_TIME.items()}
    assert seen == dict.fromkeys(AT_ANY_TIME, "overridden")


@pytest.mark.gpu
@pytest.mark.allocators
def test_what_is_loaded_or_read_early(sh):
    sh.gpus("12288")
    compile_c(sh.folder / "libx.so", "int x;")
    script = """
        import _ctypes, ctypes, tfconf, wrapt
        wrapt.register_post_import_hook(lambda _: os.putenv("TF_ENABLE_ONEDNN_OPTS", "0"), "tensorflow.python")
        report = tfconf.apply()
        import tensorflow as tf
        tf.config.set_visible_devices([], "GPU")
        tf.add(1, 2)
        handle = ctypes.CDLL("./libx.so")._handle
        while mapped("libx.so"):
            _ctypes.dlclose(handle)
        tell(statuses=[entry["status"] for entry in report.to_dict()["settings"].values()])
    """
    profile = "gpus: {required: true}\npreload: {libraries: ./libx.so}\nruntime: {onednn: true}"
    assert sh.under(profile, script).seen == {"statuses": ["overridden"] * 3}

    # The system's malloc comes first. The allocator is loaded all the same, and serves no one.
    job = "LD_PRELOAD=libc.so.6:$LD_PRELOAD exec python -c 'import tfconf; tfconf.apply()'"
    result = sh.run("tfconf", "apply", "--set", "preload.allocator=jemalloc", "--", "sh", "-c", job, code=1)
    assert "it is another malloc" in result.err


def test_a_local_session_is_not_on_the_remote_server(sh, loopback, free_port):
    address = f"127.0.0.1:{free_port()}"
    start_server(sh, address, env=loopback)
    script = STATUSES + "import tensorflow as tf; tell(before=statuses()); tf.compat.v1.Session(); tell(**statuses())"
    seen = sh.under(f"cluster: {{connect: '{address}', timeout: 5m}}", script, "fork", env=loopback).seen
    assert (seen["before"]["cluster.connect"], seen["cluster.connect"]) == ("observed", "overridden")


def test_the_report_says_what_does_not_reach_keras_on_another_backend(sh):
    script = "import tensorflow as tf; tf.add(1, 2); tell(**report.to_dict()['settings'])"
    profile = "runtime: {deterministic: true, tf32: false, interrupt: exit}\nthreads: {intra_op: 2}"
    seen = sh.under(profile, script, "python", env={"KERAS_BACKEND": "jax"}).seen
    limited = {key for key, entry in seen.items() if "TensorFlow only, and Keras runs on jax" in entry["reason"]}
    assert limited >= {"runtime.deterministic", "runtime.tf32", "threads.intra_op"}
    assert "runtime.interrupt" not in limited
