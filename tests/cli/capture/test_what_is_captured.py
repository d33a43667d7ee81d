"""What a program sets after `import tensorflow` becomes a key, or a comment that says why not."""

import pytest

from tfconf.plan.registry import KEYS

from support.surroundings import PROCESSOR

pytestmark = pytest.mark.gpu
IMPORTS = "import random, signal, keras, numpy as np, tensorflow as tf\n"
GPUS = (
    "gpus = tf.config.list_physical_devices('GPU'); Part = tf.config.LogicalDeviceConfiguration; "
    "divide = tf.config.set_logical_device_configuration\n"
)
OP = "\ntf.constant(1)\n"
CPUS = "len(os.sched_getaffinity(0))"


@pytest.mark.parametrize("ending", ["", OP, "\ntf.compat.v1.Session()", OP + "keras.layers.Dense(1)"])
def test_a_program_that_sets_nothing_gives_an_empty_profile(capture_in_fork, ending):
    captured = capture_in_fork(IMPORTS + "signal.signal(signal.SIGINT, print)" + ending)
    assert captured.settings == {}
    of_keys = [
        comment for comment in captured.comments if comment.startswith(tuple(key.partition(".")[0] for key in KEYS))
    ]
    assert [comment for comment in of_keys if not comment.startswith(tuple(f"env.{name} " for name in PROCESSOR))] == []


CALLS = {
    "threads.intra_op": (37, "tf.config.threading.set_intra_op_parallelism_threads(37)"),
    "threads.inter_op": (0, "tf.config.threading.set_inter_op_parallelism_threads(0)"),
    "memory.split": (["256MiB", "512MiB"], "for gpu in gpus: divide(gpu, [Part(256), Part(512)])"),
    "logging.level": ("fatal", "tf.get_logger().setLevel('CRITICAL')"),
    "logging.device_placement": (False, "tf.debugging.set_log_device_placement(False)"),
    "runtime.cpu_devices": (3, "divide(tf.config.list_physical_devices()[0], [Part()] * 3)"),
    "runtime.seed": (0, "random.seed(0); np.random.seed(0); tf.random.set_seed(np.int64(0))"),
    "runtime.deterministic": (True, "tf.config.experimental.enable_op_determinism()"),
    "runtime.precision": ("mixed_float16", "tf.keras.mixed_precision.set_global_policy('mixed_float16')"),
    "runtime.tf32": (False, "tf.config.experimental.enable_tensor_float_32_execution(False)"),
    "runtime.xla": (True, "tf.config.optimizer.set_jit(True)"),
    "runtime.soft_placement": (True, "tf.config.set_soft_device_placement(True)"),
    "runtime.eager": (True, "tf.config.run_functions_eagerly(True)"),
    "runtime.check_numerics": (True, "tf.debugging.enable_check_numerics()"),
    "runtime.interrupt": ("exit", "signal.signal(signal.SIGINT, signal.SIG_DFL)"),
    "env.TF_GPU_THREAD_MODE": ("global", "os.environ.setdefault('TF_GPU_THREAD_MODE', 'global')"),
}


@pytest.mark.parametrize(("ending", "code"), [(OP, 0), ("", 0), ("\nos.kill(os.getpid(), 9)", -9)])
def test_each_call_gives_its_key_and_its_line_however_the_program_ends(capture_in_fork, ending, code):
    captured = capture_in_fork(IMPORTS + GPUS + "\n".join(call for _, call in CALLS.values()) + ending, code)
    assert captured.settings == {key: value for key, (value, _) in CALLS.items()}
    lines = [line.rpartition(".py:")[2] for line in captured.text.splitlines() if line.startswith("  ")]
    assert lines == [str(number) for number, _ in enumerate(CALLS, start=4)]


@pytest.mark.parametrize("keras", ["keras", pytest.param("tf_keras", marks=pytest.mark.tf_keras)])
def test_a_floatx_of_float64_gives_the_precision(capture_in_fork, keras):
    captured = capture_in_fork(f"import {keras}, tensorflow as tf; {keras}.backend.set_floatx('float64')" + OP)
    assert captured.settings == {"runtime.precision": "float64"}


def test_tensorflows_own_pause_of_eager_functions_gives_no_key(capture_in_fork):
    captured = capture_in_fork(IMPORTS + "with tf.device('CPU'): tf.vectorized_map(tf.square, tf.ones(3))")
    assert (captured.settings, captured.comment_on("runtime.eager")) == ({}, "")


def test_watching_starts_neither_cuda_nor_the_runtime(capture_in_fork):
    script = f"""
        import tensorflow as tf
        from tensorflow.python.eager.context import context
        tf.config.threading.set_intra_op_parallelism_threads({CPUS})
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        tell(has_listed=context()._physical_devices is not None)
    """
    captured = capture_in_fork(script)
    assert captured.seen == {"has_listed": False, "driver": {"context": [], "alloc": []}}
    assert captured.settings.keys() == {"threads.intra_op", "gpus.visible"}  # The first is set, though to the default.
    assert captured.settings["gpus.visible"] == [1]


def test_a_sessions_config_and_a_graphs_seed(capture_in_fork):
    script = """
        import random, numpy as np, tensorflow.compat.v1 as tf
        tf.disable_eager_execution()
        random.seed(5)
        np.random.seed(5)
        tf.set_random_seed(5)
        gpus = tf.GPUOptions(allow_growth=True, visible_device_list="1", per_process_gpu_memory_fraction=0.333)
        tf.Session(config=tf.ConfigProto(gpu_options=gpus, inter_op_parallelism_threads=7, allow_soft_placement=True))
    """
    assert capture_in_fork(script).settings == {
        "threads.inter_op": 7,
        "gpus.visible": [1],
        "gpus.scope": "tensorflow",
        "memory.growth": True,
        "memory.limit": "33.3%",
        "runtime.seed": 5,
        "runtime.soft_placement": True,
    }


@pytest.mark.parametrize(
    ("script", "key", "why"),
    [
        (
            f"for seed in range(1000): tf.random.set_seed(seed); {OP.strip()}",
            "runtime.seed",
            "changes while the job runs",
        ),
        (
            OP + "tf.keras.mixed_precision.set_global_policy('mixed_float16')",
            "runtime.precision",
            "only after TensorFlow has started",
        ),
        ("tf.keras.mixed_precision.set_global_policy('float16')", "runtime.precision", "a profile cannot hold it"),
        (f"os.environ['TF_X'] = '1'{OP}os.environ['TF_X'] = '2'", "env.TF_X", "changes after TensorFlow has started"),
        ("os.environ['TF_CPP_MIN_LOG_LEVEL'] = '3'", "env.TF_CPP_MIN_LOG_LEVEL", "had no effect"),
        ("os.environ['OMP_NUM_THREADS'] = '1'", "env.OMP_NUM_THREADS", "after NumPy's import"),
        ("os.environ['LD_LIBRARY_PATH'] = '/cudnn'", "env.LD_LIBRARY_PATH", "preload.presets"),
        ("os.environ['TF_FORCE_GPU_ALLOW_GROWTH'] = '1'", "env.TF_FORCE_GPU_ALLOW_GROWTH", "TensorFlow ignores this"),
        ("os.environ['TF_CONFIG'] = '{}'", "env.TF_CONFIG", "one worker of one run"),
        (
            GPUS + "tf.config.set_logical_device_configuration(gpus[0], [Part(256)])",
            "memory.limit",
            "every visible GPU",
        ),
        (
            "tf.test.is_gpu_available(); tf.config.threading.set_intra_op_parallelism_threads(37)" + OP,
            "threads.intra_op",
            "had no effect",
        ),
    ],
)
def test_what_must_not_be_frozen_is_a_comment(capture_in_fork, script, key, why):
    captured = capture_in_fork(IMPORTS + script)
    assert captured.settings == {}
    assert why in captured.comment_on(key)
    assert ".py:" in captured.comment_on(key)


@pytest.mark.parametrize(
    "script",
    [
        "keras.utils.set_random_seed(7); np.random.rand(10**7)",
        "tf.random.set_seed(7); np.random.seed(7); random.seed(7); np.random.randn(99_999); random.gauss(0, 1)",
        "random.seed(7); np.random.seed(7); np.random.permutation(99_999); tf.random.set_seed(7)",
    ],
)
def test_one_seed_for_all_three_generators_is_kept_and_their_draws_are_unchanged(capture_in_fork, forks, script):
    script = IMPORTS + script + OP + "tell(draws=[random.random(), np.random.random()])"
    captured = capture_in_fork(script)
    assert captured.settings == {"runtime.seed": 7}
    assert captured.seen["draws"] == forks(cards="2048,2048").run(script).seen["draws"]


@pytest.mark.parametrize(
    ("script", "unlike"),
    [
        ("tf.random.set_seed(7)", "Python or NumPy"),
        ("random.seed(7); tf.random.set_seed(7)", "NumPy"),
        ("random.seed(8); np.random.seed(7); tf.random.set_seed(7)", "Python"),
        ("keras.utils.set_random_seed(7); tf.random.set_seed(8)", "Python or NumPy"),
        ("random.seed(2**40); tf.random.set_seed(2**40)", "NumPy"),
    ],
)
def test_a_seed_that_not_every_generator_has_is_left_out_with_the_reason(capture_in_fork, script, unlike):
    captured = capture_in_fork(IMPORTS + script + OP)
    assert captured.settings == {}
    assert f"not seen to give this seed to {unlike}, which" in captured.comment_on("runtime.seed")


def test_a_value_that_differs_between_workers_is_a_comment(capture_in_fork):
    script = """
        import multiprocessing, keras, tensorflow as tf
        tf.config.threading.set_inter_op_parallelism_threads(3)
        def work(rank):
            tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[rank], "GPU")
            if rank:
                keras.utils.set_random_seed(1)
            tf.constant(1)
        for rank in range(2):
            worker = multiprocessing.get_context("fork").Process(target=work, args=[rank])
            worker.start()
            worker.join()
    """
    captured = capture_in_fork(script)
    assert captured.settings == {"threads.inter_op": 3}
    assert "differs between processes: [0], [1]; gpus.visible: rank" in captured.comment_on("gpus.visible")
    assert "differs between processes: 1, not set" in captured.comment_on("runtime.seed")


@pytest.mark.two_cpus
def test_a_program_that_pins_all_its_threads(capture_in_fork):
    script = "cpu = min(os.sched_getaffinity(0)); tell(cpu=cpu); os.sched_setaffinity(0, [cpu])"
    captured = capture_in_fork(IMPORTS + script + OP)
    assert captured.settings == {"threads.affinity": str(captured.seen["cpu"])}


KILL = "\nos.kill(os.getpid(), 9)"


@pytest.mark.parametrize(
    ("ending", "code"), [("", 0), (KILL, -9), ("\ntry: tf.constant(1)\nexcept ValueError: pass", 0)]
)
def test_growth_on_one_of_two_cards_spoils_no_other_value(capture_in_fork, ending, code):
    script = """
tf.config.experimental.set_memory_growth(gpus[0], True)
keras.mixed_precision.set_global_policy("mixed_float16")
tf.config.optimizer.set_jit(True)
keras.utils.set_random_seed(3)"""
    captured = capture_in_fork(IMPORTS + GPUS + script + ending, code)
    assert captured.settings == {"runtime.seed": 3, "runtime.precision": "mixed_float16", "runtime.xla": True}
    assert "true on some GPUs only" in captured.comment_on("memory.growth")


def test_turning_xla_off_says_that_the_key_does_more_than_the_call(capture_in_fork):
    captured = capture_in_fork(IMPORTS + "tf.config.optimizer.set_jit(False)" + OP)
    assert captured.settings == {"runtime.xla": False}
    assert "keeps Keras from choosing XLA" in captured.comment_on("runtime.xla")


def test_a_killed_program_has_the_values_that_it_ended_with(capture_in_fork):
    script = """
tf.config.experimental.set_memory_growth(gpus[0], True)
tf.config.set_visible_devices(gpus[0], "GPU")
os.environ["TF_NUM_INTEROP_THREADS"] = "5"
"""
    settings = capture_in_fork(IMPORTS + GPUS + script + KILL, -9).settings
    assert settings == {"threads.inter_op": 5, "gpus.visible": [0], "gpus.scope": "tensorflow", "memory.growth": True}


def test_putenv_is_seen(capture_in_fork):
    variables = {
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "TF_DETERMINISTIC_OPS": "1",
        "TF_X": "1",
        "TF_Y": "1",
        "KERAS_X": "1",
    }
    script = f"for pair in {variables}.items(): os.putenv(*pair)\nos.unsetenv('TF_Y')"
    captured = capture_in_fork(IMPORTS + script + OP + "tell(is_in_python='TF_X' in os.environ)")
    assert captured.settings == {"memory.growth": True, "runtime.deterministic": True, "env.TF_X": "1"}
    assert "only child processes" in captured.comment_on("env.KERAS_X")
    assert not captured.seen["is_in_python"]
