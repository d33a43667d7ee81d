"""The key `runtime.steps_per_execution`, which runtime.py lists."""

from ..._boot.barrier import SettingFailed
from ..._timeline import Phase
from ...host import installed
from ...tf import keras_internals
from ...tf.keras_steps import loops, methods
from ...tf.patching import Change
from ...tf.state import TensorFlowState
from ..context import Context
from ..decision import Decision, Reading, Step, skipped
from . import JobState, Key, call, echo, seen
from .keras_version import will_be_keras_2

STEPS_PER_EXECUTION = "runtime.steps_per_execution"
_OLDEST_KERAS = 3, 11  # An older one prints an average that depends on how often its progress bar is updated.


def steps_per_execution(value: int, context: Context) -> Decision:
    if will_be_keras_2(context):
        return skipped("it needs Keras 3, and tf.keras is Keras 2; give steps_per_execution to compile()", warn=True)
    step = Step(f"let Keras run up to {value} batches in one call", call(allow_batches, value), Phase.KERAS_IMPORTED)
    return Decision(value, "", [step] if value > 1 else [], reader=_read_most_batches)


def allow_batches(state: JobState, batches: int) -> Change | None:
    if loops.keras_release() < _OLDEST_KERAS:
        raise SettingFailed(f"it needs Keras {installed.dotted(_OLDEST_KERAS)} or later; upgrade Keras, or unset it")
    if keras_internals.backend() != "tensorflow":
        raise SettingFailed("it needs Keras to run on TensorFlow; give steps_per_execution to compile()")
    return methods.allow(batches, lambda message: state.job.warn(STEPS_PER_EXECUTION, message))


def _read_most_batches(state: TensorFlowState) -> Reading:
    return (seen if methods.notes.calls_with_a_loop else echo)(methods.most_batches)


def _calls_left_alone(state: TensorFlowState) -> str:
    of_keras_2 = ["the models of tf_keras are left as they are"] if "tf_keras" in keras_internals.imported() else []
    return "; ".join(of_keras_2 + methods.notes.calls_left_alone())


KEY = Key(steps_per_execution, readable_from=Phase.KERAS_IMPORTED, caveat=_calls_left_alone)
