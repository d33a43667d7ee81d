"""The section `runtime`: how ops run."""

import ctypes
import signal
import threading

from ..._boot import foreign
from ..._text import shown
from ..._timeline import Phase
from ...profile import variables
from ...tf import environment, keras_internals, patching
from ...tf.context_edits import change_context
from ...tf.fast_import import importing_fast
from ...tf.patching import Change
from ...tf.state import TensorFlowState
from ...tf.tensorflow_internals import Config
from ...tf.watcher import StartKind
from ..context import Context
from ..decision import (
    Decision,
    IfLate,
    Lifetime,
    NotDescribed,
    Reading,
    Step,
    set_variable,
)
from . import (
    JobState,
    Key,
    call,
    config_switch,
    debugging,
    echo,
    keras_version,
    memory,
    seed,
    seen,
    steps_per_execution,
    xla,
)

_DETERMINISM = "TF_DETERMINISTIC_OPS"
_FLOAT16_ON_CPU = (
    "this job has no GPU, and mixed_float16 can be several times slower than float32 on a CPU; "
    "use auto, which is float32 there"
)


def cpu_devices(value: int, context: Context) -> Decision:
    step = Step(f"make {value} logical CPUs", call(split_cpu, value), Phase.LISTED, Phase.RUNNING)
    return Decision(value, "", [step])


def split_cpu(state: TensorFlowState, devices: int) -> Change:
    memory.keep_scripts_growth(state)
    config = state.tf.config
    cpu, parts = config.list_physical_devices("CPU")[0], [config.LogicalDeviceConfiguration() for _ in range(devices)]
    return change_context(lambda: config.set_logical_device_configuration(cpu, parts))


def read_cpu_devices(state: TensorFlowState) -> Reading:
    if state.latest_start.kind is not StartKind.EAGER:
        return echo(state.latest_start.config.device_count.get("CPU", 1))
    devices = state.tf.config.list_logical_devices("CPU")
    local = [device for device in devices if device.name.startswith(("/device:", "/job:localhost/"))]
    return seen(len(local or devices))


def _add_cpu_devices_to_config(state: TensorFlowState, eager: Config, config: Config) -> None:
    if "CPU" not in config.device_count:
        config.device_count["CPU"] = eager.device_count["CPU"]


def deterministic(value: bool, context: Context) -> Decision:
    steps = [
        set_variable(_DETERMINISM, int(value), IfLate.IGNORE),
        Step(f"turn op determinism {'on' if value else 'off'}", call(set_deterministic, value)),
    ]
    is_unseeded = value and "runtime.seed" not in context.settings
    return Decision(value, "seeding is left to the script" if is_unseeded else "", steps)


def set_deterministic(state: TensorFlowState, on: bool) -> Change:
    # Until it is set by a call, the getter reads the variable. So it must find the one that was there before ours.
    with environment.preserving(_DETERMINISM):
        environment.put(_DETERMINISM, state.environment.without_our_changes().get(_DETERMINISM))
        return patching.set_value(foreign.IS_DETERMINISTIC.find(), foreign.SET_DETERMINISTIC.find(), on)


def read_deterministic(state: TensorFlowState) -> Reading:
    """Return the switch. Asking TensorFlow would make it deaf to a variable that the script has yet to set."""
    if state.is_exiting or "runtime.deterministic" in state.calls.places:
        return echo(foreign.IS_DETERMINISTIC.find()())
    return echo(bool(variables.TABLE[_DETERMINISM].parse(state.environment.current.get(_DETERMINISM, ""))))


def precision(value: str, context: Context) -> Decision:
    policy, reason = _best_policy(context) if value == "auto" else (value, "")
    step = Step(f"make {policy} Keras's policy, in every thread", call(set_precision, policy), Phase.KERAS_IMPORTED)
    # Only TensorFlow's own list shows that there is no GPU of any vendor.
    has_no_gpu = context.listed is not None and context.cards == []
    is_slow = policy == "mixed_float16" and has_no_gpu and keras_internals.backend() == "tensorflow"
    return Decision(policy, reason, [step], warnings=[_FLOAT16_ON_CPU] if is_slow else [])


def _best_policy(context: Context) -> tuple[str, str]:
    """Return the fastest policy that is safe on these cards, with the reason. Float16 would need loss scaling."""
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


def set_precision(state: TensorFlowState, policy: str) -> Change:
    return keras_internals.set_policy(policy)


def read_precision(state: TensorFlowState) -> Reading | None:
    """Return the policy, or one for each Keras where they differ."""
    policies = keras_internals.policy_names()
    distinct = set(policies.values())
    return echo(policies if len(distinct) > 1 else distinct.pop()) if policies else None


def tf32(value: bool, context: Context) -> Decision:
    text = f"call tf.config.experimental.enable_tensor_float_32_execution({shown(value)})"
    return Decision(value, "", [Step(text, call(set_tf32, value))])


def set_tf32(state: TensorFlowState, on: bool) -> Change:
    api = state.tf.config.experimental
    return patching.set_value(api.tensor_float_32_execution_enabled, api.enable_tensor_float_32_execution, on)


def read_tf32(state: TensorFlowState) -> Reading:
    return echo(state.tf.config.experimental.tensor_float_32_execution_enabled())


def onednn(value: bool, context: Context) -> Decision:
    return Decision(value, "", [set_variable("TF_ENABLE_ONEDNN_OPTS", int(value))])


def read_onednn(state: TensorFlowState) -> Reading:
    """Return what the C++ side decided as it was loaded, whatever the variable says now."""
    return seen(bool(foreign.USES_ONEDNN.find()()))


def fast_import(value: bool, context: Context) -> Decision:
    text = "skip repeated and unused work in the import, and load optional libraries at first use"
    step = Step(text, call(start_fast_import), Phase.IMPORTING, Phase.IMPORTED, IfLate.WARN, Lifetime.UNTIL_DEADLINE)
    return Decision(value, "", [step] if value else [])


def start_fast_import(state: TensorFlowState) -> Change:
    return patching.enter(importing_fast())


def interrupt(value: str, context: Context) -> Decision:
    text = "end the process on Ctrl-C" if value == "exit" else "leave Ctrl-C to Python"
    return Decision(value, "", [Step(text, call(set_interrupt, value))])


def set_interrupt(state: JobState, how: str) -> Change | None:
    handler = signal.getsignal(signal.SIGINT)
    if state.job.script_wins and handler not in (signal.default_int_handler, signal.SIG_DFL):
        return None  # The script's own handler stays, and so does a parent's wish that the signal be ignored.
    if how != "exit" and handler != signal.SIG_DFL:
        return None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_DFL if how == "exit" else signal.default_int_handler)
        return Change(lambda: signal.signal(signal.SIGINT, handler or signal.SIG_DFL))
    # The module `signal` serves only the main thread, so the handler is replaced in C.
    return patching.set_value(_c_handler, _set_c_handler, None) if how == "exit" else None


def _c_handler() -> int | None:
    """Return the address of the C function that handles SIGINT, or None if the signal ends the process."""
    get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    address: int | None = get_handler(signal.SIGINT)
    return address


def _set_c_handler(address: int | None) -> None:
    ctypes.pythonapi.PyOS_setsig(signal.SIGINT, ctypes.c_void_p(address))


def read_interrupt(state: TensorFlowState) -> Reading:
    return seen("python" if _c_handler() else "exit")


def strict(value: bool, context: Context) -> Decision:
    return Decision(value)


KEYS = [
    Key(cpu_devices, read_cpu_devices, add_to_config=_add_cpu_devices_to_config, tensorflow_only=True),
    seed.KEY,
    Key(deterministic, read_deterministic, tensorflow_only=True),
    keras_version.KEY,
    Key(precision, read_precision),
    Key(tf32, read_tf32, tensorflow_only=True),
    Key(onednn, read_onednn, Phase.IMPORTED, tensorflow_only=True),
    *xla.KEYS,
    config_switch("soft_placement", "config.set_soft_device_placement", "allow_soft_placement", tensorflow_only=True),
    *debugging.KEYS,
    steps_per_execution.KEY,
    Key(fast_import),
    Key(interrupt, read_interrupt),
    Key(strict, reaches_lite=True),
]
