from __future__ import annotations

from .. import lists
from ..context import Context, rule
from ..model import Deadline, Decision, Step, add, call, variable


@rule("runtime.cpu_devices")
def cpu_devices(value: int, context: Context) -> Decision:
    step = Step("cpu_devices", (value,), Deadline.RUNTIME, f"make {value} logical CPUs")
    return Decision(value, "", [step], ("cpu_devices",))


@rule("runtime.seed")
def seed(value: int, context: Context) -> Decision:
    steps = [Step("seed", (value,), Deadline.NEVER, f"seed Python, NumPy, TensorFlow and Keras with {value}")]
    if not context.inherited.get("PYTHONHASHSEED", "").isdecimal():  # any fixed one serves
        steps.insert(0, variable("PYTHONHASHSEED", value, Deadline.NEVER))
    return Decision(value, "", steps, ("seed",))


@rule("runtime.deterministic")
def deterministic(value: bool, context: Context) -> Decision:
    steps = [
        variable("TF_DETERMINISTIC_OPS", int(value), Deadline.NEVER),
        Step("determinism", (value,), Deadline.NEVER, f"turn op determinism {'on' if value else 'off'}"),
    ]
    unseeded = value and "runtime.seed" not in context.settings
    return Decision(value, "seeding is left to the script" if unseeded else "", steps, ("determinism",))


@rule("runtime.precision")
def precision(value: str, context: Context) -> Decision:
    step = Step("precision", (value,), Deadline.NEVER, f"make {value} Keras's policy, in every thread")
    return Decision(value, "", [step], ("precision",))


@rule("runtime.tf32")
def tf32(value: bool, context: Context) -> Decision:
    step = call("config.experimental.enable_tensor_float_32_execution", value)
    return Decision(value, "", [step], ("getter", "config.experimental.tensor_float_32_execution_enabled"))


@rule("runtime.onednn")
def onednn(value: bool, context: Context) -> Decision:
    return Decision(value, "", [variable("TF_ENABLE_ONEDNN_OPTS", int(value), Deadline.IMPORT)], ("onednn",))


@rule("runtime.xla")
def xla(value: bool, context: Context) -> Decision:
    # A thread that has run a tf.function keeps its setting, hence the deadline.
    steps = [call("config.optimizer.set_jit", value, Deadline.RUNTIME)]
    if value:  # without this flag, nothing is compiled for the CPU
        steps.append(add("TF_XLA_FLAGS", "--tf_xla_cpu_global_jit", Deadline.LISTING))
    if value and context.host.command:  # for other programs; in Python it would overrule the script's own set_jit
        steps.append(add("TF_XLA_FLAGS", "--tf_xla_auto_jit=2", Deadline.LISTING))
    return Decision(value, "", steps, ("xla",))


@rule("runtime.xla_cache")
def xla_cache(value: str, context: Context) -> Decision:
    step = add("TF_XLA_FLAGS", lists.flag("tf_xla_persistent_cache_directory", value), Deadline.LISTING)
    return Decision(value, "", [step], trials=[("writable", value)])


@rule("runtime.soft_placement")
def soft_placement(value: bool, context: Context) -> Decision:
    step = call("config.set_soft_device_placement", value)
    return Decision(value, "", [step], ("getter", "config.get_soft_device_placement"))


@rule("runtime.fast_import")
def fast_import(value: bool, context: Context) -> Decision:
    step = Step("fast_import", (), Deadline.IMPORT, "pause the garbage collector during the import", optional=True)
    return Decision(value, "", [step] if value else [])


@rule("runtime.interrupt")
def interrupt(value: str, context: Context) -> Decision:
    text = "end the process on Ctrl-C" if value == "exit" else "leave Ctrl-C to Python"
    return Decision(value, "", [Step("interrupt", (value,), Deadline.NEVER, text)], ("interrupt",))
