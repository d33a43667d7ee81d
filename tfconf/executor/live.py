"""This process's TensorFlow, as it is now. Looking never lists devices or starts the runtime."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import Any

from ..host import cuda_order, mask
from ..host.machine import Machine
from ..host.nvml import Card
from . import internals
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
        """After the listing. It asks the driver, since the mask may have changed since CUDA read it."""
        if self.cards is not None:
            return
        devices = self.tf.config.list_physical_devices("GPU")
        known = (machine.driver.cards or []) if devices else []
        # MIG instances share an address, so those that the mask names come first.
        known = [*(gpu.card for gpu in mask.allowed(self.environment.as_read(mask.VARIABLE), known)), *known]
        buses = (cuda_order.buses() or []) if known else []
        shown = [card for bus in buses for card in [card for card in known if card.bus == bus][:1]]
        self.cards = []
        for number, device in enumerate(devices):
            if len(shown) != len(devices) - number:  # TensorFlow passes over weak cards
                name = self.tf.config.experimental.get_device_details(device).get("device_name", "GPU")
                while shown and shown[0].name != name:
                    shown.pop(0)
            self.cards.append(shown.pop(0) if shown else Card(number, "", name, None))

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
