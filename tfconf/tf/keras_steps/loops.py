"""What the loops over batches have in common: when one pays, where it is kept, and whether it changes the result."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._boot import foreign
from ...host import installed
from .call_notes import CallNotes

# Each loop is a tf.function of this name. `tfconf tune` counts its batches and not its calls.
LOOP_NAME = "repeat_keras_step"
# Each of these is told how many batches a loop has just run.
batch_listeners: list[Callable[[int], None]] = []

# TensorFlow optimizes the model's graph again for a loop. That takes about as long as this many batches would save.
_BATCHES_TO_PAY, _MORE_FOR_EACH_WEIGHT = 250, 25

NOT_DENSE = "its batches are not dense tensors"
_HAS_FAILED = "tfconf has failed"  # The barrier gives the warning for this.
_SEEDED_OP = "it draws seeded numbers from tf.random, and not from keras.random"


class MethodCall(NamedTuple):
    """One call of `fit`, `evaluate` or `predict`, which may run `most` batches at once."""

    model: Any
    most: int
    name: str  # This is the method and its place, as in "fit at train.py:9".
    notes: CallNotes
    reads_arrays: bool  # Unlike a dataset or a generator, arrays raise no error when a batch is read.

    def note_loop(self) -> None:
        self.notes.calls_with_a_loop.add(self.name)

    def note_obstacle(self, obstacle: str, *, is_costly: bool = True) -> None:
        """Note why the call stays at one batch. A costly obstacle also gets a warning."""
        self.notes.note_obstacle(self.name, obstacle, is_costly=is_costly and obstacle != _HAS_FAILED)


@dataclass
class Loop:
    """The loop for one of Keras's functions and one kind of batch."""

    batches_seen: int = 0
    function: Any = None  # This is the tf.function, once it has been traced.
    obstacle: str | None = None
    shapes: list[Any] = field(default_factory=list)  # The loop takes batches whose tensors have these shapes.

    def traced(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return this as a tf.function, or note the obstacle and return None. Nothing runs, so no batch is lost."""
        self.obstacle = _HAS_FAILED  # This stands if the barrier catches an error.
        with foreign.KERAS_FIT.barrier():
            function.__name__ = LOOP_NAME
            compiled = tensorflow().function(function, autograph=False)
            self.obstacle = _SEEDED_OP if _has_seeded_op(compiled.get_concrete_function(*arguments).graph) else None
        return None if self.obstacle else compiled


def tensorflow() -> Any:
    return sys.modules["tensorflow"]


def keras_release() -> tuple[int, ...]:
    """Return the major and minor version of the package `keras`, or () if it has not been imported."""
    return installed.version_in(getattr(sys.modules.get("keras"), "__version__", ""))[:2]


def loop_for(keras_function: Any, kind_of_batch: object) -> Loop:
    """Return the loop. It is kept on Keras's function, so that it ends with the model or at the next `compile`."""
    loops: dict[str, Loop] = vars(keras_function).setdefault("_tfconf_loops", {})
    return loops.setdefault(repr(kind_of_batch), Loop())


def batches_to_pay(model: Any) -> int:
    """Return how many batches a loop needs to win its own cost back. No clock decides, so that runs stay repeatable."""
    return _BATCHES_TO_PAY + _MORE_FOR_EACH_WEIGHT * len(model.weights)


def announce(batches: int) -> None:
    for listener in batch_listeners:
        listener(batches)


def _has_seeded_op(graph: Any) -> bool:
    """Return whether an op keeps a seeded stream in its kernel. A loop has its own kernels, which would begin anew."""
    nodes = (node for function in graph.as_graph_def().library.function for node in function.node_def)
    return any("seed2" in node.attr and (node.attr["seed"].i or node.attr["seed2"].i) for node in nodes)
