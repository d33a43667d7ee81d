"""`runtime.eager` and `runtime.check_numerics` hold in every thread, and `false` names a forgotten line."""

import pytest

from tfconf._boot import foreign

from support.build import since

pytestmark = pytest.mark.tensorflow
EITHER_KERAS = pytest.mark.parametrize("keras", ["keras", pytest.param("tf_keras", marks=pytest.mark.tf_keras)])
CHECKED = "runtime: {check_numerics: true}"
PRELUDE = """
import concurrent.futures, numpy, tensorflow as tf, tfconf
def outcome(function):
    try:
        function()
    except tf.errors.OpError as error:
        return "stopped" if "Detected Infinity or NaN" in error.message else error.message
    return "ran"
def make_nan():
    return tf.math.log(tf.constant(-1.0)) > 0
pool = concurrent.futures.ThreadPoolExecutor(1)
"""
FIT = """
import {keras} as keras
class Watching(keras.layers.Layer):
    def call(self, x):
        tell(is_eager=tf.executing_eagerly())
        return tf.where(tf.math.sqrt(x) > 1, x, x)  # This hides the NaN of a negative input.
model = keras.Sequential([keras.Input([2]), Watching(), keras.layers.Dense(2), keras.layers.BatchNormalization()])
model.compile("adam", "mse")
def fit(number):
    rows = numpy.full((4, 2), number, "float32")
    model.fit(tf.data.Dataset.from_tensor_slices((rows, rows)).batch(2).map(lambda x, y: (x * 2, y)), verbose=0)
"""


def test_functions_run_eagerly_in_every_thread_until_the_key_is_unset(sh):
    script = """
is_eager = tf.function(lambda: tf.executing_eagerly())
tell(here=bool(is_eager()), in_thread=bool(pool.submit(is_eager).result()))
tfconf.apply({"runtime.eager": None})
tell(unset=bool(is_eager()))
"""
    result = sh.under("runtime: {eager: true}", PRELUDE + script, "fork")
    assert (result.seen, result.warnings) == ({"here": True, "in_thread": True, "unset": False}, [])


@EITHER_KERAS
def test_a_models_layers_run_eagerly_during_fit(sh, keras):
    script = PRELUDE + FIT.format(keras=keras) + "fit(1)"
    assert sh.under("runtime: {eager: true}", script, "fork").seen == {"is_eager": True}


def test_tensorflows_own_pause_of_eager_functions_does_not_fail_a_strict_job(sh):
    script = PRELUDE + "tell(sum=float(tf.reduce_sum(tf.vectorized_map(tf.square, tf.ones(3)))))"
    assert sh.under("runtime: {eager: true, strict: true}", script, "fork").seen == {"sum": 3}


WAYS_TO_MAKE_NAN = """
ways = dict(
    eagerly=make_nan,
    in_function=lambda: tf.function(lambda: make_nan())(),
    in_map=lambda: list(tf.data.Dataset.range(1).map(lambda _: make_nan())),
    in_py_function=lambda: list(tf.data.Dataset.range(1).map(lambda _: tf.py_function(make_nan, [], tf.bool))),
    in_replica=lambda: tf.distribute.MirroredStrategy(["CPU"]).run(make_nan),
    from_xla=lambda: tf.function(tf.math.log, jit_compile=True)(tf.constant(-1.0)),
)
def outcomes():
    return {name: outcome(way) for name, way in ways.items()}
def in_each_thread():
    new_pool = concurrent.futures.ThreadPoolExecutor(1)
    return [outcomes(), pool.submit(outcomes).result(), new_pool.submit(outcomes).result()]
"""


def test_a_nan_stops_every_thread_even_an_older_one_until_the_key_is_unset(sh):
    script = """
tf.get_logger().disabled = True  # An older TensorFlow logs each error with its traceback, in Python and in C++.
pool.submit(make_nan).result()
tfconf.apply({"runtime.check_numerics": True})
tell(set=in_each_thread())
tfconf.apply({"runtime.check_numerics": None})
tell(unset=in_each_thread())
"""
    result = sh.forked(PRELUDE + WAYS_TO_MAKE_NAN + script, {"TF_CPP_MIN_LOG_LEVEL": "3"})
    for when, wanted in ("set", "stopped"), ("unset", "ran"):
        assert result.seen[when] == [dict.fromkeys(result.seen[when][0], wanted)] * 3
    assert result.warnings == []


@EITHER_KERAS
def test_sound_training_runs_and_a_hidden_nan_stops_it(sh, keras):
    script = FIT.format(keras=keras) + "tell(sound=outcome(lambda: fit(1)), nan=outcome(lambda: fit(-1)))"
    seen = sh.under(CHECKED, PRELUDE + script, "fork").seen
    assert (seen["sound"], seen["nan"]) == ("ran", "stopped")


def test_what_xla_compiles_still_runs_and_so_does_its_gradient(sh):
    script = """
inner = tf.function(lambda x: x * x)
square = tf.function(lambda x: inner(x), jit_compile=True)
def gradient(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = square(x)
    return tape.gradient(y, x)
three = tf.constant(3.0)
inner(three)
tell(gradients=[float(way(three)) for way in (gradient, tf.function(gradient))])
model.compile("adam", "mse", jit_compile=True)
tell(fit=outcome(lambda: fit(1)))
"""
    seen = sh.under(CHECKED, PRELUDE + FIT.format(keras="keras") + script, "fork").seen
    assert (seen["gradients"], seen["fit"]) == ([6, 6], "ran")


@pytest.mark.gpu
@since(2, 16, reason="has no Keras 3")
def test_keras_does_not_hide_a_nan_in_xla_where_there_is_a_gpu(sh):
    sh.gpus("2048")
    on_cpu = "tf.device('CPU').__enter__()"  # A simulated card computes nothing.
    script = PRELUDE + on_cpu + FIT.format(keras="keras") + "tell(nan=outcome(lambda: fit(-1)))"
    assert sh.under(CHECKED, script, "fork").seen["nan"] == "stopped"


@pytest.mark.gpu
def test_both_hold_from_the_import_and_start_neither_cuda_nor_the_runtime(sh):
    sh.gpus("2048")
    script = """
from tensorflow.python.eager.context import context
tfconf.report().to_dict()
tell(has_listed=context()._physical_devices is not None)
with tf.device("CPU"):
    tell(nan=outcome(make_nan), is_eager=bool(tf.function(lambda: tf.executing_eagerly())()))
"""
    result = sh.under("runtime: {eager: true, check_numerics: true, strict: true}", PRELUDE + script)
    assert result.seen == {"has_listed": False, "nan": "stopped", "is_eager": True}


def test_the_script_may_turn_the_checks_off(sh):
    script = PRELUDE + "tf.debugging.disable_check_numerics()\ntell(nan=outcome(make_nan))"
    result = sh.under(CHECKED, script, "fork")
    assert result.seen == {"nan": "ran"}
    assert [".py:14 " in warning for warning in result.warnings] == [True]


LINES = [
    ("eager", "tf.config.run_functions_eagerly(True)"),
    ("eager", "tf.config.experimental_run_functions_eagerly(True)"),
    ("check_numerics", "tf.debugging.enable_check_numerics()"),
]


@pytest.mark.parametrize(("key", "line"), LINES)
@pytest.mark.parametrize("earlier_line", ["", "tf.constant(1)"])
def test_false_names_a_forgotten_line_before_or_after_the_first_op(sh, key, line, earlier_line):
    script = f"import tensorflow as tf\n{earlier_line}\n{line}\ntf.constant(1)"
    [warning] = sh.under(f"runtime: {{{key}: false}}", script, "fork").warnings
    assert f"runtime.{key}: it is true, not false" in warning
    assert "script1.py:5 " in warning


def test_false_fails_a_strict_job_with_a_forgotten_line_in_a_thread(sh):
    script = PRELUDE + "tf.constant(1)\npool.submit(lambda: tf.debugging.enable_check_numerics()).result()"
    assert ".py:15 " in sh.under("runtime: {check_numerics: false, strict: true}", script, "fork", code=1).err


def test_false_turns_off_what_an_earlier_line_has_turned_on(sh):
    script = """
tf.debugging.enable_check_numerics()
for value in False, None:
    tfconf.apply({"runtime.check_numerics": value})
    tell(**{str(value): outcome(make_nan)})
"""
    assert sh.forked(PRELUDE + script).seen == {"False": "ran", "None": "stopped"}


@pytest.mark.parametrize("place", range(len(foreign.NUMERICS.names)))
def test_a_missing_name_costs_the_checks_and_the_job_runs(sh, place):
    script = f"""
from tfconf._boot import foreign
foreign.NUMERICS.names[{place}].path += "_of_old"
report = tfconf.apply({{"runtime.check_numerics": True}})
tell(nan=outcome(make_nan), status=report.to_dict()["settings"]["runtime.check_numerics"]["status"])
"""
    result = sh.forked(PRELUDE + script)
    assert result.seen == {"nan": "ran", "status": "failed"}
    assert ["which tfconf needs" in warning for warning in result.warnings] == [True]
