from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._text import counted
from ..._timeline import Phase
from ...host import mask
from ...host.nvml import Card
from .. import catalogue
from ..context import Context
from ..decision import CannotHold, Decision, Scheduled, set_variable, skipped
from ..gpu_choice import HIDE_ALL
from ..outcome import Status
from ..probes import ReadGpus, ReadHasGpu
from ..steps import HideGpus, ShowGpus, TakeLease


def visible(value: list[int | str] | str, context: Context) -> Decision:
    choice = context.gpus
    if choice.to_lease:
        return Decision(value, choice.reason, [_lease(choice.to_lease, context)], status=Status.PENDING)
    if context.value("gpus.scope") == "tensorflow" and value != "all":
        return _for_tensorflow_only(value, context)
    steps = [] if choice.mask is None else [set_variable(mask.VARIABLE, choice.mask)]
    if choice.mask == HIDE_ALL:
        steps.append(Scheduled(HideGpus(), "hide any GPU that a plug-in provides", Phase.LISTED, Phase.DEVICES_MADE))
        reason, warnings = (choice.reason, [choice.warning]) if choice.warning else ("", [])
        return Decision([], reason, steps, ReadGpus(ordered=True), warnings=warnings)
    if context.why_no_gpu or choice.cards == []:
        return skipped(context.why_no_gpu or choice.reason, *steps)
    if choice.cards is None:
        if steps and mask.VARIABLE not in context.environ:
            steps.append(set_variable("CUDA_DEVICE_ORDER", "PCI_BUS_ID"))  # nvidia-smi's order
        return Decision(value, choice.reason, steps)
    uuids, ordered = [card.uuid for card in choice.cards], choice.mask is not None or isinstance(value, list)
    warnings = list(_exclusive_but_shared(choice.cards, context)) if value != "all" else []
    if len(uuids) > 1 and any(card.is_mig for card in choice.cards):
        doubt = f"CUDA may show this process only one of these {len(uuids)} GPUs, since MIG divides them"
        return Decision(uuids, f"{choice.reason}; {doubt}", steps, warnings=[*warnings, f"{doubt}; choose one"])
    return Decision(uuids if ordered else sorted(uuids), choice.reason, steps, ReadGpus(ordered), warnings=warnings)


def _lease(candidates: list[Card], context: Context) -> Scheduled:
    per_worker = context.value("gpus.lease") == "worker"
    count, wait = context.value("gpus.count", 1), context.value("gpus.wait", 0)
    step = TakeLease([card.uuid for card in candidates], count, wait, per_worker)
    earliest = Phase.LISTING if per_worker and not context.machine.python.is_absent else Phase.STARTED
    return Scheduled(step, f"lease {counted(count, 'idle GPU')}, and set {mask.VARIABLE}", earliest, Phase.LISTED)


def _for_tensorflow_only(value: list[int | str] | str, context: Context) -> Decision:
    choice = context.gpus
    if choice.cards is None:
        raise CannotHold(f"gpus.scope: tensorflow needs the list of cards, but {context.machine.driver.trouble}")
    if context.why_no_gpu and choice.mask != HIDE_ALL:
        return skipped(context.why_no_gpu)
    uuids = sorted(card.uuid for card in choice.cards)
    numbers = [card.number for card in choice.cards]
    text = f"show TensorFlow only card {', '.join(map(str, numbers))}" if uuids else "hide every GPU from TensorFlow"
    warnings = [choice.warning] if choice.warning else []
    if isinstance(value, list) and numbers != sorted(numbers):
        warnings.append("under gpus.scope: tensorflow the GPUs keep CUDA's order; list them so, or use scope: process")
    step = Scheduled(ShowGpus(uuids), text, Phase.LISTED, Phase.DEVICES_MADE)
    return Decision(uuids, "" if value == "none" else choice.reason, [step], ReadGpus(ordered=False), warnings=warnings)


def _exclusive_but_shared(cards: list[Card], context: Context) -> Iterator[str]:
    for card in cards:
        if card.mode == "exclusive" and not context.placement.fault and context.gpu_sharers > 1:
            fix = "start fewer workers, run them through MPS, or have the card set to the default mode"
            yield (
                f"{context.gpu_sharers} workers share card {card.number}, "
                f"whose exclusive compute mode admits only one process; {fix}"
            )


def _modifier(value: Any, context: Context, *modes: str) -> Decision:
    """A key that only steers `gpus.visible`."""
    if context.value("gpus.visible") not in modes:
        return skipped(
            f"it counts only where gpus.visible is {' or '.join(modes)}", warn="gpus.visible" not in context.settings
        )
    return skipped(context.gpus.reason) if context.allowed_gpus == [] else Decision(value, "see gpus.visible")


def count(value: int, context: Context) -> Decision:
    return _modifier(value, context, "rank", "free")


def wait(value: float, context: Context) -> Decision:
    return _modifier(value, context, "free")


def on_shortage(value: str, context: Context) -> Decision:
    return _modifier(value, context, "rank")


def lease(value: str, context: Context) -> Decision:
    return _modifier(value, context, "free")


def scope(value: str, context: Context) -> Decision:
    if "gpus.visible" not in context.settings:
        return skipped("it counts only with gpus.visible", warn=True)
    limits = "other libraries still see every GPU; it needs Python, and cannot keep an order"
    return Decision(value, limits if value == "tensorflow" else "see gpus.visible")


def required(value: bool, context: Context) -> Decision:
    if not value:
        return Decision(False)
    if context.why_no_gpu:
        raise CannotHold(f"no usable GPU: {context.why_no_gpu}; to run on the CPU, set gpus.required to false")
    build = context.machine.tensorflow
    if build and build.cuda is False and context.machine.python.certain:
        raise CannotHold(f"no usable GPU: this TensorFlow is a CPU-only build; {catalogue.gpu_build(context.machine)}")
    return Decision(True, probe=ReadHasGpu())


RULES = (visible, count, wait, on_shortage, lease, scope, required)
