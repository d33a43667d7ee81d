"""`runtime.precision` yields to the script's own type, and is read from every Keras."""

import json

import pytest

from support.build import since

pytestmark = pytest.mark.tensorflow
EITHER_KERAS = pytest.mark.parametrize("keras", ["keras", pytest.param("tf_keras", marks=pytest.mark.tf_keras)])


@EITHER_KERAS
@pytest.mark.parametrize("precision", ["auto", "mixed_bfloat16"])
def test_a_float64_model_stays_float64_and_the_line_is_named(forks, keras, precision):
    script = f"""
        import threading, {keras} as keras
        keras.backend.set_floatx("float64")
        tell(here=keras.layers.Dense(1).compute_dtype)
        thread = threading.Thread(target=lambda: tell(in_thread=keras.layers.Dense(1).compute_dtype))
        thread.start(), thread.join()
        keras.backend.clear_session()
        tell(after_clearing=keras.layers.Dense(1).compute_dtype, _=threads_started())
    """
    result = forks(f"runtime: {{precision: {precision}}}").run(script)
    assert [result.seen[where] for where in ("here", "in_thread", "after_clearing")] == ["float64"] * 3
    [warning] = result.warnings
    assert "float64" in warning
    assert ".py:4 changed it, and wins" in warning


def test_a_type_from_before_the_profile_stays(sh):
    script = """
        import keras, tfconf
        keras.backend.set_floatx("float64")
        tfconf.apply(dict(runtime=dict(precision="auto")))
        tell(dtype=keras.layers.Dense(1).compute_dtype, _=threads_started())
    """
    result = sh.forked(script)
    assert result.seen["dtype"] == "float64"
    assert ["it is float64, not float32" in warning for warning in result.warnings] == [True]


def test_setting_the_usual_type_keeps_the_policy(forks):
    script = "import keras; keras.backend.set_floatx('float32'); tell(dtype=keras.layers.Dense(1).compute_dtype)"
    result = forks("runtime: {precision: mixed_bfloat16}").run(script + "; threads_started()")
    assert (result.seen["dtype"], result.warnings) == ("bfloat16", [])


@since(2, 16, reason="has only one Keras")
@pytest.mark.tf_keras
def test_every_keras_that_is_loaded_is_read(sh):
    script = "import keras, tf_keras; keras.mixed_precision.set_global_policy('mixed_float16'); threads_started()"
    sh.under("runtime: {precision: float32}\nlogging: {record: runs}", script, "fork")
    [record] = (sh.folder / "runs").iterdir()
    in_effect = json.loads(record.read_text())["state"]["settings"]["runtime.precision"]
    assert in_effect == {"keras": "mixed_float16", "tf_keras": "float32"}
    assert "mixed_float16" in sh.under("runtime: {precision: float32, strict: true}", script, "fork", code=1).err


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("precision", "visible", "warnings"),
    [("mixed_float16", "none", 1), ("mixed_float16", "all", 0), ("auto", "none", 0)],
)
def test_float16_warns_only_where_the_job_has_no_gpu(sh, precision, visible, warnings):
    sh.gpus("2048")
    result = sh.under(f"runtime: {{precision: {precision}}}\ngpus: {{visible: {visible}}}", "threads_started()", "fork")
    assert ["slower than float32 on a CPU; use auto" in warning for warning in result.warnings] == [True] * warnings


def test_float16_stays_in_effect_on_a_machine_with_no_gpu_even_in_a_strict_job(forks):
    script = "import keras; tell(dtype=keras.layers.Dense(1).compute_dtype, _=threads_started())"
    result = forks("runtime: {precision: mixed_float16, strict: true}").run(script)
    assert result.seen["dtype"] == "float16"
    assert ["use auto" in warning for warning in result.warnings] == [True]


@EITHER_KERAS
def test_float64_holds_for_inputs_weights_and_metrics_in_every_thread_until_it_is_unset(sh, keras):
    script = f"""
        import concurrent.futures, numpy, tfconf, {keras} as keras
        def types():
            model, metric = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]), keras.metrics.Mean()
            model.compile("adam", "mse")
            model.train_on_batch(numpy.ones((1, 1)), numpy.ones((1, 1)))
            tensors = model.inputs[0], model.weights[0], model(numpy.ones((1, 1))), metric.result()
            return sorted({{getattr(tensor.dtype, "name", tensor.dtype) for tensor in tensors}})
        keras.layers.ReLU()  # Keras 3 now keeps a policy for this thread.
        tfconf.apply({{"runtime.precision": "float64", "runtime.strict": True}})
        tell(here=types(), in_thread=concurrent.futures.ThreadPoolExecutor().submit(types).result())
        keras.backend.clear_session()
        tell(after_clearing=types())
        tfconf.apply({{"runtime.precision": None}})
        tell(unset=types())
    """
    result = sh.forked(script)
    assert result.seen == dict.fromkeys(["here", "in_thread", "after_clearing"], ["float64"]) | {"unset": ["float32"]}  # noqa: RUF024
    assert result.warnings == []


@EITHER_KERAS
@pytest.mark.parametrize(("floatx", "warnings"), [("float64", 0), ("float32", 1)])
def test_the_scripts_floatx_wins_over_float64(forks, keras, floatx, warnings):
    script = f"""
        import {keras} as keras
        keras.backend.set_floatx("{floatx}")
        tell(dtype=keras.layers.Dense(1).compute_dtype, _=threads_started())
    """
    result = forks("runtime: {precision: float64}").run(script)
    assert result.seen["dtype"] == floatx
    assert [".py:4 " in warning for warning in result.warnings] == [True] * warnings
