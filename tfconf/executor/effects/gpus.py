from __future__ import annotations

from ..live import Live


def hide(live: Live) -> None:
    live.tf.config.set_visible_devices([], "GPU")


def read_visible(live: Live, ordered: bool) -> list[str]:
    visible = live.tf.config.get_visible_devices("GPU")
    pairs = zip(live.tf.config.list_physical_devices("GPU"), live.cards or [], strict=False)
    uuids = [card.uuid or card.name for device, card in pairs if device in visible]
    return uuids if ordered else sorted(uuids)


def read_has_gpu(live: Live) -> bool:
    return bool(live.tf.config.get_visible_devices("GPU"))
