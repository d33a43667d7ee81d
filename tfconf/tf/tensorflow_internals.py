"""Watches TensorFlow start, and reads what its public API cannot without listing the devices."""

from __future__ import annotations

import copy
import functools
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from .._boot import foreign
from .._boot.names import Name
from . import callers
from .patching import Change, combined, replace, wrap

Config = Any  # This is a ConfigProto.
# Such a function takes a caller's config, or None. Its manager yields the config to use, and surrounds the start.
Starting = Callable[[Config], AbstractContextManager[Config]]

_lock = threading.RLock()


def context() -> Any:
    """Return the eager context, or None until something has made it."""
    return foreign.EAGER_CONTEXT_IF_MADE.find()()


def is_imported() -> bool:
    return bool(foreign.TENSORFLOWS_CORE.owners())  # The module "tensorflow" is there before its code has run.


def check_hooks() -> None:
    """Raise if this TensorFlow lacks a function through which tfconf follows its start."""
    for name in foreign.START.names:
        if not name.is_of_objects:
            name.find()


def has_listed() -> bool:
    return context() is not None and foreign.PHYSICAL_DEVICES.of(context()) is not None


def eager_has_started() -> bool:
    return context() is not None and bool(foreign.HAS_STARTED.of(context()))


def eager_config() -> Config:
    """Return all that tf.config has been told. Asking lists the devices."""
    return foreign.CONFIG.of(foreign.EAGER_CONTEXT.find()())


def eager_config_so_far() -> Config:
    """Return all that tf.config has been told, without listing the devices."""
    if context() is None:
        return sys.modules["tensorflow"].compat.v1.ConfigProto()
    twin = copy.copy(context())
    if growth_differs():  # TensorFlow refuses to make a config, though the program may yet set the other GPUs.
        foreign.GROWTH_BY_GPU.set(twin, dict.fromkeys(foreign.GROWTH_BY_GPU.of(twin), True))
    if has_listed():
        return foreign.CONFIG.of(twin)
    for name in (foreign.PHYSICAL_DEVICES, foreign.VISIBLE_DEVICES, foreign.PLUGGABLE_DEVICES):
        setattr(twin, name.attribute, [])
    config = foreign.CONFIG.of(twin)
    config.ClearField("device_count")  # An older TensorFlow would count no CPU.
    return config


def growth_differs() -> bool:
    """Return whether some visible GPUs have been given a memory growth that others lack."""
    if not has_listed() or foreign.LOGICAL_DEVICES.of(context()):  # Beside a logical device, the growth is ignored.
        return False
    config = sys.modules["tensorflow"].config
    return len(set(map(config.experimental.get_memory_growth, config.get_visible_devices("GPU")))) > 1


def renew_lock() -> None:
    """Replace the lock in a forked child, where the thread that held it is gone."""
    global _lock
    _lock = threading.RLock()


def around_first(method: Name, around: Callable[[], AbstractContextManager[object]]) -> None:
    """Surround the next call of a method of the eager context."""

    def act(call: Callable[[], object]) -> None:
        with around():
            call()

    _before_first([method], act, counts=lambda arguments: arguments[0] is context())


def before_first_op(act: Callable[[], None]) -> None:
    """Call `act` before this process next runs an op. A fork has its parent's devices, so no start shows that op."""
    # Freeing an object takes an op, even in a child that has no use for TensorFlow.
    _before_first(foreign.OP_RUNNERS, lambda call: act(), counts=lambda arguments: not callers.is_inside("__del__"))


def _before_first(
    names: list[Name], act: Callable[[Callable[[], object]], None], counts: Callable[[Sequence[Any]], bool]
) -> None:
    """Intercept the next call of these functions whose arguments `counts` accepts, and give that call to `act`.

    The call runs once, within `act` or else after it. If `act` raises, the following call is intercepted too.
    """
    is_waiting, patches = True, list[Change]()

    def intercept(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_waiting
        if not counts(args):
            return original(*args, **kwargs)
        call_once = functools.cache(lambda: original(*args, **kwargs))
        with _lock:
            if is_waiting:
                is_waiting = False
                try:
                    act(call_once)
                except BaseException:
                    is_waiting = True
                    raise
                combined(*patches).undo()  # Every op comes this way, so the wrappers must not stay.
        return call_once()

    for name in names:
        with name.barrier():
            name.find()
            patches += [replace(name, owner, intercept) for owner in name.owners()]


def around_other_starts(device_list: Starting, session: Starting, server: Starting) -> None:
    """Surround the three calls that make devices with no eager context, each from a config of its own."""

    def list_local_devices(original: Any, session_config: Config = None) -> Any:
        with _lock, device_list(session_config) as config:
            return original(config)

    def start_session(original: Any, self: Any, target: Any = "", graph: Any = None, config: Config = None) -> Any:
        is_valid = config is None or hasattr(config, "gpu_options")
        if target or not is_valid:  # A session with a target runs on another host.
            return original(self, target, graph, config)
        try:
            with _lock, session(eager_config() if config is None else config) as merged:
                return original(self, target, graph, merged)
        finally:
            vars(self).setdefault(foreign.SESSIONS_HANDLE.attribute, None)  # Its `__del__` reads this after a refusal.

    def start_server(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        import inspect

        arguments = inspect.signature(original).bind(self, *args, **kwargs).arguments
        with _lock, server(_take_servers_config(arguments)) as arguments["config"]:
            original(**arguments)

    wrap(foreign.LOCAL_DEVICES, list_local_devices)
    wrap(foreign.SESSION, start_session)
    wrap(foreign.SERVER, start_server)


def _take_servers_config(arguments: dict[str, Any]) -> Config:
    """Return the one config that the arguments of a Server add up to."""
    config, definition = type(eager_config())(), arguments["server_or_cluster_def"]
    if hasattr(definition, "default_session_config"):
        # A ServerDef has a config of its own, to which ours would only be added. So that one is moved into ours.
        config.CopyFrom(definition.default_session_config)
        arguments["server_or_cluster_def"] = definition = copy.deepcopy(definition)
        definition.ClearField("default_session_config")
    config.MergeFrom(arguments.get("config") or type(config)())
    return config


def local_devices(config: Config) -> list[Any]:
    """Describe the devices that have been made, with each GPU allocator's real limit."""
    import inspect

    list_devices = inspect.unwrap(foreign.LOCAL_DEVICES.find())  # Our wrapper would count this as a start.
    return list(list_devices(config))
