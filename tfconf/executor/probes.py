"""Reads a setting back from the running process. A probe raises NotImplementedError where it cannot."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from ..host import borrowed, cpus
from ..plan import lists
from ..plan.model import Deadline, Decision
from ..plan.rules.memory import ALLOCATOR_VARIABLE, GROWTH_VARIABLE, compact
from ..profile.tf_variables import CPP_LEVELS, VARIABLES
from . import internals
from .live import Live, is_loaded

Probe = Callable[..., Any]
# With each, the deadline from which it is both meaningful and harmless: most getters list the devices.
PROBES: dict[str, tuple[Deadline, Probe]] = {}
UNREAD: Any = object()


def probe(ready: Deadline) -> Callable[[Probe], Probe]:
    def register(function: Probe) -> Probe:
        PROBES[function.__name__] = ready, function
        return function

    return register


def is_ready(decision: Decision, live: Live) -> bool:
    return bool(decision.probe) and live.has_passed(PROBES[decision.probe[0]][0])


def read(decision: Decision, live: Live) -> Any:
    if is_ready(decision, live):
        with contextlib.suppress(NotImplementedError):
            return PROBES[decision.probe[0]][1](live, *decision.probe[1:])
    return UNREAD


def _variable(live: Live, name: str, deadline: Deadline) -> Any:
    """One of TensorFlow's own, as it read it."""
    return VARIABLES[name][1](live.variable(name, deadline) or "")


@probe(Deadline.RUNTIME)
def getter(live: Live, function: str) -> Any:
    return functools.reduce(getattr, function.split("."), live.tf)()


@probe(Deadline.RUNTIME)
def threads(live: Live, pool: str, name: str) -> Any:
    called = getter(live, f"config.threading.get_{pool}_parallelism_threads")
    return called or _variable(live, name, Deadline.RUNTIME) or len(cpus.allowed())


@probe(Deadline.IMPORT)
def blas(live: Live) -> Any:
    sizes = sorted({pool["num_threads"] for pool in borrowed.load("threadpoolctl", live.modules).threadpool_info()})
    if not sizes:
        raise NotImplementedError
    return compact(sizes)


@probe(Deadline.START)
def affinity(live: Live) -> Any:
    allowed: set[int] = set()
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            allowed |= os.sched_getaffinity(int(thread))
    return sorted(allowed)


@probe(Deadline.LISTING)
def gpus(live: Live, ordered: bool) -> Any:
    visible = live.tf.config.get_visible_devices("GPU")
    pairs = zip(live.tf.config.list_physical_devices("GPU"), live.cards or [], strict=False)
    uuids = [card.uuid or card.name for device, card in pairs if device in visible]
    return uuids if ordered else sorted(uuids)


@probe(Deadline.LISTING)
def has_gpu(live: Live) -> Any:
    return bool(live.tf.config.get_visible_devices("GPU"))


@probe(Deadline.RUNTIME)
def growth(live: Live) -> Any:
    if (forced := _variable(live, GROWTH_VARIABLE, Deadline.RUNTIME)) is not None:
        return forced
    config = live.tf.config
    dropped = any(map(config.get_logical_device_configuration, config.list_physical_devices()))
    return not dropped and all(map(config.experimental.get_memory_growth, config.get_visible_devices("GPU")))


@probe(Deadline.RUNTIME)
def gpu_allocator(live: Live) -> Any:
    return live.variable(ALLOCATOR_VARIABLE, Deadline.RUNTIME) or "bfc"


@probe(Deadline.RUNTIME)
def limits(live: Live, is_split: bool) -> Any:
    per_card = []
    for place, device in enumerate(live.tf.config.list_physical_devices("GPU")):
        asked = [part.memory_limit for part in live.tf.config.get_logical_device_configuration(device) or []]
        sizes = [mib for at, mib in (live.real_gpus or {}).values() if at == place and asked] or asked
        per_card.append(sizes if is_split or len(sizes) > 1 else next(iter(sizes), None))
    return compact(per_card)


@probe(Deadline.RUNTIME)
def cpu_devices(live: Live) -> Any:
    return len(live.tf.config.get_logical_device_configuration(live.tf.config.list_physical_devices("CPU")[0]) or [0])


@probe(Deadline.IMPORT)
def log_level(live: Live, wanted: str) -> Any:
    in_cpp = _variable(live, "TF_CPP_MIN_LOG_LEVEL", Deadline.IMPORT) or "info"
    if CPP_LEVELS[in_cpp] != CPP_LEVELS[wanted]:
        return in_cpp
    return logging.getLevelName(live.tf.get_logger().getEffectiveLevel()).lower().replace("critical", "fatal")


@probe(Deadline.RUNTIME)
def loaded(live: Live, files: dict[str, list[str]]) -> Any:
    return [label for label, names in files.items() if all(map(is_loaded, names))]


@probe(Deadline.START)
def allocator(live: Live, name: str, wanted: str) -> Any:
    for path in lists.items(name, live.variable(name, Deadline.START) or ""):
        if (path == wanted or wanted in os.path.basename(path)) and is_loaded(path):
            return wanted
    return "the system's malloc"


@probe(Deadline.RUNTIME)
def seed(live: Live) -> Any:
    return internals.seed()


@probe(Deadline.RUNTIME)
def determinism(live: Live) -> Any:
    return internals.determinism()


@probe(Deadline.RUNTIME)
def precision(live: Live) -> Any:
    keras = sys.modules.get("tf_keras") or sys.modules.get("keras")
    if not keras or not hasattr(keras, "mixed_precision"):
        raise NotImplementedError
    return keras.mixed_precision.global_policy().name


@probe(Deadline.IMPORT)
def onednn(live: Live) -> Any:
    return internals.onednn()


@probe(Deadline.RUNTIME)
def xla(live: Live) -> Any:
    flags = live.variable("TF_XLA_FLAGS", Deadline.LISTING) or ""
    forced = (lists.counterpart("TF_XLA_FLAGS", flags, "--tf_xla_auto_jit") or "=0").partition("=")[2]
    clusters = bool(live.tf.config.optimizer.get_jit()) if forced == "0" else forced != "-1"
    return clusters and ("--tf_xla_cpu_global_jit" in flags or "on GPUs only")


@probe(Deadline.RUNTIME)
def interrupt(live: Live) -> Any:
    handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(signal.SIGINT)
    return "python" if handler else "exit"


@probe(Deadline.RUNTIME)
def remote(live: Live, server: str) -> Any:
    return server if any("/job:worker/" in device.name for device in live.tf.config.list_logical_devices()) else None
