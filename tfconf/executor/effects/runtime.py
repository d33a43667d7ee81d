from __future__ import annotations

import contextlib
import ctypes
import gc
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ...plan import lists
from ...plan.steps import Switch
from .. import internals
from ..live import Live
from . import memory

_FROZEN_BY_PYTHON = 1000  # 3.12 starts with a few hundred objects frozen


def _setter_and_getter(live: Live, switch: Switch) -> tuple[Callable[[bool], None], Callable[[], Any]]:
    config, debugging = live.tf.config, live.tf.debugging
    match switch:
        case "device_placement":
            return debugging.set_log_device_placement, debugging.get_log_device_placement
        case "soft_placement":
            return config.set_soft_device_placement, config.get_soft_device_placement
        case "tf32":
            api = config.experimental
            return api.enable_tensor_float_32_execution, api.tensor_float_32_execution_enabled
        case "xla":
            return config.optimizer.set_jit, lambda: _clusters(live)


def set_switch(live: Live, switch: Switch, on: bool) -> None:
    _setter_and_getter(live, switch)[0](on)


def read_switch(live: Live, switch: Switch) -> object:
    return _setter_and_getter(live, switch)[1]()


def _clusters(live: Live) -> object:
    flags = live.environment.as_read("TF_XLA_FLAGS") or ""
    forced = (lists.counterpart("TF_XLA_FLAGS", flags, "--tf_xla_auto_jit") or "=0").partition("=")[2]
    clusters = bool(live.tf.config.optimizer.get_jit()) if forced == "0" else forced != "-1"
    return clusters and ("--tf_xla_cpu_global_jit" in flags or "on GPUs only")


def split_cpu(live: Live, devices: int) -> None:
    memory.keep_scripts_growth(live)
    config = live.tf.config
    parts = [config.LogicalDeviceConfiguration() for _ in range(devices)]
    config.set_logical_device_configuration(config.list_physical_devices("CPU")[0], parts)


def read_cpu_devices(live: Live) -> int:
    return len(live.tf.config.get_logical_device_configuration(live.tf.config.list_physical_devices("CPU")[0]) or [0])


def set_seed(live: Live, seed: int) -> None:
    random.seed(seed)
    sys.modules["numpy"].random.seed(seed)
    live.tf.random.set_seed(seed)
    for package in ("keras", "tf_keras"):
        if package in sys.modules:
            sys.modules[package].utils.set_random_seed(seed)


def set_determinism(live: Live, on: bool) -> None:
    if on:
        live.tf.config.experimental.enable_op_determinism()
    else:
        internals.turn_determinism_off()


def read_precision() -> object:
    keras = sys.modules.get("tf_keras") or sys.modules.get("keras")
    if not keras or not hasattr(keras, "mixed_precision"):
        raise NotImplementedError
    return keras.mixed_precision.global_policy().name


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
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


def set_interrupt(how: str, script_wins: bool) -> None:
    handler = signal.getsignal(signal.SIGINT)
    if script_wins and handler not in (signal.default_int_handler, signal.SIG_DFL):
        return  # the script's own stays, and so does a parent's wish that it be ignored
    if threading.current_thread() is threading.main_thread():
        if how == "exit" or handler == signal.SIG_DFL:
            signal.signal(signal.SIGINT, signal.SIG_DFL if how == "exit" else signal.default_int_handler)
    elif how == "exit":  # the signal module serves the main thread only
        ctypes.pythonapi.PyOS_setsig(signal.SIGINT, None)


def read_interrupt() -> str:
    handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(signal.SIGINT)
    return "python" if handler else "exit"
