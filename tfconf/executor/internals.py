"""Every use of TensorFlow's private names. Where one is missing, the public API stands in."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from .._timeline import Phase
from .wrapping import find, wrap

_CONTEXT = "tensorflow.python.eager.context"
LISTING, RUNTIME = "_initialize_physical_devices", "ensure_initialized"

_lock = threading.RLock()


def _context() -> Any:
    """None until something has made it."""
    return sys.modules[_CONTEXT].context_safe()


def phase() -> Phase:
    if "tensorflow.python" not in sys.modules:  # "tensorflow" is there before its code has run
        return Phase.STARTED
    if has_started():
        return Phase.RUNNING
    listed = not can_wait() or getattr(_context(), "_physical_devices", None) is not None
    return Phase.LISTED if listed else Phase.KERAS_IMPORTED


def can_wait() -> bool:
    """Whether steps can wait for the program's own first listing, and the phase be read without causing one."""
    return all(find(_CONTEXT, *names) for names in (["context_safe"], ["Context", LISTING], ["Context", RUNTIME]))


def has_started() -> bool:
    if can_wait():
        return bool(getattr(_context(), "_initialized", False))
    threads = sys.modules["tensorflow"].config.threading
    count = threads.get_intra_op_parallelism_threads()
    try:
        threads.set_intra_op_parallelism_threads(count + 1)
    except RuntimeError:
        return True
    threads.set_intra_op_parallelism_threads(count)
    return False


def around_first(method: str, before: Callable[[], None], after: Callable[[], None]) -> None:
    """Runs the two around the first LISTING or RUNTIME. If one raises, it does so again at the next attempt."""
    owner = find(_CONTEXT, "Context")
    original, state = getattr(owner, method), ["waiting"]

    @functools.wraps(original)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _lock:
            if state != ["waiting"] or self is not _context():
                return original(self, *args, **kwargs)
            state[:] = ["running"]
            try:
                before()
                original(self, *args, **kwargs)
                after()
            except BaseException:
                state[:] = ["waiting"]
                raise
            if getattr(owner, method) is wrapper:
                setattr(owner, method, original)  # every op passes here
            return None

    setattr(owner, method, wrapper)


def follow_growth_calls(on_call: Callable[[bool], None]) -> None:
    """Lets a script's set_memory_growth work beside logical devices, where TensorFlow refuses or drops it."""

    def set_memory_growth(original: Any, context: Any, dev: Any, enable: bool) -> None:
        context.list_physical_devices()
        growth = getattr(context, "_memory_growth_map", {})
        if dev not in growth or has_started():
            if growth.get(dev, not enable) != enable:
                original(context, dev, enable)
            return
        growth.update(dict.fromkeys(growth, enable))  # TensorFlow refuses to start if GPUs differ
        on_call(bool(enable))

    wrap(find(_CONTEXT, "Context"), "set_memory_growth", set_memory_growth)


def guard_limits(on_own_limit: Callable[[str], None]) -> None:
    """The first to make a GPU device fixes its limit, and these two would do so without ours."""

    def list_local_devices(original: Any, session_config: Any = None) -> Any:
        return original(session_config or find(_CONTEXT, "context")().config)

    def start_session(original: Any, session: Any, target: Any = "", graph: Any = None, config: Any = None) -> None:
        if hasattr(config, "gpu_options") and not target and not config.gpu_options.experimental.virtual_devices:
            theirs, ours = config.gpu_options, find(_CONTEXT, "context")().config.gpu_options
            if theirs.per_process_gpu_memory_fraction or theirs.visible_device_list:
                on_own_limit(" ".join(str(theirs).split()))
            elif config.device_count.get("GPU", len(ours.experimental.virtual_devices)) >= len(
                ours.experimental.virtual_devices
            ):
                config = type(config).FromString(config.SerializeToString())
                config.gpu_options.visible_device_list = ours.visible_device_list
                config.gpu_options.experimental.virtual_devices.extend(ours.experimental.virtual_devices)
        original(session, target, graph, config)

    wrap(find("tensorflow.python.client.device_lib"), "list_local_devices", list_local_devices)
    wrap(find("tensorflow.python.client.session", "BaseSession"), "__init__", start_session)


def gpu_options() -> Any:
    context = find(_CONTEXT, "context")
    return context().config.gpu_options if context else None


def turn_determinism_off() -> None:
    if disable := find("tensorflow.python.framework.config", "disable_op_determinism"):
        disable()


def _read(module: str, function: str) -> Any:
    getter = find(module, function)
    if not getter:
        raise NotImplementedError(function)
    return getter()


def determinism() -> Any:
    return _read("tensorflow.python.framework.config", "is_op_determinism_enabled")


def onednn() -> Any:
    return _read("tensorflow.python.util._pywrap_util_port", "IsMklEnabled")


def seed() -> Any:
    return _read(_CONTEXT, "global_seed")
