"""Makes TensorFlow stop at the first NaN or infinity, in every thread.

TensorFlow checks an op's outputs in a callback, and each thread has a list of callbacks of its own. So a thread is
given ours when it next runs an op or adds one to a graph.
"""

import sys
from collections.abc import Callable
from typing import Any

from .._boot import foreign
from . import tensorflow_internals
from .patching import Change, wrap

_STACK_LINES, _PATH_LETTERS = 30, 50  # An error shows this much of its stack, as under enable_check_numerics().

_callback: Callable[..., Any] | None = None
_is_on = False


def turn_on() -> Change:
    global _callback
    if not _callback:
        tensorflows = foreign.NUMERICS_CHECKER.find()(_STACK_LINES, _PATH_LETTERS).callback
        _callback = foreign.NUMERICS_CHECKER.barrier().around(_check_outputs, tensorflows)
    wrap(foreign.SUMMARIZE, _summarize)
    wrap(foreign.CHECK_TENSOR, _check_tensor)
    wrap(foreign.THREADS_CALLBACKS, _callbacks_with_ours, part="fget")
    wrap(foreign.RUN_EAGER_OP, _run_eager_op)
    wrap(foreign.STOP_CHECKING, _stop_checking)
    foreign.ADD_CALLBACK.find()(_callback)
    _switch(True)
    return Change(lambda: _switch(False), lambda: _is_on)


def _switch(on: bool) -> None:
    global _is_on
    _is_on = on


def is_on() -> bool:
    """Return whether this thread's ops are checked, by tfconf or because the script has asked for it."""
    return _is_on or is_on_by_script()


def is_on_by_script() -> bool:
    context = tensorflow_internals.context()
    callbacks = foreign.THREADS_CALLBACKS.of(context) if context else []
    return any(isinstance(getattr(one, "__self__", None), foreign.NUMERICS_CHECKER.find()) for one in callbacks)


def _check_outputs(check: Any, op_type: Any, inputs: Any, attrs: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
    if _is_on:
        return check(op_type, inputs, attrs, outputs, *args, **kwargs)
    return outputs if kwargs.get("graph") else None  # In a graph, the next callback is given what this one returns.


def _summarize(original: Any, tensor: Any) -> Any:
    """Have the tensor itself checked. XLA refuses a function that has the op which sums a tensor up."""
    return tensor if _is_on else original(tensor)


def _check_tensor(original: Any, tensor: Any, message: str, **kwargs: Any) -> Any:
    """In a graph, use the older of TensorFlow's two checks. XLA passes over that one, and refuses the newer one."""
    tf = sys.modules["tensorflow"]
    check = tf.debugging.check_numerics if _is_on and not tf.executing_eagerly() else original
    return check(tensor, message, **kwargs)


def _callbacks_with_ours(original: Any, context: Any) -> Any:
    callbacks = original(context)
    if _is_on and _callback not in callbacks:
        callbacks.append(_callback)
    return callbacks


def _run_eager_op(original: Any, context: Any, /, *args: Any) -> Any:
    foreign.THREADS_CALLBACKS.of(context)  # This adds our callback. The op reads the list in C++, past that getter.
    return original(context, *args)


def _stop_checking(original: Any) -> None:
    """Let the script's disable_check_numerics() win. By itself, it removes only the script's own callback."""
    original()
    _switch(False)


def set_by_script(on: bool) -> None:
    debugging = sys.modules["tensorflow"].debugging
    if on != is_on_by_script():
        (debugging.enable_check_numerics if on else debugging.disable_check_numerics)()
