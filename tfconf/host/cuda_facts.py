"""Joins what CUDA says of the cards to what NVML says."""

from __future__ import annotations

from collections.abc import Sequence

from .cuda_order import Device
from .nvml import Card

_LEAST_MULTIPROCESSORS = 8  # TensorFlow ignores a card with fewer, unless it sees no larger one


def matched(devices: Sequence[Device], cards: Sequence[Card]) -> list[Card | None]:
    """The card behind each device: by PCI address, and in order among those whose address NVML withholds."""
    left = [card for card in dict.fromkeys(cards) if not card.withheld]
    found: list[Card | None] = []
    for device in devices:
        card = next((card for bus in (device.bus, "") for card in left if card.bus == bus), None)
        found.append(card)
        left = [other for other in left if other != card]
    return found


def with_device(card: Card, device: Device) -> Card:
    return card._replace(
        cuda_total_mib=device.total_mib or None,
        capability=card.capability or ((device.major, device.minor) if device.major else None),
        display_only=0 < device.multiprocessors < _LEAST_MULTIPROCESSORS,
    )


def completed(cards: Sequence[Card], devices: Sequence[Device]) -> list[Card]:
    """A host's cards, with what only CUDA knows."""
    device_of = dict(zip(matched(devices, cards), devices, strict=True))
    return [with_device(card, device_of[card]) if card in device_of else card for card in cards]


def are_mixed(cards: Sequence[Card]) -> bool:
    """Of several models. Only then may CUDA's order differ from nvidia-smi's, or one be a display card."""
    return len({(card.name, card.capability) for card in cards if not card.trouble}) > 1
