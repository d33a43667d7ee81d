"""The keys `runtime.xla` and `runtime.xla_cache`, which runtime.py lists."""

import re

from ..._text import shown
from ..._timeline import Phase
from ...tf import keras_jit
from ...tf.patching import Change
from ...tf.state import TensorFlowState
from ...tf.tensorflow_internals import Config
from .. import lists
from ..context import Context
from ..decision import Decision, Reading, Status, Step, add_to_variable, skipped
from ..trials import folder_is_writable, trial
from . import Key, call, context_step, echo

_XLA_CACHE_FLAG = "tf_xla_persistent_cache_directory"


def xla(value: bool, context: Context) -> Decision:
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


def turn_off_auto_jit(state: TensorFlowState) -> Change:
    return keras_jit.turn_off_while(lambda: not state.tf.config.optimizer.get_jit())  # The script may turn it on again.


def _forced_xla_level(flags: str) -> str:
    """Return the value of --tf_xla_auto_jit, which beats the config unless it is 0."""
    return (lists.counterpart("TF_XLA_FLAGS", flags, "--tf_xla_auto_jit") or "=0").partition("=")[2]


def read_xla(state: TensorFlowState) -> Reading:
    """Return whether ops are clustered."""
    flags = state.environment.as_read("TF_XLA_FLAGS") or ""
    forced_level = _forced_xla_level(flags)
    if forced_level == "0":
        is_on = state.config_in_effect().graph_options.optimizer_options.global_jit_level > 0
    else:
        is_on = forced_level != "-1"
    return echo("on GPUs only" if is_on and "--tf_xla_cpu_global_jit" not in flags else is_on)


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
    Key(xla, read_xla, add_to_config=_add_xla_to_config, tensorflow_only=True),
    Key(xla_cache, read_xla_cache, Phase.IMPORTED, tensorflow_only=True),
]
