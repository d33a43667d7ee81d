"""The interpreters of TFLite and LiteRT. They share neither threads nor settings with TensorFlow's runtime.

LiteRT's `CompiledModel` counts as an interpreter too.
"""

import copy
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

_MODULES = ("tensorflow.lite.python.interpreter", *LITERT)
_PLACE_OF_THREADS = 3  # `num_threads` follows the model's path, its content and the delegates.

# Such a function takes the caller's `num_threads`, or None. Its manager yields the one to use.
Making = Callable[[int | None], AbstractContextManager[int | None]]

_lock = threading.RLock()
_given_threads: weakref.WeakSet[Any] = weakref.WeakSet()  # These interpreters have several threads because of us.


def _modules_with(*classes: str) -> list[Any]:
    imported = map(sys.modules.get, _MODULES)
    return [module for module in imported if all(hasattr(module, name) for name in classes)]


def _compiled_model_modules() -> list[Any]:
    """Return the imported modules whose `CompiledModel` takes a number of threads, as it does from LiteRT 2.1.5."""
    return _modules_with("CompiledModel", "Options")


def around_making(making: Making) -> None:
    """Surround the making of each interpreter, in the packages that have been imported. It may be repeated."""
    for module in _modules_with("Interpreter"):
        _wrap_interpreter(module, making)
    for module in _compiled_model_modules():
        _wrap_compiled_model(module, making)


def _wrap_interpreter(module: Any, making: Making) -> None:
    def make(original: Callable[..., None], self: object, *args: Any, **kwargs: Any) -> None:
        is_positional = len(args) > _PLACE_OF_THREADS
        asked = args[_PLACE_OF_THREADS] if is_positional else kwargs.get("num_threads")
        with _lock, making(asked) as threads:
            if is_positional:
                original(self, *args[:_PLACE_OF_THREADS], threads, *args[_PLACE_OF_THREADS + 1 :], **kwargs)
            else:
                original(self, *args, **kwargs | {"num_threads": threads})
            _note_if_given_threads(self, asked, threads)

    wrap(module.Interpreter, "__init__", make)


def _wrap_compiled_model(module: Any, making: Making) -> None:
    import inspect  # This import is slow, and most jobs never come here.

    def new_options(arguments: dict[str, Any]) -> Any:
        """Move `hardware_accel` from a call's arguments into new options, since LiteRT refuses to take both."""
        hardware = arguments.pop("hardware_accel", None)
        return module.Options() if hardware is None else module.Options(hardware)

    def make(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        options = copy.deepcopy(call.arguments.get("options"))  # The caller's own object stays as it is.
        asked = (options and options.cpu_options.num_threads) or None
        with _lock, making(asked) as threads:
            if threads != asked:
                options = options or new_options(call.arguments)
                options.cpu_options.num_threads = threads
                call.arguments["options"] = options
            model = original(*call.args, **call.kwargs)
            _note_if_given_threads(model, asked, threads)
        return model

    def close(original: Callable[[object], None], self: object) -> None:
        _given_threads.discard(self)
        original(self)

    wrap(module.CompiledModel, "close", close)
    wrap(module.CompiledModel, "from_file", make)
    wrap(module.CompiledModel, "from_buffer", make)


def _note_if_given_threads(interpreter: object, asked: int | None, threads: int | None) -> None:
    if asked is None and threads not in (None, 1):
        _given_threads.add(interpreter)


def wrap_calls(replacement: Callable[..., Any]) -> None:
    """Wrap every way of running a model, in the packages that have been imported. It may be repeated."""
    for module in _modules_with("Interpreter"):
        wrap(module.Interpreter, "invoke", replacement)
        wrap(module.SignatureRunner, "__call__", replacement)
    for module in _compiled_model_modules():
        wrap(module.CompiledModel, "run_by_index", replacement)
        wrap(module.CompiledModel, "run_by_name", replacement)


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
        # Closing a CompiledModel frees it, unless a copy holds it too. An Interpreter refuses to run beside a copy.
        closable = tuple(module.CompiledModel for module in _compiled_model_modules())
        _keep_for_ever([copy.copy(one) if isinstance(one, closable) else one for one in _given_threads])
        wrap_calls(run_model)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=after_fork)


def _keep_for_ever(interpreters: list[Any]) -> None:
    """Never free these, not even at exit. Freeing one joins its threads, which crashes a fork, since it has none."""
    if interpreters:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(interpreters))
