"""The section `memory`: how much GPU memory TensorFlow takes, and how it takes it."""

import math
import sys
from collections.abc import Callable
from typing import Any

from ..._boot import foreign
from ..._text import counted, shown
from ..._timeline import Phase
from ...host.nvml import Card
from ...profile.setting import Settings, memory_key, shares_cards, value_of
from ...profile.variables import ALLOCATOR, GROWTH
from ...tf import environment, plug_ins, tensorflow_internals
from ...tf.context_edits import change_context, filter_configs
from ...tf.patching import Change, wrap
from ...tf.state import TensorFlowState
from ...tf.tensorflow_internals import Config
from ..context import Context
from ..decision import CannotApply, Decision, NotDescribed, Reading, Status, Step, set_variable, skipped
from . import Key, call, echo, gpus, one_if_all_equal, percentage_of
from .leasing import margin_mib

_CONTEXT_MIB = 512  # CUDA takes this much of a card for each process, beside TensorFlow's allocator.
_LEAST_MIB = 128

IGNORING_LIMITS = ("cuda_malloc_async", "cuda_malloc")  # These allocators take what they like.

Size = int | str  # A size is a number of MiB, or a percentage of the card.


class _TotalUnknown(Exception):
    """The total memory of a card is not known. The argument is that card."""


def growth(value: bool, context: Context) -> Decision:
    # TensorFlow drops the growth that its API has set, beside any logical device. The variable holds there too.
    variable = set_variable(GROWTH, shown(value))
    if context.why_no_gpu:
        return skipped(context.why_no_gpu, variable)
    text = "make the API's getter agree, and follow the script's own calls"
    return Decision(value, "", [variable, Step(text, call(set_growth, value), Phase.LISTED, Phase.DEVICES_MADE)])


def set_growth(state: TensorFlowState, on: bool) -> Change:
    wrap(foreign.SET_GROWTH, _set_scripts_growth)
    return change_context(lambda: _set_growth_of_every_gpu(on))


def _set_growth_of_every_gpu(on: bool) -> None:
    """Make the public getter of memory growth give this value. The public setter refuses beside a logical device."""
    by_gpu = foreign.GROWTH_BY_GPU.of(tensorflow_internals.context())
    by_gpu.update(dict.fromkeys(by_gpu, on))  # TensorFlow refuses to start if its GPUs differ.


def _set_scripts_growth(original: Any, context: Any, dev: Any, enable: bool) -> None:
    """Let a script's set_memory_growth work beside logical devices, where TensorFlow would refuse or drop it."""
    sys.modules["tensorflow"].config.list_physical_devices()
    by_gpu = foreign.GROWTH_BY_GPU.of(context)
    if dev in by_gpu and not tensorflow_internals.eager_has_started():
        _set_growth_of_every_gpu(enable)
        environment.put(GROWTH, shown(bool(enable)))
    elif by_gpu.get(dev, not enable) != enable:
        original(context, dev, enable)


def keep_scripts_growth(state: TensorFlowState) -> None:
    """Before a logical device is made, move the growth that the script has asked for, or will, into the variable."""
    wrap(foreign.SET_GROWTH, _set_scripts_growth)
    config = state.tf.config
    has_asked = any(map(config.experimental.get_memory_growth, config.list_physical_devices("GPU")))
    if has_asked and state.environment.as_read(GROWTH) is None:
        environment.put(GROWTH, "true")


def read_growth(state: TensorFlowState) -> Reading | None:
    """Return what the allocator was told. It shows its growth only by what it later takes."""
    forced = state.environment.parsed(GROWTH)
    if forced is not None:
        return echo(forced)
    config = _config_of_allocators(state)
    return None if config is None else echo(state.gpu_options(config).allow_growth)


def _config_of_allocators(state: TensorFlowState) -> Config | None:
    """Return the config that first made a GPU device, and so fixed the allocators."""
    return next((start.config for start in state.starts if state.gpu_places(start.config)), None)


def gpu_allocator(value: str, context: Context) -> Decision:
    variable = set_variable(ALLOCATOR, None if value == "bfc" else value)
    if context.why_no_gpu:
        return skipped(context.why_no_gpu, variable)
    return Decision(value, "", [variable])


def read_gpu_allocator(state: TensorFlowState) -> Reading:
    return echo(state.environment.as_read(ALLOCATOR) or "bfc")


def limit(value: Size | list[Size], context: Context) -> Decision:
    cards = context.cards
    if isinstance(value, list):
        if not cards or len(value) == len(cards):
            return _logical_gpus(value, context, lambda place, card: [value[place]])
        if context.may_launch_workers and context.value("gpus.visible") == "rank":
            return Decision(value, "each worker's GPUs are known only in that worker", status=Status.PENDING)
        sizes, visible = counted(len(value), "size"), counted(len(cards), "visible GPU")
        raise CannotApply(f"{sizes} for {visible}; give one for each, or a single size for all")
    if value != "auto" or not cards:
        return _logical_gpus(value, context, lambda place, card: [value])
    sharers = context.gpu_sharers
    decision = _logical_gpus(value, context, lambda place, card: [_share_of(card, sharers * card.memory_sharers)])
    if decision.status:
        return decision
    instances = max(card.memory_sharers for card in cards)
    on_each = f" on each of the {instances} MIG instances that share it" if instances > 1 else ""
    formula = (
        "the card's total, less what the driver reserves and TensorFlow's margin where there is room, "
        f"among {counted(sharers, 'worker')}{on_each}, less {_CONTEXT_MIB} MiB each"
    )
    return decision._replace(reason="; ".join(filter(None, [formula, decision.reason])))


def _share_of(card: Card, sharers: int) -> int:
    """Return the MiB that each of this many workers may take on a card."""
    total = _total_of(card)
    for to_divide in (total - card.reserved_mib - margin_mib(card), total):  # A tight share is better than none.
        if (mib := to_divide // sharers - _CONTEXT_MIB) >= _LEAST_MIB:
            return mib
    return _LEAST_MIB  # This is no error, since the workers may never use the card.


def split(value: list[Size], context: Context) -> Decision:
    return _logical_gpus(value, context, lambda place, card: value, is_split=True)


def _logical_gpus(
    value: Any, context: Context, sizes_for: Callable[[int, Card], list[Size]], *, is_split: bool = False
) -> Decision:
    """Decide a limit or a split. `sizes_for` gives the sizes of the logical GPUs on the card in each place."""
    if context.why_no_gpu:
        return skipped(context.why_no_gpu)
    if context.cards is None:
        return Decision(value, "the cards are not known yet", status=Status.PENDING)
    if _has_plug_in(context):
        return _limit_of_plug_in(context, sizes_for, is_split)
    try:
        per_card = [_in_mib(sizes_for(place, card), card) for place, card in enumerate(context.cards)]
    except _TotalUnknown as unknown:
        reason = f"{shown(value)} needs the total memory of {unknown}"
        if context.machine.files is None:
            raise NotDescribed("each card's memory") from None
        if context.listed is None:
            return Decision(value, f"{reason}, which CUDA tells once it starts", status=Status.PENDING)
        return skipped(f"{reason}, which no driver tells; write a size such as 4GiB", warn=True)
    result = one_if_all_equal([sizes if is_split else sizes[0] for sizes in per_card])
    text = f"{'split each GPU into' if is_split else 'limit each GPU to'} {shown(result)} MiB"
    steps = [Step(text, call(set_limits, per_card), Phase.LISTED, Phase.DEVICES_MADE)]
    if is_enforced(context.settings) and not context.value("memory.enforce"):
        steps.append(_ENFORCING_STEP)
    return _with_warnings(Decision(result, "", steps, gpu_mib=list(map(sum, per_card))), value, context)


def _has_plug_in(context: Context) -> bool:
    return any(card.is_from_plug_in for card in context.cards or [])


def _limit_of_plug_in(context: Context, sizes_for: Callable[[int, Card], list[Size]], is_split: bool) -> Decision:
    """Decide the limit of a plug-in's devices. They take only a fraction of their memory, which is the same for all."""
    if is_split:
        raise CannotApply("TensorFlow cannot split the devices of a plug-in; use memory.limit")
    cards = [card._replace(total_mib=context.machine.plug_in_mib.get(card.name)) for card in context.cards or []]
    if not all(card.total_mib for card in cards):
        reason = "the limit needs the total memory of each device, which the plug-in did not tell"
        return Decision(None, reason, status=Status.FAILED, warnings=[f"{reason}; use memory.growth"])
    mibs = [sum(_in_mib(sizes_for(place, card), card)) for place, card in enumerate(cards)]
    fractions = [mib / _total_of(card) for mib, card in zip(mibs, cards, strict=True)]
    if not math.isclose(min(fractions), max(fractions), rel_tol=0.01):
        raise CannotApply("a plug-in's devices all take the same part of their memory; give a single percentage")
    fraction, result = min(fractions), one_if_all_equal(mibs)

    def read(state: TensorFlowState) -> Reading | None:
        config = _config_of_allocators(state)
        if config is None:
            return None
        found = state.gpu_options(config).per_process_gpu_memory_fraction
        return echo(result if found == fraction else f"{(found or 1) * 100:.6g}% of each card")

    text = f"limit each GPU to {shown(result)} MiB"
    steps = [Step(text, call(set_fraction, fraction), Phase.LISTED, Phase.DEVICES_MADE)]
    return Decision(result, "", steps, reader=read)


def set_fraction(state: TensorFlowState, fraction: float) -> Change:
    return plug_ins.set_memory_fraction(fraction)


def _with_warnings(decision: Decision, value: Any, context: Context) -> Decision:
    """Return a limit or a split with what stands in its way: an allocator that ignores it, or too little memory."""
    # The loader refuses this pair of settings, but a script or a parent process can set the variable later.
    allocator = context.value("memory.gpu_allocator") or context.inherited.get(ALLOCATOR)
    if allocator in IGNORING_LIMITS and is_enforced(context.settings):
        decision = decision._replace(steps=[*decision.steps, set_variable(ALLOCATOR, None)])
    elif allocator in IGNORING_LIMITS:
        reason = f"{ALLOCATOR}={allocator} enforces no limit, and wins over {shown(value)}"
        warnings = [f"{reason}; to keep the limit, unset that variable where the script or the shell sets it"]
        return decision._replace(value=None, reason=reason, status=Status.OVERRIDDEN, warnings=warnings)
    cards = context.cards or []
    shortfalls = list(filter(None, map(_shortfall, decision.gpu_mib or [], cards)))
    unchecked = [f"the free memory of card {card.number} is not known" for card in cards if card.used_mib is None]
    warnings = [f"{shortfall}; ask for less, or use another card" for shortfall in shortfalls]
    return decision._replace(reason="; ".join([*shortfalls, *unchecked]), warnings=warnings)


def _shortfall(mib: int, card: Card) -> str | None:
    """Say why a card cannot give this much memory now, or return None if it can. TensorFlow accepts any limit."""
    if card.usable_mib is None:
        return None
    free = max(0, card.usable_mib - (card.used_mib or 0))
    if mib <= free:
        return None
    taken = {"in use": card.used_mib, "reserved by the driver": card.reserved_mib}
    causes = "".join(f", with {amount} MiB {how}" for how, amount in taken.items() if amount)
    return f"{mib} MiB is asked for, but only {free} MiB of card {card.number} can be had{causes}"


def _total_of(card: Card) -> int:
    if not (total := card.total_mib or card.cuda_total_mib):
        raise _TotalUnknown(card)
    return total


def _in_mib(sizes: list[Size], card: Card) -> list[int]:
    """Return the sizes in MiB, or refuse them if together they are more than the card has."""
    mibs = [size if isinstance(size, int) else percentage_of(_total_of(card), size) for size in sizes]
    if card.total_mib and sum(mibs) > card.total_mib:
        fix = "ask for less, or give a percentage"
        raise CannotApply(f"{sum(mibs)} MiB is more than the {card.total_mib} MiB of {card}; {fix}")
    return mibs


def set_limits(state: TensorFlowState, mib_per_card: list[list[int]]) -> Change:
    """Divide each card into logical GPUs of these sizes. A limit is a single logical GPU."""
    keep_scripts_growth(state)
    config = state.tf.config
    devices = config.list_physical_devices("GPU")
    if len(mib_per_card) < len(devices):  # The plan has hidden the others from TensorFlow.
        devices = config.get_visible_devices("GPU")

    def divide_cards() -> None:
        for device, sizes in zip(devices, mib_per_card, strict=True):
            config.set_logical_device_configuration(device, [config.LogicalDeviceConfiguration(mib) for mib in sizes])

    return change_context(divide_cards)


def read_limit(state: TensorFlowState) -> Reading | None:
    """Return each card's limit, which is None where it has none, and a list where the card is split."""
    return _read_sizes(state, lambda sizes: sizes if len(sizes) > 1 else next(iter(sizes), None))


def read_split(state: TensorFlowState) -> Reading | None:
    return _read_sizes(state, lambda sizes: sizes)


def _read_sizes(state: TensorFlowState, value_for_card: Callable[[list[int]], object]) -> Reading | None:
    """Read the sizes of each card's logical GPUs: from the allocators once they are measured, else from the config."""
    config = _config_of_allocators(state)
    if config is None:
        return None
    if fraction := config.gpu_options.per_process_gpu_memory_fraction:
        return echo(f"{fraction * 100:.6g}% of each card")
    asked = [list(map(int, card.memory_limit_mb)) for card in config.gpu_options.experimental.virtual_devices]
    logical_gpus, per_card = state.logical_gpus(config), []
    is_measured = logical_gpus.keys() <= state.real_limits.keys()
    for number, place in enumerate(state.gpu_places(config)):
        sizes = asked[number] if number < len(asked) else []
        if sizes and is_measured:
            sizes = [state.real_limits[name] for name in logical_gpus if logical_gpus[name] == place]
        per_card.append(value_for_card(sizes))
    return Reading(one_if_all_equal(per_card), is_evidence=is_measured)


def _add_limits_to_config(state: TensorFlowState, eager: Config, config: Config) -> None:
    options = state.gpu_options(config)
    if options.per_process_gpu_memory_fraction or options.experimental.virtual_devices:
        return
    options.per_process_gpu_memory_fraction = state.gpu_options(eager).per_process_gpu_memory_fraction
    if options.per_process_gpu_memory_fraction:  # This is how a plug-in's devices are limited.
        return
    limits = dict(zip(state.gpu_places(eager), eager.gpu_options.experimental.virtual_devices, strict=False))
    if not options.visible_device_list:
        gpus.use_only(list(limits), config)
    places = state.gpu_places(config)
    if places and limits.keys() >= set(places):
        gpus.use_only(places, config)
        options.experimental.virtual_devices.extend(limits[place] for place in places)


def is_enforced(settings: Settings) -> bool:
    """Return whether there is a limit that the script may not raise. On a shared card, other jobs rely on it."""
    return memory_key(settings) in settings and bool(shares_cards(settings) or value_of(settings, "memory.enforce"))


def enforce(value: bool, context: Context) -> Decision:
    if not value:
        if is_enforced(context.settings):
            return skipped("the limit on a shared card is always enforced; remove this key", warn=True)
        return Decision(False)
    if not is_enforced(context.settings):
        return skipped("there is nothing to enforce; set memory.limit", warn=True)
    if _has_plug_in(context):
        return skipped(
            "a session's config can still raise the limit of a plug-in's devices; remove this key", warn=True
        )
    return skipped(context.why_no_gpu) if context.why_no_gpu else Decision(True, "", [_ENFORCING_STEP])


_ENFORCING_STEP = Step(
    "let the script ask for less memory, but not for more", call(filter_configs), deadline=Phase.DEVICES_MADE
)

KEYS = [
    Key(growth, read_growth, Phase.DEVICES_MADE, tensorflow_only=True),
    Key(gpu_allocator, read_gpu_allocator, Phase.DEVICES_MADE, tensorflow_only=True),
    Key(limit, read_limit, Phase.DEVICES_MADE, _add_limits_to_config, tensorflow_only=True),
    Key(split, read_split, Phase.DEVICES_MADE, _add_limits_to_config, tensorflow_only=True),
    Key(enforce, tensorflow_only=True),
]
