"""The work that tfconf skips in TensorFlow's import changes no result."""

import functools
import inspect

import pytest

from tfconf.tf.import_savings import faster_getfullargspec

from support.build import is_before

FAST = "extends: default\nruntime: {fast_import: true}"
RESULTS = """
    import inspect, re, traceback, keras, tensorflow
    from tensorflow.python.framework import ops, registry
    from tensorflow.python.util import tf_decorator, tf_inspect

    def described(function):
        decorator = function._tf_decorator
        signatures = [vars(one).get("__signature__") for one in (function, decorator)]
        return re.sub("0x[0-9a-f]+", "", f"{function.__name__} {signatures} {decorator.decorator_argspec}")
    functions = [one for one in gc.get_objects() if type(one) is type(tell) and "_tf_decorator" in vars(one)]
    tell(decorated=sorted({described(one) for one in functions if str(one.__module__).startswith("tensorflow.")}))

    gradients = ops._gradient_registry._registry
    tell(gradients={name: list(entry["location"]) for name, entry in gradients.items()})
    try:
        tensorflow.no_gradient("MatMul")
    except KeyError as error:
        tell(registered_twice=str(error))
    tell(restored=[
        tf_decorator.inspect is inspect,
        tf_inspect._getfullargspec is inspect.getfullargspec,
        registry.traceback is traceback,
    ])
"""
WORK = """
    import inspect
    usual, calls, opened = inspect.getfullargspec, [], []
    inspect.getfullargspec = lambda function: calls.append(1) or usual(function)
    sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
    import {first}, tensorflow
    tell(calls=len(calls), reads_source=any(path.endswith("math_grad.py") for path in opened))
"""


@pytest.mark.tensorflow
@pytest.mark.parametrize("profile", ["extends: default", FAST], ids=["default", "fast_import"])
def test_signatures_and_registrations_are_as_without_tfconf(sh, profile):
    ours, usual = sh.under(profile, RESULTS).seen, sh.forked(RESULTS).seen
    assert ours == usual
    assert ours["restored"] == [True] * 3
    assert len(ours["decorated"]) > 2000 or is_before(2, 12)
    assert "Previous registration was in" in ours["registered_twice"]
    assert ours["gradients"]["MatMul"][-1]  # This is the line of source, which is read only now.


@pytest.mark.tensorflow
def test_only_fast_import_skips_the_inspection_whichever_is_imported_first(sh):
    usual = sh.under("extends: default", WORK.format(first="tensorflow")).seen
    assert usual["reads_source"]
    for first, way in (("tensorflow", "api"), ("keras", "command")):
        fast = sh.under(FAST, WORK.format(first=first), way).seen
        assert not fast["reads_source"]
        assert fast["calls"] < usual["calls"] / 3


def _annotated(a: int, /, b: str = "", *rest: float, **others: bytes) -> None:
    local = a
    return lambda: local


def _with_attributes(**attributes):
    def function(a, b=1):
        pass

    vars(function).update(attributes)
    return function


@pytest.mark.parametrize(
    "function",
    [
        lambda: None,
        lambda a, *, b, c=2: None,
        lambda *rest, a=1, **others: None,
        _annotated,
        _with_attributes(_tf_api_names=["x"]),
        _with_attributes(__signature__=inspect.signature(_annotated)),
        functools.wraps(_annotated)(_with_attributes()),
        functools.partial(_annotated, 1),
        inspect.Signature().bind,
        inspect.Signature,
        divmod,
    ],
)
def test_arguments_read_from_code_are_those_that_inspect_finds(function):
    assert repr(faster_getfullargspec(inspect.getfullargspec)(function)) == repr(inspect.getfullargspec(function))
