"""The keys `runtime.xla` and `runtime.xla_cache`, which runtime.py lists."""

import re

from ..._text import shown
from ..._timeline import Phase
from ...tf import keras_internals, keras_jit
from ...tf.patching import Change
from ...tf.state import TensorFlowState
from ...tf.tensorflow_internals import Config
from .. import lists
from ..context import Context
from ..decision import Decision, Reading, Status, Step, add_to_variable, skipped
from ..trials import folder_is_writable, trial
from . import JobState, Key, call, context_step, echo
from .keras_version import will_be_keras_2

XLA = "runtime.xla"
BY_KERAS = "keras"  # With this value, Keras compiles each step as a whole, and no ops are clustered.
_XLA_CACHE_FLAG = "tf_xla_persistent_cache_directory"


def xla(value: bool | str, context: Context) -> Decision:
    if value == BY_KERAS:
        return _by_keras(context)
    # A thread that has run a tf.function keeps its setting, so this must come before the first op.
    steps = [context_step("config.optimizer.set_jit", value, Phase.RUNNING)]
    if value:  # Without this flag, nothing is compiled for the CPU.
        steps.append(add_to_variable("TF_XLA_FLAGS", "--tf_xla_cpu_global_jit"))
    else:
        steps.append(Step("keep Keras from choosing XLA by itself", call(turn_off_auto_jit), Phase.KERAS_IMPORTED))
    flags = f"{context.value('env.TF_XLA_FLAGS', '')} {context.inherited.get('TF_XLA_FLAGS', '')}"
    level = _forced_xla_level(flags)
    if level != "0" and (level != "-1") != value:
        reason = f"TF_XLA_FLAGS has --tf_xla_auto_jit={level}, which wins over {shown(value)}"
        return Decision(not value, reason, status=Status.OVERRIDDEN, warnings=[f"{reason}; remove one of them"])
    if value and context.command:  # This flag is for other programs. In Python it would beat the script's own set_jit.
        steps.append(add_to_variable("TF_XLA_FLAGS", "--tf_xla_auto_jit=2"))
    return Decision(value, "", steps)


def _by_keras(context: Context) -> Decision:
    if will_be_keras_2(context):
        return skipped("it needs Keras 3, and tf.keras is Keras 2; give jit_compile=True to compile()", warn=True)
    step = Step("have Keras choose XLA on the CPU too", call(turn_on_auto_jit), Phase.KERAS_IMPORTED)
    return Decision(BY_KERAS, "a model that has a jit_compile of its own keeps it, as a loaded one does", [step])


def turn_on_auto_jit(state: JobState) -> Change:
    return keras_jit.turn_on(lambda message: state.job.warn(XLA, message))


def turn_off_auto_jit(state: TensorFlowState) -> Change:
    return keras_jit.turn_off_while(lambda: not state.tf.config.optimizer.get_jit())  # The script may turn it on again.


def _forced_xla_level(flags: str) -> str:
    """Return the value of --tf_xla_auto_jit, which beats the config unless it is 0."""
    return (lists.counterpart("TF_XLA_FLAGS", flags, "--tf_xla_auto_jit") or "=0").partition("=")[2]


def read_xla(state: TensorFlowState) -> Reading:
    """Return whether ops are clustered, unless XLA is left to Keras."""
    if keras_jit.is_turned_on():
        return echo(BY_KERAS)
    flags = state.environment.as_read("TF_XLA_FLAGS") or ""
    forced_level = _forced_xla_level(flags)
    if forced_level == "0":
        is_on = state.config_in_effect().graph_options.optimizer_options.global_jit_level > 0
    else:
        is_on = forced_level != "-1"
    return echo("on GPUs only" if is_on and "--tf_xla_cpu_global_jit" not in flags else is_on)


def _models_left_alone(state: TensorFlowState) -> str | None:
    is_mixed = keras_jit.is_turned_on() and "tf_keras" in keras_internals.imported()
    return "the models of tf_keras are left as they are" if is_mixed else None


def _add_xla_to_config(state: TensorFlowState, eager: Config, config: Config) -> None:
    options = config.graph_options.optimizer_options
    if not options.global_jit_level:
        options.global_jit_level = eager.graph_options.optimizer_options.global_jit_level


def xla_cache(value: str, context: Context) -> Decision:
    if context.tensorflow_is_before((2, 16)):
        cause = "TensorFlow before 2.16 crashes if it has a cache when it compiles for the CPU"
        return skipped(f"{cause}; upgrade it, or put --{_XLA_CACHE_FLAG} in env.TF_XLA_FLAGS yourself", warn=True)
    step = add_to_variable("TF_XLA_FLAGS", lists.flag(_XLA_CACHE_FLAG, value))
    return Decision(value, "", [step], trials=[trial(folder_is_writable, value)])


def read_xla_cache(state: TensorFlowState) -> Reading:
    flags = state.environment.as_read("TF_XLA_FLAGS") or ""
    folder = (lists.counterpart("TF_XLA_FLAGS", flags, f"--{_XLA_CACHE_FLAG}") or "").partition("=")[2]
    if folder.startswith('"'):
        return echo(re.sub(r"(?s)\\(.)", r"\1", folder[1:-1]))
    return echo(folder.strip("'") or None)


KEYS = [
    Key(xla, read_xla, add_to_config=_add_xla_to_config, caveat=_models_left_alone, tensorflow_only=True),
    Key(xla_cache, read_xla_cache, Phase.IMPORTED, tensorflow_only=True),
]
