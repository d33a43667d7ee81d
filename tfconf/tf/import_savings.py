"""Skips repeated or unused work in TensorFlow's import, in ways that change no result."""

import contextlib
import functools
import itertools
import sys
import typing
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from .._boot import hook

_DECORATORS = "tensorflow.python.util.tf_decorator"
_INSPECTION = "tensorflow.python.util.tf_inspect"
_REGISTRY = "tensorflow.python.framework.registry"


def run(execute: Callable[[], None]) -> None:
    """Call `execute` to import TensorFlow or a Keras, with the savings that every profile gets."""
    # For the annotations of TensorFlow's ops, the module `typing` compiles the same few names some 18,000 times.
    vars(typing)["compile"] = functools.cache(compile)
    try:
        # `make_decorator` works out the same signature twice in a row, for each of some 4,000 functions.
        with _replacing_globals(
            _DECORATORS, fullargspec_to_signature=_answering_twice, inspect=_with_signatures_reused
        ):
            call_with_room(execute)
    finally:
        vars(typing).pop("compile", None)


@contextlib.contextmanager
def skipping_unused_work() -> Iterator[None]:
    """Surround TensorFlow's import with the savings that only `runtime.fast_import` gets."""
    with (
        _replacing_globals(_INSPECTION, _getfullargspec=faster_getfullargspec),
        _replacing_globals(_REGISTRY, traceback=_with_lazy_source_lines),
    ):
        yield


@contextlib.contextmanager
def _replacing_globals(module: str, **replacers: Callable[[Any], Any]) -> Iterator[None]:
    """Replace some of a module's globals, from the end of its import to the end of this block.

    Each replacer is given the usual value, and returns the new one. A name that this release lacks is left out.
    """

    def replace(imported: ModuleType) -> None:
        usual = {name: value for name, value in vars(imported).items() if name in replacers}
        undo.callback(vars(imported).update, usual)
        vars(imported).update({name: replacers[name](value) for name, value in usual.items()})

    with contextlib.ExitStack() as undo:
        hook.finder().on_import[module] = replace
        undo.callback(hook.finder().on_import.pop, module, None)
        yield


def faster_getfullargspec(usual: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap `getfullargspec`, so that it reads a plain function's code and builds no signature on the way."""
    import inspect  # This slow import waits until TensorFlow has paid for it.

    def getfullargspec(function: Any) -> Any:
        # TensorFlow's own attributes leave the arguments as they are. Any other, such as `__signature__`, may not.
        is_plain = type(function) is FunctionType and all(name.startswith("_tf_") for name in vars(function))
        if not is_plain or function.__code__.co_kwonlyargcount:
            return usual(function)
        args, varargs, varkw = inspect.getargs(function.__code__)
        given = function.__annotations__
        annotations = {name: given[name] for name in ("return", *args, varargs, varkw) if name and name in given}
        return inspect.FullArgSpec(args, varargs, varkw, function.__defaults__ or None, [], None, annotations)

    return getfullargspec


def _with_lazy_source_lines(traceback: ModuleType) -> SimpleNamespace:
    """Return a copy of `traceback` whose stacks read a line of source only when it is asked for.

    TensorFlow keeps a stack for each gradient that it registers, and would otherwise read every source file in it.
    """

    def extract_stack(f: FrameType | None = None, limit: int | None = None) -> Any:
        frames = itertools.islice(traceback.walk_stack(f or sys._getframe(1)), limit)
        places = [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames]
        return traceback.StackSummary(traceback.FrameSummary(*place, lookup_line=False) for place in reversed(places))

    return _copy_of(traceback, extract_stack=extract_stack)


def _with_signatures_reused(inspect: ModuleType) -> SimpleNamespace:
    return _copy_of(inspect, signature=_answering_twice(inspect.signature))


def _copy_of(module: ModuleType, **replacements: object) -> SimpleNamespace:
    """Return a stand-in for a module with some of its names replaced. The module itself stays as it is."""
    return SimpleNamespace(**vars(module) | replacements)


def _answering_twice(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function, so that each result also answers the very next call if that has the same arguments."""
    kept: dict[object, tuple[object, object]] = {}  # This holds the arguments too, so that no id is used again.

    def answer(*args: Any, **kwargs: Any) -> object:
        identities = *map(id, args), *kwargs, *map(id, kwargs.values())
        if earlier := kept.pop(identities, None):
            return earlier[0]
        result = function(*args, **kwargs)
        kept.clear()
        kept[identities] = result, (args, kwargs)
        return result

    return answer


def call_with_room(function: Callable[[], None]) -> None:
    """Call the function with room for a deep import on Python's stack of frames.

    Since 3.11 that stack grows in chunks of 16 KiB, and each is unmapped as soon as it is empty. A loop at a chunk's
    edge pays two system calls and a page fault for every call. `import tensorflow` does so 10,000 times or more, and
    how often depends on the depth at which it starts, which the finder changes.
    """
    function()


# A frame of 256 KiB gets a chunk of twice that, and what it calls fits in the rest.
call_with_room.__code__ = call_with_room.__code__.replace(co_stacksize=1 << 15)
