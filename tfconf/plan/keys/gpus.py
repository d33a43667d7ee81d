"""The section `gpus`: which cards the process uses. `plan/gpu_choice.py` chooses them."""

import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

from ..._text import counted, quoted, whole_number
from ..._timeline import Phase
from ...host import mask, nvml
from ...host.nvml import Card
from ...tf import plug_ins, tensorflow_internals
from ...tf.context_edits import change_context
from ...tf.patching import Change
from ...tf.state import TensorFlowState
from ...tf.tensorflow_internals import Config
from .. import presets
from ..context import Context
from ..decision import CannotApply, Decision, Reading, Status, Step, set_variable, skipped
from ..gpu_choice import HIDE_ALL, SMALL_CARD_VARIABLE
from . import Key, call, seen
from .leasing import lease_request


def visible(value: list[int | str] | str, context: Context) -> Decision:
    decision = _choose(value, context)
    if value != "none" and (fault := _fault_of_inherited_mask(context)):
        decision = decision._replace(warnings=[*decision.warnings, fault])
    if reason := _why_tensorflow_takes_fewer(context):
        taken = [card.uuid for card in context.cards or []]
        return decision._replace(
            value=taken, reason=reason, status=Status.FAILED, warnings=[*decision.warnings, reason]
        )
    return decision


def _fault_of_inherited_mask(context: Context) -> str | None:
    """Check the mask as a profile's list is checked. CUDA drops a bad entry and all after it, and says nothing."""
    text, gpus = context.inherited.get(mask.VARIABLE, ""), context.allowed_gpus
    named = len(mask.words(text))
    if gpus is None or not context.machine.driver.cards or named <= len(gpus):
        return None
    cause = "it names one twice" if len(set(mask.words(text))) < named else "an entry is no GPU of this host"
    found = f"the inherited {mask.VARIABLE}={quoted(text)} gives {len(gpus)} of its {counted(named, 'GPU')}"
    return f"{found}, since {cause}; correct or unset it"


def _why_tensorflow_takes_fewer(context: Context) -> str | None:
    """Name the chosen cards that are too small for TensorFlow, if its listing has left some out."""
    if not context.listed:
        return None
    chosen, taken = context.gpus.cards or [], context.cards or []
    if len(taken) >= len(chosen):
        return None
    least = whole_number(context.environ.get(SMALL_CARD_VARIABLE, ""))
    least = nvml.LEAST_MULTIPROCESSORS if least is None else least
    devices = context.machine.cuda_order
    pairs = zip(nvml.cards_for_devices(devices, context.machine.driver.cards or []), devices, strict=True)
    small = {card: one.multiprocessors for card, one in pairs if card in chosen and 0 < one.multiprocessors < least}
    if not small:
        return None
    cause = ", and ".join(f"{card} has only {counted(count, 'multiprocessor')}" for card, count in small.items())
    fix = f"set {SMALL_CARD_VARIABLE}={min(small.values())}, or choose only larger cards"
    return f"TensorFlow takes {len(taken)} of the {counted(len(chosen), 'chosen GPU')}, since {cause}; {fix}"


def _choose(value: list[int | str] | str, context: Context) -> Decision:
    choice = context.gpus
    if choice.to_lease:
        return Decision(value, choice.reason, status=Status.PENDING, request=lease_request(choice.to_lease, context))
    if choice.cards is None and context.uses_tensorflows_list:
        return Decision(value, choice.reason, status=Status.PENDING)
    has_no_mask = context.value("gpus.scope") == "tensorflow" or (choice.cards and context.uses_tensorflows_list)
    if has_no_mask and value != "all":
        return _visible_to_tensorflow_only(value, context)
    steps = [] if choice.mask is None else [set_variable(mask.VARIABLE, choice.mask)]
    has_own_numbers = choice.mask and mask.has_indices(choice.mask) and mask.VARIABLE not in context.environ
    if has_own_numbers:
        steps.append(set_variable(mask.ORDER, mask.BY_BUS))
    if choice.mask == HIDE_ALL:
        steps.append(_show_step("hide any GPU that a plug-in provides", []))
        reason, warnings = (choice.reason, [choice.warning]) if choice.warning else ("", [])
        return Decision([], reason, steps, warnings=warnings)
    if context.why_no_gpu or choice.cards == []:
        return skipped(context.why_no_gpu or choice.reason, *steps)
    if choice.cards is None:
        return Decision(value, choice.reason, steps, can_be_checked=False)
    return _visible_cards(value, choice.cards, steps, context)


def _visible_cards(value: list[int | str] | str, cards: list[Card], steps: list[Step], context: Context) -> Decision:
    """Return the decision for cards that are known, with their warnings and the way to read them back."""
    choice, labels = context.gpus, [card.label for card in cards]
    warnings = list(_exclusive_but_shared(cards, context)) if value != "all" else []
    warnings += [choice.warning] if choice.warning else []
    if len(labels) > 1 and any(card.is_mig for card in cards):
        doubt = f"CUDA may show this process only one of these {len(labels)} GPUs, since MIG divides them"
        warnings.append(f"{doubt}; choose one")
        return Decision(labels, f"{choice.reason}; {doubt}", steps, warnings=warnings, can_be_checked=False)
    if choice.mask is None and not isinstance(value, list):  # No order was asked for.
        return Decision(sorted(labels), choice.reason, steps, warnings=warnings, reader=_read_visible_in_any_order)
    return Decision(labels, choice.reason, steps, warnings=warnings)


def _visible_to_tensorflow_only(value: list[int | str] | str, context: Context) -> Decision:
    choice = context.gpus
    if choice.cards is None:
        raise CannotApply(f"gpus.scope: tensorflow needs the list of cards, but {context.machine.driver.trouble}")
    if context.why_no_gpu and choice.mask != HIDE_ALL:
        return skipped(context.why_no_gpu)
    labels = sorted(card.label for card in choice.cards)
    numbers = [card.number for card in choice.cards]
    text = f"show TensorFlow only card {', '.join(map(str, numbers))}" if labels else "hide every GPU from TensorFlow"
    warnings = [choice.warning] if choice.warning else []
    if isinstance(value, list) and numbers != sorted(numbers):
        fix = "list them so, or, for NVIDIA's, use gpus.scope: process"
        warnings.append(f"GPUs that are chosen within TensorFlow keep its order; {fix}")
    reason = "" if value == "none" else choice.reason
    return Decision(labels, reason, [_show_step(text, labels)], warnings=warnings, reader=_read_visible_in_any_order)


def _exclusive_but_shared(cards: list[Card], context: Context) -> Iterator[str]:
    """Yield a warning for each card that admits one process, if several workers would use it."""
    if context.machine.driver.has_mps(context.environ):  # Its server is that one process.
        return
    for card in cards:
        if card.mode == "exclusive" and not context.placement.fault and context.gpu_sharers > 1:
            fix = "start fewer workers, run them through MPS, or have the card set to the default mode"
            yield (
                f"{context.gpu_sharers} workers share card {card.number}, "
                f"whose exclusive compute mode admits only one process; {fix}"
            )


def _show_step(text: str, labels: list[str]) -> Step:
    return Step(text, call(show_only, labels), Phase.LISTED, Phase.DEVICES_MADE)


def show_only(state: TensorFlowState, labels: list[str]) -> Change:
    """Hide every other GPU from TensorFlow, though not from the rest of the process."""
    if not labels:
        return plug_ins.hide_all()
    config = state.tf.config
    pairs = zip(config.list_physical_devices(state.gpu_type), state.cards or [], strict=True)
    devices = [device for device, card in pairs if card.label in labels]
    return change_context(lambda: config.set_visible_devices(devices, state.gpu_type))


def read_visible(state: TensorFlowState) -> Reading:
    return seen(_cards_in_use(state))


def _read_visible_in_any_order(state: TensorFlowState) -> Reading:
    return seen(sorted(_cards_in_use(state)))


def _cards_in_use(state: TensorFlowState) -> list[str]:
    """Return the UUID of each card that TensorFlow uses, in its order. A card with no UUID gives its name."""
    config = state.latest_start.config if state.starts else tensorflow_internals.eager_config()
    cards = state.cards or []
    return [cards[place].label for place in state.gpu_places(config) if place < len(cards)]


def _add_visible_to_config(state: TensorFlowState, eager: Config, config: Config) -> None:
    if not config.gpu_options.visible_device_list:
        use_only(state.gpu_places(eager), config)
    options = state.gpu_options(config)
    if not options.visible_device_list:  # A plug-in's devices have options of their own.
        options.visible_device_list = state.gpu_options(eager).visible_device_list
    for name in plug_ins.accelerator_types():
        if eager.device_count.get(name) == 0 and not options.visible_device_list:
            config.device_count[name] = 0


def use_only(places: list[int], config: Config) -> None:
    """Make a config use only these physical GPUs, and no more of them than it allows already."""
    places = places[: config.device_count.get("GPU")]
    config.gpu_options.visible_device_list = ",".join(map(str, places))
    if not places:
        config.device_count["GPU"] = 0


def _modifier_of_visible(modes: list[str], value: Any, context: Context) -> Decision:
    """Decide a key that only steers `gpus.visible`, and only where that has one of these values."""
    if context.value("gpus.visible") not in modes:
        reason = f"it counts only where gpus.visible is {' or '.join(modes)}; set that, or remove this key"
        return skipped(reason, warn="gpus.visible" not in context.settings)
    return skipped(context.gpus.reason) if context.allowed_gpus == [] else Decision(value, "see gpus.visible")


def scope(value: str, context: Context) -> Decision:
    if "gpus.visible" not in context.settings:
        return skipped("it counts only with gpus.visible; set that, or remove this key", warn=True)
    limits = "other libraries still see every GPU; it needs Python, and cannot keep an order"
    return Decision(value, limits if value == "tensorflow" else "see gpus.visible")


def required(value: bool, context: Context) -> Decision:
    if not value:
        return Decision(False)
    if context.why_no_gpu:
        fix = "to run on the CPU, set gpus.required to false"
        if context.command and not context.worker and shutil.which("srun", path=context.environ.get("PATH", "")):
            fix += "; to run on a GPU node, use `srun tfconf apply PROFILE -- ...`"
        raise CannotApply(f"no usable GPU: {context.why_no_gpu}; {fix}")
    build = context.machine.tensorflow
    if build and build.cuda is False and context.machine.python.certain and not context.uses_tensorflows_list:
        raise CannotApply(f"no usable GPU: this TensorFlow is a CPU-only build; {presets.gpu_build(context.machine)}")
    return Decision(True, reader=lambda state: seen(bool(_cards_in_use(state))))


KEYS = [
    Key(visible, read_visible, Phase.LISTED, add_to_config=_add_visible_to_config),
    Key(partial(_modifier_of_visible, ["rank", "free"]), name="count"),
    Key(partial(_modifier_of_visible, ["free"]), name="wait"),
    Key(partial(_modifier_of_visible, ["rank"]), name="on_shortage"),
    Key(partial(_modifier_of_visible, ["free"]), name="lease"),
    Key(partial(_modifier_of_visible, ["free"]), name="exclusive"),
    Key(scope),
    Key(required, readable_from=Phase.LISTED, tensorflow_only=True),
]
