"""The one watcher of TensorFlow's start. It tells its listeners of the import, the listing and the making of devices.

The listeners are the session, the recorder of `tfconf capture` and the step counter of `tfconf tune`.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from .._boot import foreign
from .._timeline import Phase
from . import import_pace, lite, tensorflow_internals
from .tensorflow_internals import Config


class StartKind(enum.Enum):
    """The ways in which TensorFlow makes devices."""

    DEVICE_LIST = enum.auto()  # This is list_local_devices(), which the tf.test helpers call too.
    EAGER = enum.auto()  # This is the first op, a strategy or Keras.
    SESSION = enum.auto()
    SERVER = enum.auto()


class Listener:
    """Each method does nothing until it is overridden. A listener that was added earlier surrounds the later ones."""

    def around_import(self, name: str) -> AbstractContextManager[object]:
        """Surround the import of `tensorflow`, `keras` or `tf_keras`."""
        return contextlib.nullcontext()

    def after_imports(self) -> None:
        """Act once those imports, which nest, have all ended. Touching Keras while it is half imported breaks it."""

    def around_listing(self) -> AbstractContextManager[object]:
        """Surround the first listing of the physical devices, which starts CUDA."""
        return contextlib.nullcontext()

    def around_start(self, kind: StartKind, callers_config: Config) -> AbstractContextManager[Config]:
        """Surround the making of devices, and yield the config to make them with. An eager start takes none."""
        return contextlib.nullcontext(callers_config)

    def before_first_op_after_fork(self) -> None:
        """Act in the forked child of a process that has made devices. Such a child need not make any."""

    def around_interpreter(self, threads: int | None) -> AbstractContextManager[int | None]:
        """Surround the making of a TFLite or LiteRT interpreter, and yield the `num_threads` to make it with."""
        return contextlib.nullcontext(threads)

    def before_first_invoke_after_fork(self, has_lost_threads: bool) -> None:
        """Act before a forked child first runs each interpreter, which may be its parent's."""


listeners: list[Listener] = []
# A job that makes an interpreter may never import TensorFlow, so this function adds its listeners first.
before_interpreter: Callable[[], None] | None = None
imports_running: list[str] = []
phase_at_fork = Phase.STARTED  # In a fork, this is LISTED or DEVICES_MADE if the parent had come so far.
_has_made_devices = False


def run_import(name: str, execute: Callable[[], None]) -> None:
    """Import TensorFlow or a Keras by calling `execute`. The finder calls this."""
    with contextlib.ExitStack() as stack:
        for listener in listeners:
            stack.enter_context(listener.around_import(name))
        imports_running.append(name)
        try:
            import_pace.run(execute)
        finally:
            imports_running.remove(name)
        if not imports_running:
            for listener in listeners:
                listener.after_imports()


@functools.cache
def watch_devices() -> None:
    """Make the imported TensorFlow call the listeners whenever it lists or makes devices."""
    tensorflow_internals.check_hooks()
    if not tensorflow_internals.has_listed():
        tensorflow_internals.around_first(foreign.LISTING, _listing)
    if not tensorflow_internals.eager_has_started():
        tensorflow_internals.around_first(foreign.RUNTIME, functools.partial(_starting, StartKind.EAGER))
    kinds = StartKind.DEVICE_LIST, StartKind.SESSION, StartKind.SERVER
    tensorflow_internals.around_other_starts(*(functools.partial(_starting, kind) for kind in kinds))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=foreign.RUNTIME.handler(_after_fork))


def watch_litert() -> None:
    """Make LiteRT call the listeners whenever it makes an interpreter, as far as it has been imported."""
    lite.around_litert_making(_making_interpreter)


def watch_tflite() -> None:
    """Make the imported TensorFlow call the listeners whenever it makes an interpreter."""
    lite.around_making(foreign.TFLITE_INTERPRETER, _making_interpreter)


@contextlib.contextmanager
def _making_interpreter(threads: int | None) -> Iterator[int | None]:
    if before_interpreter:
        before_interpreter()
    lite.watch_forks(_first_invoke_after_fork)
    with contextlib.ExitStack() as stack:
        for listener in listeners:
            threads = stack.enter_context(listener.around_interpreter(threads))
        yield threads


def _first_invoke_after_fork(has_lost_threads: bool) -> None:
    for listener in listeners:
        listener.before_first_invoke_after_fork(has_lost_threads)


@contextlib.contextmanager
def _listing() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for listener in listeners:
            stack.enter_context(listener.around_listing())
        yield


@contextlib.contextmanager
def _starting(kind: StartKind, config: Config = None) -> Iterator[Config]:
    global _has_made_devices
    with contextlib.ExitStack() as stack:
        for listener in listeners:
            config = stack.enter_context(listener.around_start(kind, config))
        yield config
        _has_made_devices = True


def _after_fork() -> None:
    global phase_at_fork
    tensorflow_internals.renew_lock()
    if _has_made_devices or tensorflow_internals.eager_has_started():
        phase_at_fork = Phase.DEVICES_MADE
        tensorflow_internals.before_first_op(_first_op_after_fork)
    elif tensorflow_internals.has_listed():
        phase_at_fork = Phase.LISTED


def _first_op_after_fork() -> None:
    for listener in listeners:
        listener.before_first_op_after_fork()
