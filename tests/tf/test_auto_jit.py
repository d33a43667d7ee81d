"""`runtime.xla: false` decides Keras's `jit_compile="auto"`, which would choose XLA wherever there is a GPU."""

import pytest

from support.build import since

pytestmark = [pytest.mark.tensorflow, pytest.mark.gpu, since(2, 16, reason="has no Keras 3")]
OFF = "runtime: {xla: false}"
# XLA cannot compile a numpy_function. The model runs on the CPU, since a simulated card computes nothing.
MODEL = """
import keras, numpy, tensorflow as tf, tfconf
tf.device("CPU").__enter__()

class Doubling(keras.Model):
    def call(self, x):
        return tf.ensure_shape(tf.numpy_function(lambda x: x * 2, [x], tf.float32), x.shape)

def outcome(**options):
    model = Doubling()
    if options:
        model.compile(loss="mse", **options)
    try:
        return model.predict_on_batch(numpy.ones((1, 1), "float32")).item()
    except tf.errors.InvalidArgumentError as error:
        return "XLA" if "XLA" in error.message else error.message
"""


@pytest.fixture(autouse=True)
def _one_card(sh):
    sh.gpus("2048")


def test_a_model_that_xla_cannot_compile_runs_unless_the_script_insists(sh):
    script = "tell(auto=outcome(jit_compile='auto'), uncompiled=outcome(), explicit=outcome(jit_compile=True))"
    result = sh.under(OFF, MODEL + script, "fork")
    assert (result.seen, result.warnings) == ({"auto": 2, "uncompiled": 2, "explicit": "XLA"}, [])


@pytest.mark.parametrize(
    "earlier_line",
    ["tfconf.apply({}, {'runtime.xla': None})", "tf.config.optimizer.set_jit(True)"],
    ids=["unset", "overridden"],
)
def test_keras_chooses_again_once_the_key_no_longer_holds(sh, earlier_line):
    script = f"import tensorflow as tf\n{earlier_line}\n{MODEL}tell(auto=outcome())"
    assert sh.under(OFF, script, "fork").seen == {"auto": "XLA"}


@pytest.mark.parametrize("env", [{}, pytest.param({"TF_USE_LEGACY_KERAS": "1"}, marks=pytest.mark.tf_keras)])
def test_it_holds_whether_keras_is_imported_before_tensorflow_or_long_after(sh, env):
    first = "import tensorflow; assert 'keras' not in sys.modules" if env else "import keras"
    assert sh.under(OFF, f"{first}\n{MODEL}tell(auto=outcome())", env=env).seen == {"auto": 2}


@pytest.mark.tf_keras
@pytest.mark.parametrize(("profile", "compiles"), [(OFF, False), ("{}", True)])
def test_an_optimizer_of_keras_2_does_not_compile_its_update(sh, profile, compiles):
    script = """
        import tensorflow as tf, tf_keras
        with tf.device("CPU"):
            optimizer, weight = tf_keras.optimizers.SGD(), tf.Variable(1.0)
            step = tf.function(lambda: optimizer.apply_gradients([(tf.constant(1.0), weight)]))
            tell(compiles="_XlaMustCompile" in str(step.get_concrete_function().graph.as_graph_def()))
    """
    assert sh.under(profile, script, "fork").seen == {"compiles": compiles}
