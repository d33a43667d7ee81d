"""Speeds up TensorFlow's import under any profile, in ways that change no result."""

import contextlib
import functools
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

_after_import = contextlib.ExitStack()


def run(execute: Callable[[], None]) -> None:
    """Call `execute` to import TensorFlow or a Keras, and then put back all that was replaced for that."""
    # For the annotations of TensorFlow's ops, the module `typing` compiles the same few names some 18,000 times.
    vars(typing)["compile"] = functools.cache(compile)
    try:
        call_with_room(execute)
    finally:
        vars(typing).pop("compile", None)
        _after_import.close()


def make_signatures_once(decorators: Any) -> None:
    """Make TensorFlow's module `tf_decorator` reuse each signature, until the import ends.

    Its `make_decorator` works out the same signature twice in a row, for each of some 4,000 functions.
    """
    usual = {name: getattr(decorators, name, None) for name in ("inspect", "fullargspec_to_signature")}
    if all(usual.values()):  # Older releases work out no signature.
        _after_import.callback(vars(decorators).update, usual)
        decorators.fullargspec_to_signature = _answering_twice(decorators.fullargspec_to_signature)
        decorators.inspect = SimpleNamespace(**vars(decorators.inspect))
        decorators.inspect.signature = _answering_twice(decorators.inspect.signature)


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
