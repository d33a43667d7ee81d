"""The interpreters of TFLite and LiteRT. They share neither threads nor settings with TensorFlow's runtime."""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from .._boot.hook import LITERT
from .patching import wrap

_MODULES = ("tensorflow.lite.python.interpreter", LITERT)
_PLACE_OF_THREADS = 3  # `num_threads` follows the model's path, its content and the delegates.

# Such a function takes the caller's `num_threads`, or None. Its manager yields the one to use.
Making = Callable[[int | None], AbstractContextManager[int | None]]

_lock = threading.RLock()
_given_threads: weakref.WeakSet[Any] = weakref.WeakSet()  # These interpreters have several threads because of us.


def _imported_modules() -> list[Any]:
    return [sys.modules[name] for name in _MODULES if hasattr(sys.modules.get(name), "Interpreter")]


def around_making(making: Making) -> None:
    """Surround the making of each interpreter, in the packages that have been imported. It may be repeated."""

    def make(original: Callable[..., None], self: object, *args: Any, **kwargs: Any) -> None:
        is_positional = len(args) > _PLACE_OF_THREADS
        asked = args[_PLACE_OF_THREADS] if is_positional else kwargs.get("num_threads")
        with _lock, making(asked) as threads:
            if is_positional:
                original(self, *args[:_PLACE_OF_THREADS], threads, *args[_PLACE_OF_THREADS + 1 :], **kwargs)
            else:
                original(self, *args, **kwargs | {"num_threads": threads})
            if asked is None and threads not in (None, 1):
                _given_threads.add(self)

    for module in _imported_modules():
        wrap(module.Interpreter, "__init__", make)


def wrap_calls(replacement: Callable[..., Any]) -> None:
    """Wrap both ways of running a model, in the packages that have been imported. It may be repeated."""
    for module in _imported_modules():
        wrap(module.Interpreter, "invoke", replacement)
        wrap(module.SignatureRunner, "__call__", replacement)


@functools.cache
def watch_forks(before_first_call: Callable[[bool], None]) -> None:
    """Call this function when a forked child first runs a model, with whether the fork has lost threads of ours."""
    waiting: list[bool] = []

    def run_model(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if waiting:
            with _lock:
                if waiting:
                    before_first_call(waiting[0])
                    waiting.clear()
        return original(*args, **kwargs)

    def after_fork() -> None:
        global _lock
        _lock = threading.RLock()
        waiting[:] = [bool(_given_threads)]
        _keep_for_ever(list(_given_threads))
        wrap_calls(run_model)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=after_fork)


def _keep_for_ever(interpreters: list[Any]) -> None:
    """Never free these, not even at exit. Freeing one joins its threads, which crashes a fork, since it has none."""
    if interpreters:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(interpreters))
