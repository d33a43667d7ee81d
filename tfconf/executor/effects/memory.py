from __future__ import annotations

import contextlib

from ...plan.rules.memory import compact
from ...profile.variables import ALLOCATOR, GROWTH
from .. import environment, internals
from ..live import Live


def set_growth(live: Live, on: bool) -> None:
    internals.follow_growth_calls(environment.force_growth)
    for device in live.tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(ValueError):  # beside a limit, where the variable holds all the same
            live.tf.config.experimental.set_memory_growth(device, on)


def read_growth(live: Live) -> object:
    if (forced := live.environment.parsed(GROWTH)) is not None:
        return forced
    config = live.tf.config
    dropped = any(map(config.get_logical_device_configuration, config.list_physical_devices()))
    return not dropped and all(map(config.experimental.get_memory_growth, config.get_visible_devices("GPU")))


def keep_scripts_growth(live: Live) -> None:
    """Any logical device drops the growth that a script has asked for, or will."""
    internals.follow_growth_calls(environment.force_growth)
    asked = any(map(live.tf.config.experimental.get_memory_growth, live.tf.config.list_physical_devices("GPU")))
    if asked and live.environment.as_read(GROWTH) is None:
        environment.force_growth(True)


def set_limits(live: Live, mib_per_card: list[list[int]]) -> None:
    keep_scripts_growth(live)
    config = live.tf.config
    for device, sizes in zip(config.list_physical_devices("GPU"), mib_per_card, strict=True):
        config.set_logical_device_configuration(device, [config.LogicalDeviceConfiguration(mib) for mib in sizes])


def read_limits(live: Live, is_split: bool) -> object:
    per_card = []
    for place, device in enumerate(live.tf.config.list_physical_devices("GPU")):
        asked = [part.memory_limit for part in live.tf.config.get_logical_device_configuration(device) or []]
        sizes = [mib for at, mib in (live.real_gpus or {}).values() if at == place and asked] or asked
        per_card.append(sizes if is_split or len(sizes) > 1 else next(iter(sizes), None))
    return compact(per_card)


def read_allocator(live: Live) -> str:
    return live.environment.as_read(ALLOCATOR) or "bfc"
