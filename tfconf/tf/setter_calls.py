"""Notes where a program calls the functions that set what a profile's keys set, or gives a Session a config."""

import contextlib
import functools
import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from .._boot import foreign
from .._boot.names import Name
from . import callers, keras_internals
from .patching import wrap
from .tensorflow_internals import Config


def _is_for(device_type: str) -> Callable[[Sequence[Any]], bool]:
    return lambda arguments: any(getattr(one, "device_type", None) == device_type for one in arguments)


def _is_programs_choice_of_eager(arguments: Sequence[Any]) -> bool:
    """Return False where TensorFlow turns eager functions off for a moment, as tf.vectorized_map does."""
    caller = callers.nearest_module()
    is_older_name = caller == foreign.RUN_EAGERLY.find().__module__  # That function only passes the program's call on.
    return is_older_name or not caller.startswith("tensorflow.")


# A call of one of these setters counts only if its positional arguments pass the test.
_CONDITIONS: dict[Name, Callable[[Sequence[Any]], bool]] = {
    foreign.SET_VISIBLE: lambda arguments: "CPU" not in arguments[2:],
    foreign.DIVIDE_GPU: _is_for("GPU"),
    foreign.DIVIDE_CPU: _is_for("CPU"),
    foreign.SET_LOG_LEVEL: lambda arguments: arguments[0].name == "tensorflow",
    foreign.SET_SIGNAL_HANDLER: lambda arguments: arguments[0] == signal.SIGINT,
    foreign.SET_KERAS_3_STATE: keras_internals.is_choice,
    foreign.RUN_EAGERLY: _is_programs_choice_of_eager,
}


def keys_set_in(config: Config) -> dict[str, object]:
    """Return the keys that a ConfigProto sets, each with its field's value."""
    gpus = config.gpu_options
    fields = {
        "threads.intra_op": config.intra_op_parallelism_threads,
        "threads.inter_op": config.inter_op_parallelism_threads,
        "gpus.visible": gpus.visible_device_list or "GPU" in config.device_count,
        "memory.growth": gpus.allow_growth,
        "memory.limit": gpus.per_process_gpu_memory_fraction or len(gpus.experimental.virtual_devices),
        "memory.split": len(gpus.experimental.virtual_devices),
        "logging.device_placement": config.log_device_placement,
        "runtime.cpu_devices": config.device_count.get("CPU"),
        "runtime.xla": config.graph_options.optimizer_options.global_jit_level,
        "runtime.soft_placement": config.allow_soft_placement,
    }
    return {key: value for key, value in fields.items() if value}


class CallWatch:
    """Keeps the place of the latest call that set each key."""

    def __init__(self) -> None:
        self.places: dict[str, str | None] = {}  # A place is None where it is not the program's, or not known.
        self._arguments: dict[str, object] = {}
        self.on_call: Callable[[str, object], None] | None = None  # It is given the key, and the last argument.
        self._replacements = {setter: functools.partial(self._call, setter) for setter in foreign.CALLS.names}

    def watch(self, keys: Collection[str] | None = None) -> None:
        """Watch the setters of these keys, or of all, in the modules that have been imported. It may be repeated."""
        for setter, replacement in self._replacements.items():
            if keys is None or (setter.keys_among(keys) and setter is not foreign.GROWTH_CALL):
                wrap(setter, replacement, is_optional=True)  # Without it, a change is still read back.

    def watch_growth(self, keys: Collection[str]) -> None:
        """Watch the setter of memory growth. This must follow the key's own wrapper, which passes no call on."""
        if foreign.GROWTH_CALL.keys_among(keys):
            wrap(foreign.GROWTH_CALL, self._replacements[foreign.GROWTH_CALL], is_optional=True)

    def note_config(self, config: Config, eager: Config) -> None:
        """Note the keys that the caller of a Session or a Server has set, unless its config is just tf.config's."""
        if config is not None and config != eager:
            for key, value in keys_set_in(config).items():
                self._note(key, value)

    def place_of(self, key: str, value: object) -> str | None:
        """Return the place of the latest call that set a key, if it gave this value."""
        return self.places.get(key) if self._arguments.get(key) == value else None

    def disown(self, key: str) -> None:
        """Forget the place of a call that tfconf itself has made."""
        if key in self.places:
            self.places[key] = None

    @contextlib.contextmanager
    def unreported(self) -> Iterator[None]:
        """Surround tfconf's own calls, of which `on_call` is not told."""
        on_call, self.on_call = self.on_call, None
        try:
            yield
        finally:
            self.on_call = on_call

    def _call(self, setter: Name, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if setter not in _CONDITIONS or _CONDITIONS[setter](args):
            for key in setter.keys:
                self._note(key, args[-1] if args else None)
        return result

    def _note(self, key: str, argument: object) -> None:
        self.places[key], self._arguments[key] = callers.place(), argument
        if self.on_call:
            self.on_call(key, argument)
