from __future__ import annotations

from ..._text import shown
from ..._timeline import Phase
from .. import lists
from ..context import Context
from ..decision import Decision, IfLate, NotDescribed, Scheduled, add_to_variable, set_variable
from ..probes import ReadCpuDevices, ReadDeterminism, ReadInterrupt, ReadOneDnn, ReadPrecision, ReadSeed, ReadSwitch
from ..steps import ImportFast, SetDeterminism, SetInterrupt, SetPrecision, SetSeed, SetSwitch, SplitCpu
from ..trials import FolderIsWritable


def cpu_devices(value: int, context: Context) -> Decision:
    step = Scheduled(SplitCpu(value), f"make {value} logical CPUs", Phase.LISTED, Phase.RUNNING)
    return Decision(value, "", [step], ReadCpuDevices())


def seed(value: int, context: Context) -> Decision:
    steps = [Scheduled(SetSeed(value), f"seed Python, NumPy, TensorFlow and Keras with {value}", Phase.KERAS_IMPORTED)]
    if not context.inherited.get("PYTHONHASHSEED", "").isdecimal():  # any fixed one serves
        steps.insert(0, set_variable("PYTHONHASHSEED", value, IfLate.IGNORE))
    return Decision(value, "", steps, ReadSeed())


def deterministic(value: bool, context: Context) -> Decision:
    steps = [
        set_variable("TF_DETERMINISTIC_OPS", int(value), IfLate.IGNORE),
        Scheduled(SetDeterminism(value), f"turn op determinism {'on' if value else 'off'}"),
    ]
    unseeded = value and "runtime.seed" not in context.settings
    return Decision(value, "seeding is left to the script" if unseeded else "", steps, ReadDeterminism())


def precision(value: str, context: Context) -> Decision:
    policy, reason = _best_policy(context) if value == "auto" else (value, "")
    step = Scheduled(SetPrecision(policy), f"make {policy} Keras's policy, in every thread", Phase.KERAS_IMPORTED)
    return Decision(policy, reason, [step], ReadPrecision())


def _best_policy(context: Context) -> tuple[str, str]:
    """Never float16, which needs loss scaling."""
    cards, build = context.gpus.to_lease or context.cards, context.machine.tensorflow
    if cards == [] or (build and build.cuda is False):
        return "float32", "it runs on the CPU"
    if cards is None or any(card.capability is None for card in cards):
        if context.machine.files is None:
            raise NotDescribed("each card's capability")
        return "float32", "a card's compute capability is not known"
    if old := [card for card in cards if (card.capability or (0, 0)) < (8, 0)]:
        return "float32", f"card {old[0].number} has a compute capability below 8.0"
    return "mixed_bfloat16", "every card has a compute capability of 8.0 or more"


def tf32(value: bool, context: Context) -> Decision:
    text = f"call tf.config.experimental.enable_tensor_float_32_execution({shown(value)})"
    return Decision(value, "", [Scheduled(SetSwitch("tf32", value), text)], ReadSwitch("tf32"))


def onednn(value: bool, context: Context) -> Decision:
    return Decision(value, "", [set_variable("TF_ENABLE_ONEDNN_OPTS", int(value))], ReadOneDnn())


def xla(value: bool, context: Context) -> Decision:
    # A thread that has run a tf.function keeps its setting, hence the deadline.
    text = f"call tf.config.optimizer.set_jit({shown(value)})"
    steps = [Scheduled(SetSwitch("xla", value), text, deadline=Phase.RUNNING)]
    if value:  # without this flag, nothing is compiled for the CPU
        steps.append(add_to_variable("TF_XLA_FLAGS", "--tf_xla_cpu_global_jit"))
    if value and context.command:  # for other programs; in Python it would overrule the script's own set_jit
        steps.append(add_to_variable("TF_XLA_FLAGS", "--tf_xla_auto_jit=2"))
    return Decision(value, "", steps, ReadSwitch("xla"))


def xla_cache(value: str, context: Context) -> Decision:
    step = add_to_variable("TF_XLA_FLAGS", lists.flag("tf_xla_persistent_cache_directory", value))
    return Decision(value, "", [step], trials=[FolderIsWritable(value)])


def soft_placement(value: bool, context: Context) -> Decision:
    step = Scheduled(SetSwitch("soft_placement", value), f"call tf.config.set_soft_device_placement({shown(value)})")
    return Decision(value, "", [step], ReadSwitch("soft_placement"))


def fast_import(value: bool, context: Context) -> Decision:
    text = "pause the garbage collector during the import"
    step = Scheduled(ImportFast(), text, Phase.IMPORTING, Phase.IMPORTED, IfLate.WARN)
    return Decision(value, "", [step] if value else [])


def interrupt(value: str, context: Context) -> Decision:
    text = "end the process on Ctrl-C" if value == "exit" else "leave Ctrl-C to Python"
    return Decision(value, "", [Scheduled(SetInterrupt(value), text)], ReadInterrupt())


RULES = (
    cpu_devices,
    seed,
    deterministic,
    precision,
    tf32,
    onednn,
    xla,
    xla_cache,
    soft_placement,
    fast_import,
    interrupt,
)
