import pytest

from support.build import is_before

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


@pytest.mark.tensorflow
def test_every_function_of_tensorflow_keeps_its_signature(sh):
    script = """
        import inspect, re, keras, tensorflow
        from tensorflow.python.util import tf_decorator
        def signatures(function):
            both = vars(function)["__signature__"], getattr(function._tf_decorator, "__signature__", None)
            return re.sub("0x[0-9a-f]+", "", str(both))
        functions = [one for one in gc.get_objects() if type(one) is type(tell) and "_tf_decorator" in vars(one)]
        own = [one for one in functions if str(one.__module__).startswith("tensorflow.")]
        signed = {f"{one.__module__}.{one.__name__} {signatures(one)}" for one in own if "__signature__" in vars(one)}
        tell(signed=sorted(signed), is_restored=tf_decorator.inspect is inspect)
    """
    ours, usual = sh.under("extends: default", script).seen, sh.forked(script).seen
    assert ours == usual
    assert len(ours["signed"]) > 2000 or is_before(2, 12)
