from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import random
import signal
import sys
import threading
import typing
from collections.abc import Iterator

from ...plan import lists
from ...plan.steps import Switch
from .. import internals
from ..live import Live, Maker
from . import memory
from .reading import Reading, echo, seen

_FROZEN_BY_PYTHON = 1000  # 3.12 starts with a few hundred objects frozen


def set_switch(live: Live, switch: Switch, on: bool | None) -> None:
    match switch:
        case "device_placement":
            live.tf.debugging.set_log_device_placement(bool(on))
        case "soft_placement":
            live.tf.config.set_soft_device_placement(live.tf.executing_eagerly() if on is None else on)
        case "tf32":
            live.tf.config.experimental.enable_tensor_float_32_execution(on is not False)
        case "xla":
            live.tf.config.optimizer.set_jit(bool(on))


def read_switch(live: Live, switch: Switch) -> Reading:
    # The eager context's can change at any time, and a Session keeps those that it began with.
    config = internals.eager_config() if live.latest.maker is Maker.EAGER else live.latest.config
    match switch:
        case "device_placement":
            return echo(config.log_device_placement)
        case "soft_placement":
            return echo(config.allow_soft_placement)
        case "tf32":
            return echo(live.tf.config.experimental.tensor_float_32_execution_enabled())
        case "xla":
            flags = live.environment.as_read("TF_XLA_FLAGS") or ""
            forced = (lists.counterpart("TF_XLA_FLAGS", flags, "--tf_xla_auto_jit") or "=0").partition("=")[2]
            clusters = config.graph_options.optimizer_options.global_jit_level > 0 if forced == "0" else forced != "-1"
            return echo(clusters and ("--tf_xla_cpu_global_jit" in flags or "on GPUs only"))


def split_cpu(live: Live, devices: int) -> None:
    memory.keep_scripts_growth(live)
    config = live.tf.config
    parts = [config.LogicalDeviceConfiguration() for _ in range(devices)]
    config.set_logical_device_configuration(config.list_physical_devices("CPU")[0], parts)


def read_cpu_devices(live: Live) -> Reading:
    if live.latest.maker is not Maker.EAGER:
        return echo(live.latest.config.device_count.get("CPU", 1))
    devices = live.tf.config.list_logical_devices("CPU")
    return seen(sum(device.name.startswith(("/device:", "/job:localhost/")) for device in devices) or len(devices))


def set_seed(live: Live, seed: int | None) -> None:
    random.seed(seed)
    sys.modules["numpy"].random.seed(seed)
    live.tf.random.set_seed(seed)
    internals.seed_every_graph(seed)
    for package in ("keras", "tf_keras"):
        if package in sys.modules and seed is not None:
            sys.modules[package].utils.set_random_seed(seed)


def read_seed() -> Reading:
    """That from which the context draws each op's own."""
    return seen(internals.seed())


def set_determinism(live: Live, on: bool) -> None:
    if on:
        live.tf.config.experimental.enable_op_determinism()
    else:
        internals.turn_determinism_off()


def read_determinism() -> Reading:
    return echo(internals.determinism())


def read_onednn() -> Reading:
    """What the C++ side decided as it loaded, whatever the variable says now."""
    return seen(internals.onednn())


def read_precision() -> Reading:
    keras = sys.modules.get("tf_keras") or sys.modules.get("keras")
    if not keras or not hasattr(keras, "mixed_precision"):
        raise NotImplementedError
    return echo(keras.mixed_precision.global_policy().name)


@contextlib.contextmanager
def fast_import() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    # For the annotations of TensorFlow's ops, typing compiles the same few names some 18,000 times.
    vars(typing)["compile"] = functools.cache(compile)
    try:
        yield
        # The pair moves every object to the oldest generation, where the next collections need not walk it.
        # Nothing stays frozen, so all is finalised as usual. A program's own freeze must not be undone.
        if gc.get_freeze_count() < _FROZEN_BY_PYTHON:
            gc.freeze()
            gc.unfreeze()
    finally:
        vars(typing).pop("compile", None)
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


def read_interrupt() -> Reading:
    handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(signal.SIGINT)
    return seen("python" if handler else "exit")
