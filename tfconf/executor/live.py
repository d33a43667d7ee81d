"""This process's TensorFlow, as it is now. Looking never lists devices or starts the runtime."""

from __future__ import annotations

import contextlib
import enum
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from .._records import NamedTuple
from .._timeline import Phase
from ..host import mask
from ..host.machine import Machine
from ..host.nvml import Card
from . import cards, internals, native_threads
from .environment import Environment
from .internals import Config


class Maker(enum.Enum):
    """The ways in which TensorFlow makes devices."""

    DEVICE_LIST = enum.auto()  # list_local_devices() and the tf.test helpers
    EAGER = enum.auto()  # the first op, a strategy, Keras
    SESSION = enum.auto()
    SERVER = enum.auto()


class Start(NamedTuple):
    maker: Maker
    config: Config
    new_threads: int | None  # None where it happened before tfconf was there


class Live:
    def __init__(self, start_environ: Mapping[str, str]) -> None:
        self.environment = Environment(start_environ)
        self.cards: list[Card] | None = None  # one for each physical GPU, once they are listed
        self.starts: list[Start] = []
        self.saw_import = False  # if so, no devices were made unseen
        self.real_limits: dict[str, int] = {}  # the MiB of each logical GPU, once measured

    @property
    def tf(self) -> Any:
        return sys.modules["tensorflow"]

    def phase(self) -> Phase:
        if not internals.is_imported():
            return Phase.STARTED
        if internals.eager_has_started() or any(start.maker is not Maker.DEVICE_LIST for start in self.starts):
            return Phase.RUNNING
        if self.starts:
            return Phase.DEVICES_MADE
        return Phase.LISTED if internals.has_listed() else Phase.KERAS_IMPORTED

    def note_unwatched_start(self) -> None:
        """For a TensorFlow that has been left to itself so far."""
        if not internals.is_imported() or any(start.maker is Maker.EAGER for start in self.starts):
            return
        if internals.eager_has_started():
            self.starts.append(Start(Maker.EAGER, internals.eager_config(), None))
        elif not self.starts and not self.saw_import and native_threads.any_runs_tensorflow():
            self.starts.append(Start(Maker.DEVICE_LIST, self.tf.compat.v1.ConfigProto(), None))

    def note(self, machine: Machine) -> None:
        """Keeps what TensorFlow has read and listed by now."""
        self.environment.note(phase := self.phase())
        if phase >= Phase.LISTED and self.cards is None:
            self.cards = cards.identify(self.tf, machine, self.environment.as_read(mask.VARIABLE), bool(self.starts))

    @contextlib.contextmanager
    def starting(self, maker: Maker, config: Config) -> Iterator[None]:
        before = native_threads.outside_python()
        yield
        start = Start(maker, config, len(native_threads.outside_python() - before) if native_threads.ids() else None)
        self.starts[8:] = [start]  # the first few made the pools, and a program may open sessions for ever

    @property
    def latest(self) -> Start:
        """Of those that run ops, if any."""
        return max(reversed(self.starts), key=lambda start: start.maker is not Maker.DEVICE_LIST)

    def gpu_places(self, config: Config) -> list[int]:
        """The physical GPUs that a config uses, by their place in `cards`."""
        named = [int(word) for word in config.gpu_options.visible_device_list.split(",") if word.strip()]
        places = named or list(range(len(self.cards or [])))
        return places[: config.device_count.get("GPU", len(places))]

    def logical_gpus(self, config: Config) -> dict[str, int]:
        """Each one's name, and the place of its card."""
        parts = [len(one.memory_limit_mb) or 1 for one in config.gpu_options.experimental.virtual_devices]
        places = [at for n, at in enumerate(self.gpu_places(config)) for _ in range(parts[n] if parts[n:] else 1)]
        return {f"/device:GPU:{number}": place for number, place in enumerate(places)}

    def measure_limits(self) -> None:
        """The getters only echo the request."""
        if not self.real_limits and self.gpu_places(self.latest.config):
            devices = internals.local_devices(self.latest.config)
            self.real_limits = {one.name: one.memory_limit >> 20 for one in devices if one.device_type == "GPU"}
