"""Under `runtime.strict`, a setting that does not hold stops the job."""

import pytest

STOPS = "runtime.strict: the job stops, since its settings must hold"
PROFILE = """
    extends: deterministic
    memory: {limit: 1GiB}
    runtime: {strict: true, seed: 0, tf32: false, precision: float32}
"""
LIBRARY = """
    import tensorflow as tf
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(memory_limit=9000)])
"""
FIRST_OP = """
    import tensorflow as tf
    tf.add(1, 2)
    tell(went_on=True)
"""


@pytest.fixture
def job(forks):
    return forks(PROFILE, cards="12288")


def errors_of(result):
    return [line for line in result.err.splitlines() if line.startswith("tfconf: error: ")]


@pytest.mark.gpu
def test_a_library_that_sets_its_own_limit_stops_the_job_before_it_takes_the_card(sh):
    sh.gpus("12288")
    sh.write("greedy.py", LIBRARY)
    script = """
        import contextlib, greedy
        with contextlib.suppress(BaseException):
            touch_gpus()
        tell(gpus=touch_gpus())
    """
    result = sh.under(PROFILE, script, code=1)
    cause, verdict = errors_of(result)
    assert "memory.limit: it is 9000MiB, not 1024MiB: greedy.py:3 changed it" in cause
    assert STOPS in verdict
    assert result.seen == {}
    assert sh.driver_log("alloc") == []


@pytest.mark.gpu
def test_a_scripts_variable_stops_the_job_before_tensorflow_reads_it(job):
    result = job.run("    os.environ['TF_FORCE_GPU_ALLOW_GROWTH'] = 'false'" + FIRST_OP, code=1)
    assert "memory.growth: the script or a library set TF_FORCE_GPU_ALLOW_GROWTH=false" in errors_of(result)[0]
    assert result.seen == {}
    assert job.driver_log("alloc") == []


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("key", "call"),
    [
        ("runtime.tf32", "tf.config.experimental.enable_tensor_float_32_execution(True)"),
        ("runtime.seed", "tf.random.set_seed(5)"),
        ("runtime.precision", "tf.keras.mixed_precision.set_global_policy('float64')"),
    ],
)
def test_a_call_after_the_first_op_fails_the_job_at_its_end(job, key, call):
    result = job.run(f"{FIRST_OP}    {call}\n    tell(after_call=True)", code=1)
    assert f"{key}: it is " in errors_of(result)[0]
    assert result.seen == {"went_on": True, "after_call": True}


@pytest.mark.gpu
def test_what_shows_only_at_exit_fails_the_job_and_loses_no_file(job):
    script = """
    collect_as_usual()
    import atexit, random
    random.seed(5)
    unclosed = open("results.txt", "w")
    unclosed.write("kept")
    atexit.register(print, "handled")
    """
    result = job.run(FIRST_OP + script, code=1)
    assert "runtime.seed: it is " in errors_of(result)[0]
    assert (job.sh.folder / "results.txt").read_text() == "kept"
    assert result.out.endswith("handled\n")


@pytest.mark.tensorflow
def test_an_ordinary_job_that_repeats_the_profiles_values_runs_to_its_end(forks):
    script = """
        import numpy, tensorflow as tf
        from tensorflow import keras
        tf.config.threading.set_intra_op_parallelism_threads(1)
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(numpy.ones((4, 1)), numpy.ones(4), verbose=0)
        model.save("model.h5")
        keras.backend.clear_session()
        keras.models.load_model("model.h5", compile=False)
        tf.random.set_seed(0)
        tf.config.experimental.enable_tensor_float_32_execution(False)
        if not os.fork():
            os._exit(0)
        tell(child=os.wait()[1])
    """
    result = forks(PROFILE, cards="").run(script)
    assert result.seen == {"child": 0}
    assert "tfconf:" not in result.err


@pytest.mark.tensorflow
def test_a_program_gets_an_error_at_each_attempt_and_may_change_its_own_settings(sh):
    script = """
        import tensorflow as tf
        tf.config.threading.set_inter_op_parallelism_threads(3)
        tell(errors=[error_of(tf.add, 1, 2), error_of(tf.add, 1, 2)])
        tfconf.apply({"threads.inter_op": 3})
        tell(sum=int(tf.add(1, 2)))
        tfconf.apply({"runtime.tf32": True})
        tell(late=error_of(tfconf.apply, {"threads.intra_op": 7}, on_late="warn"))
    """
    seen = sh.under("threads: {inter_op: 2}\nruntime: {strict: true, tf32: false}", script, "fork").seen
    assert ["threads.inter_op: it is 3, not 2" in error for error in seen["errors"]] == [True, True]
    assert seen["sum"] == 3
    assert "too late" in seen["late"]


@pytest.mark.usefixtures("lite_model")
@pytest.mark.tensorflow
def test_an_interpreter_with_threads_of_its_own_stops_the_job(sh):
    script = (
        "from ai_edge_litert.interpreter import Interpreter; Interpreter('model.tflite', num_threads=1); tell(on=1)"
    )
    result = sh.under("threads: {lite: 2}\nruntime: {strict: true}", script, code=1)
    assert "threads.lite: it is 1, not 2" in result.err
    assert result.seen == {}


@pytest.mark.parametrize(
    ("flags", "env", "command", "cause"),
    [
        (["--set", "env.MODE=a"], {"MODE": "b"}, ["python"], "env.MODE"),
        (["--set", "runtime.xla=true"], {"TF_XLA_FLAGS": "--tf_xla_auto_jit=-1"}, ["python"], "which wins over"),
        (["--set", "runtime.tf32=false"], {}, ["python", "-S"], "-S keeps tfconf out"),
    ],
    ids=["an inherited variable", "an inherited flag", "a Python that cannot be reached"],
)
def test_what_is_known_beforehand_keeps_the_command_from_starting(sh, flags, env, command, cause):
    job = ["--", *command, "-c", "print('ran')"]
    lenient, strict = (
        sh.tfconf("apply", *flags, *job, env=env),
        sh.tfconf("apply", *flags, "--strict", *job, env=env, code=1),
    )
    assert (lenient.out, strict.out) == ("ran\n", "")
    assert cause in lenient.err
    assert cause in strict.err
    assert STOPS in sh.tfconf("apply", *flags, "--strict", "--dry-run", *job, env=env, code=1).err


def test_a_skipped_setting_stops_nothing(sh):
    command = ["apply", "cpu", "--strict", "--set", "memory.limit=1GiB", "--", "echo", "ran"]
    assert sh.tfconf(*command).out == "ran\n"


def test_env_refuses_what_variables_cannot_carry(sh):
    result = sh.tfconf("env", "--set", "runtime.strict=true", "--set", "runtime.tf32=false", code=1)
    assert "runtime.tf32: it cannot reach a program through variables" in result.err
    assert result.out.startswith("false")
