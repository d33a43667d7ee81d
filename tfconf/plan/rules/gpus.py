from __future__ import annotations

from typing import Any

from ..._text import counted
from ...host import mask
from ..context import Context, rule
from ..gpu_choice import HIDE_ALL
from ..model import Cannot, Deadline, Decision, Step, skipped, variable


@rule("gpus.visible")
def visible(value: list[int | str] | str, context: Context) -> Decision:
    choice = context.gpus
    if choice.to_lease:
        text = f"lease {counted(context.value('gpus.count', 1), 'idle GPU')}, and set {mask.VARIABLE}"
        return Decision(value, choice.reason, [Step("lease", (), Deadline.LISTING, text)], status="pending")
    steps = [] if choice.mask is None else [variable(mask.VARIABLE, choice.mask, Deadline.LISTING)]
    if choice.mask == HIDE_ALL:
        steps.append(Step("hide_gpus", (), Deadline.RUNTIME, "hide any GPU that a plug-in provides"))
        reason, warnings = (choice.reason, [choice.warning]) if choice.warning else ("", [])
        return Decision([], reason, steps, ("gpus", True), warnings=warnings)
    if context.why_no_gpu or choice.cards == []:
        return skipped(context.why_no_gpu or choice.reason, *steps)
    if choice.cards is None:
        if steps and mask.VARIABLE not in context.host.environ:
            steps.append(variable("CUDA_DEVICE_ORDER", "PCI_BUS_ID", Deadline.LISTING))  # nvidia-smi's order
        return Decision(value, choice.reason, steps)
    uuids, ordered = [card.uuid for card in choice.cards], choice.mask is not None
    return Decision(uuids if ordered else sorted(uuids), choice.reason, steps, ("gpus", ordered))


def _modifier(value: Any, context: Context, *modes: str) -> Decision:
    """A key that only steers `gpus.visible`."""
    if context.value("gpus.visible") not in modes:
        return skipped(
            f"it counts only where gpus.visible is {' or '.join(modes)}", warn="gpus.visible" not in context.settings
        )
    return skipped(context.gpus.reason) if context.host.gpus == [] else Decision(value, "see gpus.visible")


@rule("gpus.count")
def count(value: int, context: Context) -> Decision:
    return _modifier(value, context, "rank", "free")


@rule("gpus.wait")
def wait(value: float, context: Context) -> Decision:
    return _modifier(value, context, "free")


@rule("gpus.on_shortage")
def on_shortage(value: str, context: Context) -> Decision:
    return _modifier(value, context, "rank")


@rule("gpus.required")
def required(value: bool, context: Context) -> Decision:
    if not value:
        return Decision(False)
    if context.why_no_gpu:
        raise Cannot(f"no usable GPU: {context.why_no_gpu}; to run on the CPU, set gpus.required to false")
    build = context.host.tensorflow
    if build and build.cuda is False and context.host.interpreter.certain:
        raise Cannot("no usable GPU: this TensorFlow is a CPU-only build; pip install 'tensorflow[and-cuda]'")
    return Decision(True, probe=("has_gpu",))
