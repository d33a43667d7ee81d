"""Wraps Keras's public `fit`, `evaluate` and `predict`, and the hooks with which they begin their batches."""

import contextlib
import contextvars
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._boot import foreign
from .. import callers
from ..patching import Change, wrap
from . import loops, obstacles
from .call_notes import TOO_FEW_BATCHES, CallNotes
from .loops import MethodCall
from .run_ahead import RunAhead
from .strides import StridingModel


class _MethodStart(NamedTuple):
    """A call of one of the three methods that has yet to begin its batches."""

    mode: str  # This is Keras's word for the method: "train", "test" or "predict".
    call: MethodCall
    limit: int | None  # The call's arguments allow this many batches in an epoch.
    makes_callback_list: bool  # Otherwise the list is that of a `fit` around this call, or the script's own.
    at_end: contextlib.ExitStack
    obstacle: str | None = None
    striding_model: StridingModel | None = None  # `predict` is given this in place of the model.


most_batches = 1
notes = CallNotes(lambda message: None)
_starting: contextvars.ContextVar[_MethodStart | None] = contextvars.ContextVar("starting", default=None)


def allow(batches: int, warn: Callable[[str], None]) -> Change:
    """Let Keras 3 run up to this many batches in one call."""
    global most_batches, notes
    for name in foreign.KERAS_BEGINNINGS:
        wrap(name, _begin_batches)
    wrap(foreign.KERAS_FIT, _fit)
    wrap(foreign.KERAS_EVALUATE, _evaluate)
    wrap(foreign.KERAS_PREDICT, _predict)
    most_batches, notes = batches, CallNotes(warn)

    def undo() -> None:
        global most_batches
        most_batches = 1

    return Change(undo)


def _fit(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = _by_name(original, model, *args, **kwargs)
    with _calling("fit", "train", given, _least(given.get("steps_per_epoch"), _length(given.get("x")))):
        return original(model, *args, **kwargs)


def _evaluate(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = _by_name(original, model, *args, **kwargs)
    with _calling("evaluate", "test", given, _least(given.get("steps"), _length(given.get("x")))):
        return original(model, *args, **kwargs)


def _predict(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = _by_name(original, model, *args, **kwargs)
    with _calling("predict", "predict", given, given.get("steps")) as start:
        if start:
            obstacle = obstacles.of_model(model, model.predict_function)
            obstacle = obstacle or obstacles.of_prediction(given["x"], given.get("callbacks"))
            model = model if obstacle else StridingModel(start.call)
            _starting.set(start._replace(obstacle=obstacle, striding_model=None if obstacle else model))
        return original(model, *args, **kwargs)


def _length(data: Any) -> int | None:
    """Return the number of batches that a dataset says it has. Keras reads no more, even if there are more."""
    if isinstance(data, loops.tensorflow().data.Dataset):
        return int(data.cardinality())
    return data.num_batches if isinstance(data, sys.modules["keras"].utils.PyDataset) else None


def _is_arrays(data: Any) -> bool:
    kinds = sys.modules["numpy"].ndarray, loops.tensorflow().Tensor
    return all(isinstance(part, kinds) for part in sys.modules["keras"].tree.flatten(data))


def _by_name(original: Any, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    return inspect.signature(original.__wrapped__).bind(*args, **kwargs).arguments


@contextlib.contextmanager
def _calling(method: str, mode: str, given: dict[str, Any], steps: int | None) -> Iterator[_MethodStart | None]:
    """Announce a call to `_begin_batches`, unless the key is unset or the script has a number of its own."""
    keras, model, start = sys.modules["keras"], given["self"], None
    name = f"{method} at {callers.place() or 'a library'}"
    call = MethodCall(model, most_batches, name, notes, _is_arrays(given.get("x")))
    with contextlib.ExitStack() as at_end:
        if model.steps_per_execution != 1:
            call.note_obstacle(f"the script has set steps_per_execution={model.steps_per_execution}", is_costly=False)
        elif most_batches > 1:
            call.note_obstacle(TOO_FEW_BATCHES, is_costly=False)  # This stands unless something else is noted.
            makes_list = not isinstance(given.get("callbacks"), keras.callbacks.CallbackList)
            start = _MethodStart(mode, call, _least(steps, keras.config.max_steps_per_epoch()), makes_list, at_end)
        at_end.callback(_starting.reset, _starting.set(start))
        yield start


def _least(*limits: int | None) -> int | None:
    """Return the lowest limit. A dataset gives a negative number if it is endless or does not know its length."""
    return min((limit for limit in limits if limit and limit > 0), default=None)


def _begin_batches(original: Any, callback_list: Any, /, *args: Any, **kwargs: Any) -> None:
    """Put our stand-ins in place. By now Keras has made its function, and knows its callbacks and its epochs."""
    start = _starting.get()
    _starting.set(None)  # A callback may begin a list of its own.
    original(callback_list, *args, **kwargs)
    if not start:
        return
    facts = callback_list.params if start.makes_callback_list else {}
    epochs, epoch_length = facts.get("epochs", 1), _least(start.limit, facts.get("steps"))
    model, function_name = start.call.model, f"{start.mode}_function"
    obstacle = start.obstacle or obstacles.of_model(model, getattr(model, function_name))
    if obstacle := obstacle or obstacles.of_callbacks(callback_list, start.mode):
        is_long = not epoch_length or epochs * epoch_length >= loops.batches_to_pay(model)
        start.call.note_obstacle(obstacle, is_costly=is_long)
    elif start.striding_model:
        start.striding_model.batches_in_all = epoch_length
        _wrap_hook(start, callback_list, "end", start.striding_model.end_batch)
    else:
        find_obstacle = functools.partial(obstacles.of_callbacks, callback_list, start.mode)
        ahead = RunAhead(start.call, getattr(model, function_name), epochs, epoch_length, find_obstacle)
        _wrap_hook(start, callback_list, "begin", ahead.begin_batch)
        _wrap_hook(start, callback_list, "end", ahead.end_batch)
        _stand_in(start, model, function_name, ahead)


def _wrap_hook(start: _MethodStart, callback_list: Any, moment: str, ours: Callable[..., None]) -> None:
    name = f"on_{start.mode}_batch_{moment}"
    _stand_in(start, callback_list, name, functools.partial(ours, getattr(callback_list, name)))


def _stand_in(start: _MethodStart, owner: Any, name: str, ours: Callable[..., Any]) -> None:
    """Replace an object's function until the call ends, or until the job replaces it too."""
    theirs = getattr(owner, name)

    def restore() -> None:
        if getattr(owner, name) is ours:
            setattr(owner, name, theirs)

    setattr(owner, name, ours)
    start.at_end.callback(restore)
