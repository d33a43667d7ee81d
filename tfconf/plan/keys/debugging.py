"""The keys `runtime.eager` and `runtime.check_numerics`, which runtime.py lists."""

from ..._text import shown
from ..._timeline import Phase
from ...tf import keras_jit, numerics, patching
from ...tf.patching import Change
from ...tf.state import TensorFlowState
from ..context import Context
from ..decision import Decision, Reading, Step
from . import Key, call, echo


def eager(value: bool, context: Context) -> Decision:
    return Decision(value, "", [Step(f"call tf.config.run_functions_eagerly({shown(value)})", call(set_eager, value))])


def set_eager(state: TensorFlowState, on: bool) -> Change:
    return patching.set_value(state.tf.config.functions_run_eagerly, state.tf.config.run_functions_eagerly, on)


def read_eager(state: TensorFlowState) -> Reading:
    return echo(state.tf.config.functions_run_eagerly())


def check_numerics(value: bool, context: Context) -> Decision:
    if not value:
        return Decision(False, "", [Step("call tf.debugging.disable_check_numerics()", call(stop_checking))])
    steps = [
        Step("check each op's outputs for NaN and infinity, in every thread", call(start_checking)),
        Step("keep Keras from choosing XLA, which would hide its ops", call(keep_keras_from_xla), Phase.KERAS_IMPORTED),
    ]
    return Decision(True, "of a function with jit_compile=True, only the results are checked", steps)


def start_checking(state: TensorFlowState) -> Change:
    return numerics.turn_on()


def stop_checking(state: TensorFlowState) -> Change:
    return patching.set_value(numerics.is_on_by_script, numerics.set_by_script, False)


def keep_keras_from_xla(state: TensorFlowState) -> Change:
    return keras_jit.turn_off_while(numerics.is_on)


def read_check_numerics(state: TensorFlowState) -> Reading:
    return echo(numerics.is_on())


KEYS = [
    Key(eager, read_eager, tensorflow_only=True, warns_after_start=True),
    Key(check_numerics, read_check_numerics, tensorflow_only=True, warns_after_start=True),
]
