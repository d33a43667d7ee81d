from __future__ import annotations

from .. import internals
from ..live import Live
from .reading import Reading, seen


def show_only(live: Live, uuids: list[str] | None) -> None:
    """To TensorFlow alone. None shows all."""
    pairs = zip(live.tf.config.list_physical_devices("GPU"), live.cards or [], strict=True)
    live.tf.config.set_visible_devices([device for device, card in pairs if uuids is None or card.uuid in uuids], "GPU")


def _in_use(live: Live) -> list[str]:
    """Of the cards that CUDA itself shows."""
    places = live.gpu_places(live.latest.config if live.starts else internals.eager_config())
    return [card.uuid or card.name for place in places for card in (live.cards or [])[place : place + 1]]


def read_visible(live: Live, ordered: bool) -> Reading:
    return seen(_in_use(live) if ordered else sorted(_in_use(live)))


def read_has_gpu(live: Live) -> Reading:
    return seen(bool(_in_use(live)))
