"""Which card each of TensorFlow's physical GPUs is."""

from __future__ import annotations

from typing import Any

from ..host import cuda_facts, cuda_order, mask
from ..host.machine import Machine
from ..host.nvml import Card


def identify(tf: Any, machine: Machine, mask_as_read: str | None, has_devices: bool) -> list[Card]:
    """After the listing. It asks the driver, since the mask may have changed since CUDA read it."""
    if not (devices := tf.config.list_physical_devices("GPU")):
        return []
    known, shown = machine.driver.cards or [], cuda_order.devices()
    # MIG instances share an address, so those that the mask names come first.
    matches = cuda_facts.matched(shown, [*(gpu.card for gpu in mask.allowed(mask_as_read, known)), *known])
    cards = []
    # TensorFlow opens CUDA's devices by their place in its list, even where that list has left a display card out.
    for ordinal, device in enumerate(devices):
        card = (matches[ordinal] if ordinal < len(shown) else None) or _unknown(tf, device, ordinal)
        cards.append(cuda_facts.with_device(card, shown[ordinal]) if ordinal < len(shown) else card)
    if has_devices:  # what is in use by now may be this process's own
        return [card._replace(used_mib=None) for card in cards]
    return cards


def _unknown(tf: Any, device: Any, number: int) -> Card:
    """A plug-in's device, or one that NVML does not show."""
    name = tf.config.experimental.get_device_details(device).get("device_name", "GPU")
    return Card(number, "", name, None, None, None)
