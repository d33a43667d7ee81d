"""What each step does in a Python process, and at which moment. Variables, affinity and leases come before these."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import gc
import os
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .._errors import TfconfError, say
from .._text import shown
from ..host import borrowed
from ..host.files import absolute
from ..plan.rules.memory import GROWTH_VARIABLE
from . import internals, noise, python_logs, remote
from .live import is_loaded

if TYPE_CHECKING:
    from .session import Session

_FROZEN_BY_PYTHON = 1000  # 3.12 starts with a few hundred objects frozen


class Moment(enum.IntEnum):
    AT_ONCE = 0
    IMPORTING = 1  # these are context managers
    IMPORTED = 2
    SETTLED = 3  # Keras has finished importing too
    LISTED = 4
    CONFIGURED = 5  # settled, and last, since these start the runtime
    STARTED = 6


Action = Callable[..., Any]
ACTIONS: dict[str, tuple[Moment, Action]] = {}


def action(moment: Moment) -> Callable[[Action], Action]:
    def register(function: Action) -> Action:
        ACTIONS[function.__name__] = moment, function
        return function

    return register


@action(Moment.IMPORTED)
def call(session: Session, function: str, value: object) -> None:
    functools.reduce(getattr, function.split("."), session.live.tf)(value)


@action(Moment.AT_ONCE)
def load(session: Session, path: str, name: str | None) -> None:
    if name and is_loaded(name):  # a second copy would only shadow symbols
        return
    try:
        ctypes.CDLL(path, ctypes.RTLD_LOCAL if name else ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise TfconfError(f"cannot load {path}: {error}; apply the profile before other libraries are loaded") from None


@action(Moment.AT_ONCE)
def python_path(session: Session, folders: list[str]) -> None:
    sys.path += [folder for folder in map(absolute, folders) if folder not in sys.path]


@action(Moment.IMPORTING)
def filter_noise(session: Session) -> Any:
    return noise.filtered()


@action(Moment.IMPORTING)
@contextlib.contextmanager
def fast_import(session: Session) -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
        # The pair moves every object to the oldest generation, where the next collections need not walk it.
        # Nothing stays frozen, so all is finalised as usual. A program's own freeze must not be undone.
        if gc.get_freeze_count() < _FROZEN_BY_PYTHON:
            gc.freeze()
            gc.unfreeze()
    finally:
        if was_on:
            gc.enable()


@action(Moment.IMPORTED)
def blas(session: Session, count: int) -> None:
    borrowed.load("threadpoolctl", session.live.modules).threadpool_limits(count)


@action(Moment.IMPORTED)
def log_level(session: Session, level: str) -> None:
    python_logs.set_level(level)


@action(Moment.IMPORTED)
def ops(session: Session, path: str) -> None:
    try:
        session.live.tf.load_op_library(path)
    except session.live.tf.errors.OpError as error:
        raise TfconfError(f"cannot load {path}: {error.message}; build it against this TensorFlow") from None


@action(Moment.IMPORTED)
def determinism(session: Session, on: bool) -> None:
    if on:
        session.live.tf.config.experimental.enable_op_determinism()
    else:
        internals.turn_determinism_off()


@action(Moment.IMPORTED)
def interrupt(session: Session, how: str) -> None:
    handler = signal.getsignal(signal.SIGINT)
    if session.hooked and handler not in (signal.default_int_handler, signal.SIG_DFL):
        return  # the script's own wins, and so does a parent's wish that it be ignored
    if threading.current_thread() is threading.main_thread():
        if how == "exit" or handler == signal.SIG_DFL:
            signal.signal(signal.SIGINT, signal.SIG_DFL if how == "exit" else signal.default_int_handler)
    elif how == "exit":  # the signal module serves the main thread only
        ctypes.pythonapi.PyOS_setsig(signal.SIGINT, None)


@action(Moment.IMPORTED)
def guard_limits(session: Session) -> None:
    internals.guard_limits(session.yield_limit)


@action(Moment.SETTLED)
def seed(session: Session, value: int) -> None:
    random.seed(value)
    sys.modules["numpy"].random.seed(value)
    session.live.tf.random.set_seed(value)
    for package in ("keras", "tf_keras"):
        if package in sys.modules:
            sys.modules[package].utils.set_random_seed(value)


@action(Moment.SETTLED)
def precision(session: Session, policy: str) -> None:
    internals.keep_keras_policy(policy)


@action(Moment.LISTED)
def hide_gpus(session: Session) -> None:
    session.live.tf.config.set_visible_devices([], "GPU")


def _force_growth(on: bool) -> None:
    os.environ[GROWTH_VARIABLE] = shown(on)


@action(Moment.LISTED)
def growth(session: Session, on: bool) -> None:
    config = session.live.tf.config
    internals.follow_growth_calls(_force_growth)
    for device in config.list_physical_devices("GPU"):
        with contextlib.suppress(ValueError):  # beside a limit, where the variable holds all the same
            config.experimental.set_memory_growth(device, on)


def _keep_growth(config: Any) -> None:
    """Any logical device drops the growth that a script has asked for, or will."""
    internals.follow_growth_calls(_force_growth)
    if any(map(config.experimental.get_memory_growth, config.list_physical_devices("GPU"))):
        os.environ.setdefault(GROWTH_VARIABLE, "true")


@action(Moment.LISTED)
def limits(session: Session, per_card: list[list[int]]) -> None:
    config = session.live.tf.config
    _keep_growth(config)
    for device, sizes in zip(config.list_physical_devices("GPU"), per_card, strict=True):
        config.set_logical_device_configuration(device, [config.LogicalDeviceConfiguration(mib) for mib in sizes])


@action(Moment.LISTED)
def cpu_devices(session: Session, count: int) -> None:
    config = session.live.tf.config
    _keep_growth(config)
    parts = [config.LogicalDeviceConfiguration() for _ in range(count)]
    config.set_logical_device_configuration(config.list_physical_devices("CPU")[0], parts)


@action(Moment.CONFIGURED)
def connect(session: Session, server: str) -> None:
    remote.connect(session.live.tf, server)


@action(Moment.STARTED)
def report(session: Session) -> None:
    say(str(session.report()))
