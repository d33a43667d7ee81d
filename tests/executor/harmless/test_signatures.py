import pytest

WRAPPED = """
    import inspect, keras, tensorflow as tf
    from tensorflow.python.client import device_lib
    from tensorflow.python.eager import context
    from tensorflow.python.util import tf_inspect

    session = tf.compat.v1.Session
    functions = [device_lib.list_local_devices, session.__base__.__init__, tf.distribute.Server, tf.Graph]
    functions += [context.context().set_memory_growth, tf.keras.mixed_precision.set_global_policy]
    if keras.__version__ >= "3":
        functions += [keras.src.backend.common.global_state.get_global_attribute]
    for module in (inspect, tf_inspect):
        specs = [(function.__qualname__, module.getfullargspec(function)) for function in functions]
        tell(**{f"{module.__name__} {name}": [spec.args, spec.varargs, spec.varkw] for name, spec in specs})
"""


@pytest.mark.tensorflow
def test_wrapped_functions_keep_their_arguments(sh):
    profile = "extends: container\nruntime: {seed: 1, precision: mixed_bfloat16}"
    assert sh.under(profile, WRAPPED, "fork").seen == sh.forked(WRAPPED).seen


def test_joblibs_worker_can_be_prepared_as_on_windows(sh):
    """Only there does joblib pass the second argument."""
    script = """
        from joblib.externals.loky.backend import spawn
        spawn.prepare({"sys_argv": ["by place"]}, None)
        tell(by_place=sys.argv)
        spawn.prepare({"sys_argv": ["by name"]}, parent_sentinel=None)
        tell(by_name=sys.argv)
    """
    assert sh.under("extends: default", script).seen == {"by_place": ["by place"], "by_name": ["by name"]}
