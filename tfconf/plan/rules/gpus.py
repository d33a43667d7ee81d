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
from ..steps import HideGpus, TakeLease


def visible(value: list[int | str] | str, context: Context) -> Decision:
    choice = context.gpus
    if choice.to_lease:
        lease = TakeLease(
            [card.uuid for card in choice.to_lease], context.value("gpus.count", 1), context.value("gpus.wait", 0)
        )
        text = f"lease {counted(lease.cards, 'idle GPU')}, and set {mask.VARIABLE}"
        step = Scheduled(lease, text, Phase.STARTED, Phase.LISTED)
        return Decision(value, choice.reason, [step], status=Status.PENDING)
    steps = [] if choice.mask is None else [set_variable(mask.VARIABLE, choice.mask)]
    if choice.mask == HIDE_ALL:
        steps.append(Scheduled(HideGpus(), "hide any GPU that a plug-in provides", Phase.LISTED, Phase.RUNNING))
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


def required(value: bool, context: Context) -> Decision:
    if not value:
        return Decision(False)
    if context.why_no_gpu:
        raise CannotHold(f"no usable GPU: {context.why_no_gpu}; to run on the CPU, set gpus.required to false")
    build = context.machine.tensorflow
    if build and build.cuda is False and context.machine.python.certain:
        raise CannotHold(f"no usable GPU: this TensorFlow is a CPU-only build; {catalogue.gpu_build(context.machine)}")
    return Decision(True, probe=ReadHasGpu())


RULES = (
    visible,
    count,
    wait,
    on_shortage,
    required,
)
