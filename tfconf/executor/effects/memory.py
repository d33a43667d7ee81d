from __future__ import annotations

import contextlib

from ...plan.rules.memory import compact
from ...profile.variables import ALLOCATOR, GROWTH
from .. import environment, internals
from ..internals import Config
from ..live import Live
from .reading import Reading, echo


def set_growth(live: Live, on: bool) -> None:
    internals.follow_growth_calls(environment.force_growth)
    for device in live.tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(ValueError):  # beside a limit, where the variable holds all the same
            live.tf.config.experimental.set_memory_growth(device, on)


def _allocators_config(live: Live) -> Config:
    """The first to make a GPU device fixes its allocator."""
    for start in live.starts:
        if live.gpu_places(start.config):
            return start.config
    raise NotImplementedError


def read_growth(live: Live) -> Reading:
    """An allocator shows it only by what it later takes."""
    forced = live.environment.parsed(GROWTH)
    return echo(_allocators_config(live).gpu_options.allow_growth if forced is None else forced)


def keep_scripts_growth(live: Live) -> None:
    """Any logical device drops the growth that a script has asked for, or will."""
    internals.follow_growth_calls(environment.force_growth)
    asked = any(map(live.tf.config.experimental.get_memory_growth, live.tf.config.list_physical_devices("GPU")))
    if asked and live.environment.as_read(GROWTH) is None:
        environment.force_growth(True)


def set_limits(live: Live, mib_per_card: list[list[int]] | None) -> None:
    config = live.tf.config
    devices = config.list_physical_devices("GPU")
    if mib_per_card is not None and len(mib_per_card) < len(devices):  # the plan has hidden the rest from TensorFlow
        devices = config.get_visible_devices("GPU")
    if mib_per_card is None:
        for device in devices:
            internals.forget_logical_devices(device)
        return
    keep_scripts_growth(live)
    for device, sizes in zip(devices, mib_per_card, strict=True):
        config.set_logical_device_configuration(device, [config.LogicalDeviceConfiguration(mib) for mib in sizes])


def read_limits(live: Live, is_split: bool) -> Reading:
    config = _allocators_config(live)
    if fraction := config.gpu_options.per_process_gpu_memory_fraction:
        return echo(f"{fraction:.0%} of each card")
    asked = [list(map(int, one.memory_limit_mb)) for one in config.gpu_options.experimental.virtual_devices]
    names, per_card = live.logical_gpus(config), []
    is_measured = names.keys() <= live.real_limits.keys()
    for number, place in enumerate(live.gpu_places(config)):
        sizes = asked[number] if asked[number:] else []
        if sizes and is_measured:
            sizes = [live.real_limits[name] for name in names if names[name] == place]
        per_card.append(sizes if is_split or len(sizes) > 1 else next(iter(sizes), None))
    return Reading(compact(per_card), is_evidence=is_measured)


def read_allocator(live: Live) -> Reading:
    return echo(live.environment.as_read(ALLOCATOR) or "bfc")
