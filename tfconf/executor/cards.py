"""Which card each of TensorFlow's physical GPUs is."""

from __future__ import annotations

from typing import Any

from ..host import cuda_order, mask
from ..host.machine import Machine
from ..host.nvml import Card


def identify(tf: Any, machine: Machine, mask_as_read: str | None) -> list[Card]:
    """After the listing. It asks the driver, since the mask may have changed since CUDA read it."""
    devices = tf.config.list_physical_devices("GPU")
    known = (machine.driver.cards or []) if devices else []
    # MIG instances share an address, so those that the mask names come first.
    known = [*(gpu.card for gpu in mask.allowed(mask_as_read, known)), *known]
    buses = (cuda_order.buses() or []) if known else []
    shown = [card for bus in buses for card in [card for card in known if card.bus == bus][:1]]
    cards = []
    for number, device in enumerate(devices):
        if len(shown) != len(devices) - number:  # TensorFlow passes over weak cards
            name = tf.config.experimental.get_device_details(device).get("device_name", "GPU")
            while shown and shown[0].name != name:
                shown.pop(0)
        cards.append(shown.pop(0) if shown else Card(number, "", name, None))
    return cards
