"""`runtime.xla` decides Keras's `jit_compile="auto"`, which by itself chooses XLA only where there is a GPU."""

import pytest

from support.build import since

pytestmark = [pytest.mark.tensorflow, since(2, 16, reason="has no Keras 3")]
OFF = "runtime: {xla: false}"
BY_KERAS = "runtime: {xla: keras}"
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


@pytest.fixture
def card(sh):
    sh.gpus("2048")


@pytest.mark.gpu
def test_a_model_that_xla_cannot_compile_runs_unless_the_script_insists(sh, card):
    script = "tell(auto=outcome(jit_compile='auto'), uncompiled=outcome(), explicit=outcome(jit_compile=True))"
    result = sh.under(OFF, MODEL + script, "fork")
    assert (result.seen, result.warnings) == ({"auto": 2, "uncompiled": 2, "explicit": "XLA"}, [])


@pytest.mark.parametrize(
    "earlier_line",
    ["tfconf.apply({}, {'runtime.xla': None})", "tf.config.optimizer.set_jit(True)"],
    ids=["unset", "overridden"],
)
@pytest.mark.gpu
def test_keras_chooses_again_once_the_key_no_longer_holds(sh, card, earlier_line):
    script = f"import tensorflow as tf\n{earlier_line}\n{MODEL}tell(auto=outcome())"
    assert sh.under(OFF, script, "fork").seen == {"auto": "XLA"}


@pytest.mark.parametrize("env", [{}, pytest.param({"TF_USE_LEGACY_KERAS": "1"}, marks=pytest.mark.tf_keras)])
@pytest.mark.gpu
def test_it_holds_whether_keras_is_imported_before_tensorflow_or_long_after(sh, card, env):
    first = "import tensorflow; assert 'keras' not in sys.modules" if env else "import keras"
    assert sh.under(OFF, f"{first}\n{MODEL}tell(auto=outcome())", env=env).seen == {"auto": 2}


@pytest.mark.tf_keras
@pytest.mark.parametrize(("profile", "compiles"), [(OFF, False), ("{}", True)])
@pytest.mark.gpu
def test_an_optimizer_of_keras_2_does_not_compile_its_update(sh, card, profile, compiles):
    script = """
        import tensorflow as tf, tf_keras
        with tf.device("CPU"):
            optimizer, weight = tf_keras.optimizers.SGD(), tf.Variable(1.0)
            step = tf.function(lambda: optimizer.apply_gradients([(tf.constant(1.0), weight)]))
            tell(compiles="_XlaMustCompile" in str(step.get_concrete_function().graph.as_graph_def()))
    """
    assert sh.under(profile, script, "fork").seen == {"compiles": compiles}


ENTRY = "tell(**tfconf.report().to_dict()['settings']['runtime.xla'])"


@pytest.mark.parametrize("route", ["apply", "variable"])
def test_keras_compiles_on_the_cpu_unless_the_script_declines(sh, route):
    script = "tell(auto=outcome(jit_compile='auto'), uncompiled=outcome(), explicit=outcome(jit_compile=False))"
    result = sh.under(BY_KERAS, f"{MODEL}{script}\n{ENTRY}", route)
    assert [result.seen[name] for name in ("auto", "uncompiled", "explicit", "status")] == ["XLA", "XLA", 2, "set"]
    assert result.warnings == []


def test_keras_no_longer_compiles_on_the_cpu_once_the_key_is_unset(sh):
    script = f"{MODEL}tell(before=outcome())\ntfconf.apply({{}}, {{'runtime.xla': None}})\ntell(after=outcome())"
    assert sh.under(BY_KERAS, script, "fork").seen == {"before": "XLA", "after": 2}


@pytest.mark.parametrize(
    ("other_keys", "line", "cause"),
    [
        ("", "tf.distribute.MirroredStrategy(['CPU']).scope().__enter__()", "it is under MirroredStrategy"),
        ("", "Doubling.supports_jit = property(lambda _: False, lambda *_: None)", "does not support one of its"),
        (", deterministic: true, seed: 1", "", "ops must be deterministic"),
        (", check_numerics: true", "", "runtime.check_numerics must see its ops"),
    ],
    ids=["strategy", "layer", "deterministic", "check_numerics"],
)
def test_a_model_that_must_go_without_xla_runs_and_gets_one_warning(sh, other_keys, line, cause):
    script = f"{MODEL}{line}\ntell(outcomes=[outcome(), outcome(jit_compile='auto')])"
    result = sh.under(f"runtime: {{xla: keras{other_keys}}}", script, "fork")
    assert result.seen == {"outcomes": [2, 2]}
    assert ["a Doubling runs without XLA" in warning and cause in warning for warning in result.warnings] == [True]


@pytest.mark.tf_keras
def test_the_user_is_told_that_keras_2_is_left_alone(sh):
    script = f"import tensorflow as tf, tf_keras, tfconf\ntf.add(1, 1)\n{ENTRY}"
    assert "the models of tf_keras are left as they are" in sh.under(BY_KERAS, script, "fork").seen["reason"]
    result = sh.under("runtime: {xla: keras, keras: 2}", script)
    assert result.seen["status"] == "skipped"
    assert ["it needs Keras 3" in warning for warning in result.warnings] == [True]


def test_a_recurrent_model_learns_the_same_with_several_compiled_steps_in_a_call(sh):
    script = """
        import keras, numpy, tfconf
        keras.utils.set_random_seed(0)
        rows = numpy.random.random((2 * 300 - 1, 3, 2))
        model = keras.Sequential([keras.Input((3, 2)), keras.layers.GRU(4), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        losses = model.fit(rows, rows.sum((1, 2)), 2, epochs=2, shuffle=False, verbose=0).history["loss"]
        tell(steps=int(model.optimizer.iterations), losses=losses, is_compiled=model.jit_compile)
        tell(statuses=[entry["status"] for entry in tfconf.report().to_dict()["settings"].values()])
    """
    usual = sh.under("{}", script, "fork").seen
    ours = sh.under("runtime: {xla: keras, steps_per_execution: 32}", script, "fork").seen
    assert (usual["is_compiled"], ours["is_compiled"], sorted(ours["statuses"])) == (False, True, ["observed", "set"])
    assert (ours["steps"], ours["losses"]) == (600, pytest.approx(usual["losses"], rel=1e-3))
