"""What `runtime.steps_per_execution` does beside computing the same result."""

import pytest

from support.build import since

pytestmark = [pytest.mark.tensorflow, since(2, 16, reason="has no Keras 3")]
PROFILE = "runtime: {steps_per_execution: 20, strict: true}"
MODEL = """
import keras, numpy, tfconf
from tfconf.tf.keras_steps import loops
sizes = []
loops.batch_listeners.append(sizes.append)
model, rows = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]), numpy.linspace(0, 1, 500)[:, None]
model.compile("sgd", "mse")

def outcome():
    return tfconf.report().to_dict()["settings"]["runtime.steps_per_execution"]
"""
FIT = "model.fit(rows, rows, batch_size=1, verbose=0"


@pytest.mark.parametrize("way", ["command", "variable"])
def test_an_unedited_job_runs_at_most_that_many_batches_in_a_call(sh, way):
    result = sh.under(PROFILE, f"{MODEL}{FIT})\ntell(sizes=sizes, **outcome())", way)
    assert (result.seen["sizes"], result.seen["status"], result.warnings) == ([20] * 24 + [18], "observed", [])


def test_a_long_call_that_cannot_gain_warns_once_and_a_short_one_only_shows_in_the_report(sh):
    script = f"""{MODEL}
model.evaluate(rows, rows, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_test_batch_end=lambda *_, **__: 0)])
for _ in range(2):
    {FIT}, callbacks=[keras.callbacks.TerminateOnNaN()])
tell(**outcome())
"""
    result = sh.under(PROFILE, script, "fork")
    [warning] = result.warnings
    assert "fit at script1.py:16 is left as it is, since the callback TerminateOnNaN acts on batches" in warning
    assert "evaluate at script1.py:14 is left as it is, since the callback LambdaCallback" in result.seen["reason"]


def test_unsetting_the_key_ends_it(sh):
    unset = "tfconf.apply({}, {'runtime.steps_per_execution': None})"
    script = f"{MODEL}{unset}\n{FIT})\nmodel.predict(rows, 1, verbose=0)\ntell(sizes=sizes)"
    assert sh.under(PROFILE, script, "fork").seen == {"sizes": []}


def test_threads_may_predict_with_one_model_at_once(sh):
    script = f"""{MODEL}
from concurrent.futures import ThreadPoolExecutor
expected, counts = model(rows).numpy(), [500, 1, 333, 7] * 3
results = ThreadPoolExecutor(4).map(lambda count: model.predict(rows[:count], 1, verbose=0), counts)
tell(same=[numpy.allclose(result, expected[:count]) for result, count in zip(results, counts)], looped=bool(sizes))
"""
    assert sh.under(PROFILE, script, "fork").seen == {"same": [True] * 12, "looped": True}


@pytest.mark.parametrize("batch_size", [1, 500])
def test_predict_frees_its_inputs_without_a_garbage_collection(sh, batch_size):
    script = f"""{MODEL}
import gc, weakref
model.predict(rows, {batch_size}, verbose=0)  # Tracing leaves garbage of its own.
gc.disable()
rows = rows.astype("float32")
reference = weakref.ref(rows)
model.predict(rows, {batch_size}, verbose=0)
del rows
tell(is_freed=reference() is None, looped=bool(sizes))
"""
    assert sh.under(PROFILE, script, "fork").seen == {"is_freed": True, "looped": batch_size == 1}


def test_a_model_is_freed(sh):
    script = f"""{MODEL}
import gc, weakref
{FIT})
model.predict(rows, 1, verbose=0)
reference = weakref.ref(model)
del model
gc.collect()
tell(is_freed=reference() is None, looped=bool(sizes))
"""
    assert sh.under(PROFILE, script, "fork").seen == {"is_freed": True, "looped": True}


def test_a_loop_that_cannot_be_traced_loses_no_batch(sh):
    script = f"""{MODEL}
from tfconf.tf.keras_steps import run_ahead
run_ahead._repeating = lambda *_, **__: lambda *_: 1 / 0
{FIT})
tell(steps=int(model.optimizer.iterations), **outcome())
"""
    result = sh.under("runtime: {steps_per_execution: 20}", script, "fork")
    assert (result.seen["steps"], result.seen["status"]) == (500, "failed")
    assert ["ZeroDivisionError" in warning for warning in result.warnings] == [True]


@pytest.mark.tf_keras
def test_keras_2_is_left_alone_and_the_user_is_told(sh):
    script = "import tensorflow, tfconf; tell(**tfconf.report().to_dict()['settings']['runtime.steps_per_execution'])"
    result = sh.under("runtime: {steps_per_execution: 20}", script, env={"TF_USE_LEGACY_KERAS": "1"})
    assert result.seen["status"] == "skipped"
    assert "tf.keras is Keras 2" in result.warnings[0]
    beside_keras_3 = sh.under(PROFILE, f"import tf_keras; {script}", "fork")
    assert beside_keras_3.seen["reason"] == "the models of tf_keras are left as they are"
