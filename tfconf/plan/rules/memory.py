from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any

from ..._text import counted, shown
from ..._timeline import Phase
from ...host.nvml import Card
from ...profile.variables import ALLOCATOR, GROWTH
from ..context import Context
from ..decision import CannotHold, Decision, Scheduled, set_variable, skipped
from ..outcome import Status
from ..probes import ReadGpuAllocator, ReadGrowth, ReadLimits
from ..steps import GuardLimits, LimitGpus, SetGrowth

_CONTEXT_MIB = 512  # what CUDA takes on a card for each process, beside TensorFlow's allocator

Size = int | str


def compact(per_card: list[Any]) -> Any:
    """One value, where every card has the same."""
    return per_card[0] if per_card and per_card.count(per_card[0]) == len(per_card) else per_card


def growth(value: bool, context: Context) -> Decision:
    # TensorFlow drops the API's growth beside any logical device. The variable holds.
    export = set_variable(GROWTH, shown(value))
    if context.why_no_gpu:
        return skipped(context.why_no_gpu, export)
    text = "make the API's getter agree, and follow the script's own calls"
    step = Scheduled(SetGrowth(value), text, Phase.LISTED, Phase.RUNNING)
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
            return Decision(value, "each worker's GPUs are known only in that worker", [_GUARD], status=Status.PENDING)
        sizes, gpus = counted(len(value), "size"), counted(len(cards), "visible GPU")
        raise CannotHold(f"{sizes} for {gpus}; give one for each, or a single size for all")
    if value != "auto" or not cards:
        return _logical_gpus(value, context, lambda at, card: [value[at] if isinstance(value, list) else value])
    sharers = context.gpu_sharers

    def share(_: int, card: Card) -> list[Size]:
        if (mib := _total(card, "auto") // sharers - _CONTEXT_MIB) < 1:
            raise CannotHold(
                f"{sharers} workers leave each other nothing of the {card.total_mib} MiB on {card}; start fewer"
            )
        return [mib]

    reason = f"the card's total, among {counted(sharers, 'worker')}, less {_CONTEXT_MIB} MiB each"
    decision = _logical_gpus(value, context, share)
    return decision._replace(reason=decision.reason or reason)


def split(value: list[Size], context: Context) -> Decision:
    return _logical_gpus(value, context, lambda at, card: value, is_split=True)


_GUARD = Scheduled(GuardLimits(), "keep the limit in device listings and sessions that would void it")


def _logical_gpus(
    value: Any, context: Context, sizes_for: Callable[[int, Card], list[Size]], *, is_split: bool = False
) -> Decision:
    if context.why_no_gpu:
        return skipped(context.why_no_gpu)
    if context.cards is None:
        return Decision(value, "the cards are not known yet", [_GUARD], status=Status.PENDING)
    per_card = [_fitted(sizes_for(at, card), card) for at, card in enumerate(context.cards)]
    result = compact([sizes if is_split else sizes[0] for sizes in per_card])
    text = f"{'split each GPU into' if is_split else 'limit each GPU to'} {shown(result)} MiB"
    steps = [_GUARD, Scheduled(LimitGpus(per_card), text, Phase.LISTED, Phase.RUNNING)]
    # The loader refuses this pair, but a script or a parent process can set the variable after it has run.
    allocator = context.value("memory.gpu_allocator") or context.inherited.get(ALLOCATOR)
    if allocator in ("cuda_malloc_async", "cuda_malloc"):
        reason = f"{ALLOCATOR}={allocator} enforces no limit, and wins over {shown(value)}"
        return Decision(
            None, reason, steps, status=Status.OVERRIDDEN, warnings=[f"{reason}; unset it to keep the limit"]
        )
    return Decision(result, "", steps, ReadLimits(is_split))


def _total(card: Card, size: Size) -> int:
    if card.total_mib is None:
        raise CannotHold(
            f"{size} needs the card's total memory, which NVML does not give here; write a size such as 4GiB"
        )
    return card.total_mib


def _fitted(sizes: list[Size], card: Card) -> list[int]:
    mibs = [
        size if isinstance(size, int) else max(1, _total(card, size) * Fraction(size[:-1]) // 100) for size in sizes
    ]
    if card.total_mib and sum(mibs) > card.total_mib:
        raise CannotHold(
            f"{sum(mibs)} MiB is more than the {card.total_mib} MiB of {card}; ask for less, or give a percentage"
        )
    return mibs


RULES = (
    growth,
    gpu_allocator,
    limit,
    split,
)
