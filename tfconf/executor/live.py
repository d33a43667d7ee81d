"""This process's TensorFlow, as it is now. Looking never lists devices or starts the runtime."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import Any

from ..host import mask
from ..host.machine import Machine
from ..host.nvml import Card
from . import cards, internals
from .environment import Environment


class Live:
    def __init__(self, start_environ: Mapping[str, str]) -> None:
        self.environment = Environment(start_environ)
        self.cards: list[Card] | None = None  # one for each physical GPU, once they are listed
        self.real_gpus: dict[str, tuple[int, int]] | None = None

    @property
    def tf(self) -> Any:
        return sys.modules["tensorflow"]

    def note_cards(self, machine: Machine) -> None:
        if self.cards is None:
            self.cards = cards.identify(self.tf, machine, self.environment.as_read(mask.VARIABLE))

    def measure_gpus(self) -> None:
        """Each logical GPU's place among the cards, and its real limit in MiB: the getters only echo the request."""
        tf = self.tf
        if self.real_gpus is not None or not tf.config.get_visible_devices("GPU") or not internals.gpu_options():
            return
        config = tf.compat.v1.ConfigProto(
            gpu_options=internals.gpu_options(), use_per_session_threads=True, inter_op_parallelism_threads=1
        )
        session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        limits = {
            re.sub(".*/device:", "", device.name): device.memory_limit_bytes >> 20 for device in session.list_devices()
        }
        session.close()
        physical = tf.config.list_physical_devices("GPU")
        places = [
            place
            for place, device in enumerate(physical)
            if device in tf.config.get_visible_devices("GPU")
            for _ in tf.config.get_logical_device_configuration(device) or [None]
        ]
        names = [f"GPU:{number}" for number in range(len(places))]
        self.real_gpus = {
            name: (place, limits[name]) for name, place in zip(names, places, strict=True) if name in limits
        }
