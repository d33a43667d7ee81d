from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._text import counted, shown
from ..._timeline import Phase
from ...host.nvml import Card
from ...profile.variables import ALLOCATOR, GROWTH
from ..context import Context
from ..decision import CannotHold, Decision, NotDescribed, Scheduled, set_variable, skipped
from ..outcome import Status
from ..probes import ReadGpuAllocator, ReadGrowth, ReadLimits
from ..steps import LimitGpus, SetGrowth

_CONTEXT_MIB = 512  # what CUDA takes on a card for each process, beside TensorFlow's allocator
# What TensorFlow leaves free for cuDNN, cuBLAS and kernels, by major compute capability. Later ones get the most.
_MARGIN_MIB, _LARGEST_MARGIN_MIB = {5: 500, 6: 500, 7: 1050, 8: 1536}, 1800

Size = int | str


class _TotalUnknown(Exception):
    """Names the card."""


def compact(per_card: list[Any]) -> Any:
    """One value, where every card has the same."""
    return per_card[0] if per_card and per_card.count(per_card[0]) == len(per_card) else per_card


def percentage(text: str, mib: int) -> int:
    whole, _, decimals = text.removesuffix("%").partition(".")
    return max(1, mib * int(whole + decimals) // int("100" + "0" * len(decimals)))


def growth(value: bool, context: Context) -> Decision:
    # TensorFlow drops the API's growth beside any logical device. The variable holds.
    export = set_variable(GROWTH, shown(value))
    if context.why_no_gpu:
        return skipped(context.why_no_gpu, export)
    text = "make the API's getter agree, and follow the script's own calls"
    step = Scheduled(SetGrowth(value), text, Phase.LISTED, Phase.DEVICES_MADE)
    return Decision(value, "", [export, step], ReadGrowth())


def gpu_allocator(value: str, context: Context) -> Decision:
    export = set_variable(ALLOCATOR, None if value == "bfc" else value)
    if context.why_no_gpu:
        return skipped(context.why_no_gpu, export)
    return Decision(value, "", [export], ReadGpuAllocator())


def limit(value: Size | list[Size], context: Context) -> Decision:
    cards = context.cards
    if isinstance(value, list) and cards and len(value) != len(cards):
        if context.may_launch_workers and context.value("gpus.visible") == "rank":
            return Decision(value, "each worker's GPUs are known only in that worker", status=Status.PENDING)
        sizes, gpus = counted(len(value), "size"), counted(len(cards), "visible GPU")
        raise CannotHold(f"{sizes} for {gpus}; give one for each, or a single size for all")
    if value != "auto" or not cards:
        return _logical_gpus(value, context, lambda at, card: [value[at] if isinstance(value, list) else value])
    sharers = context.gpu_sharers
    decision = _logical_gpus(value, context, lambda at, card: [_share(card, sharers)])
    if decision.status:
        return decision
    formula = (
        "the card's total, less what the driver reserves and TensorFlow's margin where there is room, "
        f"among {counted(sharers, 'worker')}, less {_CONTEXT_MIB} MiB each"
    )
    return decision._replace(reason="; ".join(filter(None, [formula, decision.reason])))


def _share(card: Card, sharers: int) -> int:
    total = _total(card)
    margin = _MARGIN_MIB.get(card.capability[0] if card.capability else 0, _LARGEST_MARGIN_MIB)
    for to_divide in (total - card.reserved_mib - margin, total):  # a tight share is better than none
        if (mib := to_divide // sharers - _CONTEXT_MIB) > 0:
            return mib
    raise CannotHold(f"{sharers} workers leave each other nothing of the {total} MiB on {card}; start fewer")


def split(value: list[Size], context: Context) -> Decision:
    return _logical_gpus(value, context, lambda at, card: value, is_split=True)


def _logical_gpus(
    value: Any, context: Context, sizes_for: Callable[[int, Card], list[Size]], *, is_split: bool = False
) -> Decision:
    if context.why_no_gpu:
        return skipped(context.why_no_gpu)
    if context.cards is None:
        return Decision(value, "the cards are not known yet", status=Status.PENDING)
    try:
        per_card = [_fitted(sizes_for(at, card), card) for at, card in enumerate(context.cards)]
    except _TotalUnknown as unknown:
        reason = f"{shown(value)} needs the total memory of {unknown}"
        if context.machine.files is None:
            raise NotDescribed("each card's memory") from None
        if context.listed is None:
            return Decision(value, f"{reason}, which CUDA tells once it starts", status=Status.PENDING)
        return skipped(f"{reason}, which no driver tells; write a size such as 4GiB", warn=True)
    result = compact([sizes if is_split else sizes[0] for sizes in per_card])
    text = f"{'split each GPU into' if is_split else 'limit each GPU to'} {shown(result)} MiB"
    steps = [Scheduled(LimitGpus(per_card), text, Phase.LISTED, Phase.DEVICES_MADE)]
    # The loader refuses this pair, but a script or a parent process can set the variable after it has run.
    allocator = context.value("memory.gpu_allocator") or context.inherited.get(ALLOCATOR)
    if allocator in ("cuda_malloc_async", "cuda_malloc"):
        reason = f"{ALLOCATOR}={allocator} enforces no limit, and wins over {shown(value)}"
        return Decision(
            None, reason, steps, status=Status.OVERRIDDEN, warnings=[f"{reason}; unset it to keep the limit"]
        )
    pairs = zip(per_card, context.cards, strict=True)
    shortfalls = list(filter(None, (_shortfall(sum(sizes), card) for sizes, card in pairs)))
    unchecked = [
        f"the free memory of card {card.number} is not known" for card in context.cards if card.used_mib is None
    ]
    warnings = [f"{text}; ask for less, or use another card" for text in shortfalls]
    return Decision(result, "; ".join([*shortfalls, *unchecked]), steps, ReadLimits(is_split), warnings=warnings)


def _shortfall(mib: int, card: Card) -> str | None:
    """TensorFlow accepts any limit. Once it has listed the cards, their figures stay those from before it took any."""
    if card.usable_mib is None or mib <= (free := max(0, card.usable_mib - (card.used_mib or 0))):
        return None
    taken = {"in use": card.used_mib, "reserved by the driver": card.reserved_mib}
    causes = "".join(f", with {amount} MiB {how}" for how, amount in taken.items() if amount)
    return f"{mib} MiB is asked for, but only {free} MiB of card {card.number} can be had{causes}"


def _total(card: Card) -> int:
    if not (total := card.total_mib or card.cuda_total_mib):
        raise _TotalUnknown(card)
    return total


def _fitted(sizes: list[Size], card: Card) -> list[int]:
    mibs = [size if isinstance(size, int) else percentage(size, _total(card)) for size in sizes]
    if card.total_mib and sum(mibs) > card.total_mib:
        raise CannotHold(
            f"{sum(mibs)} MiB is more than the {card.total_mib} MiB of {card}; ask for less, or give a percentage"
        )
    return mibs


RULES = (growth, gpu_allocator, limit, split)
