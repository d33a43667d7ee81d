"""Has `predict` hand over several batches at once, and runs those of one shape in a loop.

Keras plans one call of `predict_function` for each batch. Before each call it reads `steps_per_execution`, and gathers
that many batches. So the first batch comes alone, and the stride grows only once a loop is known to be safe and to pay.
"""

import collections
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

from ..._boot import foreign
from . import loops
from .loops import Loop, MethodCall, tensorflow

# A stride is held in memory twice. Batches that fill this many numbers are also too slow to gain.
_MOST_NUMBERS_IN_A_STRIDE = 2**20

_LARGE_BATCHES = "its batches are too large to gain"
_UNEVEN_OUTPUTS = "its outputs are not dense tensors with rows of one shape"


class StridingModel:
    """Stands in for a model during one call of `predict`. Other threads may use the model, so it is left as it is."""

    def __init__(self, call: MethodCall) -> None:
        self.steps_per_execution = 1
        self.batches_in_all: int | None = None
        self._call = call
        self._batches_done = 0
        self._stride = 1
        self._outputs: collections.deque[Any] = collections.deque()  # Keras takes one of these with each call.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call.model, name)

    def end_batch(self, keras_hook: Callable[..., None], batch: int, logs: Any = None) -> None:
        """Give the progress bar the number of batches, where Keras has counted calls."""
        keras_hook(self._batches_done - 1, logs)

    def predict_function(self, batches: list[Any]) -> Any:
        """Run these batches, return the oldest outputs that are waiting, and say how many batches should come next."""
        for _, alike in itertools.groupby(batches, _shapes):
            self._run(list(alike))
        outputs = self._outputs.popleft()
        left = self.batches_in_all - self._batches_done if self.batches_in_all else self._stride
        self.steps_per_execution = 0 if self._outputs else min(self._stride, left)
        self.stop_predicting = not self._outputs and not left  # Keras has planned more calls than were needed.
        if self.stop_predicting:
            _close_batch_generator(sys._getframe(1).f_locals)
        return outputs

    def _run(self, batches: list[Any]) -> None:
        """Run batches of one shape, and choose the stride for more of them."""
        tf, keras_function = tensorflow(), self._call.model.predict_function
        loop = loops.loop_for(keras_function, _kind(batches[0]))
        if loop.function and len(batches) > 1:
            self._outputs.append(loop.function(tf.nest.map_structure(lambda *parts: tf.stack(parts), *batches)))
            loops.announce(len(batches))
            self._call.note_loop()
        else:
            self._outputs.extend(keras_function([batch]) for batch in batches)
        loop.batches_seen += len(batches)
        self._batches_done += len(batches)
        self._stride = self._stride_for(loop, keras_function, batches[0])

    @functools.cached_property
    def _batches_to_pay(self) -> int:
        return loops.batches_to_pay(self._call.model)

    def _stride_for(self, loop: Loop, keras_function: Any, batch: Any) -> int:
        """Return how many batches like this one to gather, and trace their loop once it pays."""
        tf = tensorflow()
        # The batches to come are taken to be like this one only while all so far have been.
        known_to_come = (self.batches_in_all or 0) if loop.batches_seen >= self._batches_done else 0
        if loop.batches_seen + known_to_come < self._batches_to_pay:
            return 1
        if not all(isinstance(value, tf.Tensor) for value in tf.nest.flatten(batch)):
            loop.obstacle = loops.NOT_DENSE
        elif (fitting := _MOST_NUMBERS_IN_A_STRIDE // _numbers_in(batch)) < 2:
            self._call.note_obstacle(_LARGE_BATCHES, is_costly=False)
            return 1
        elif not loop.function and not loop.obstacle:
            _trace(loop, keras_function, tf.nest.map_structure(tf.TensorSpec.from_tensor, batch))
        if loop.obstacle:
            self._call.note_obstacle(loop.obstacle)
            return 1
        return min(self._call.most, fitting)


def _close_batch_generator(locals_of_predict: dict[str, Any]) -> None:
    """Close the generator that Keras's `predict` loops over, or it keeps the inputs until a garbage collection."""
    with foreign.BATCH_GENERATOR.barrier():
        foreign.BATCH_GENERATOR.of(locals_of_predict.get("epoch_iterator")).close()


def _shapes(batch: Any) -> list[Any]:
    return [getattr(value, "shape", None) for value in tensorflow().nest.flatten(batch)]


def _kind(batch: Any) -> Any:
    def kind_of(value: Any) -> str:
        return f"{value.dtype.name}{value.shape}" if isinstance(value, tensorflow().Tensor) else type(value).__name__

    return tensorflow().nest.map_structure(kind_of, batch)


def _numbers_in(batch: Any) -> int:
    return max(1, sum(shape.num_elements() for shape in _shapes(batch)))


def _trace(loop: Loop, keras_function: Any, specs: Any) -> None:
    """Give the loop a function that runs stacked batches one after another and joins their outputs, or an obstacle."""
    tf = tensorflow()
    example = keras_function.get_concrete_function([specs]).structured_outputs
    outputs = tf.nest.flatten(example)
    if not all(isinstance(one, tf.Tensor) and one.shape.rank and one.shape[1:].is_fully_defined() for one in outputs):
        loop.obstacle = _UNEVEN_OUTPUTS
        return

    def repeat(stacked: Any) -> Any:
        def run_batch(place: Any, arrays: list[Any]) -> Any:
            batch = tf.nest.map_structure(lambda tensor: tf.gather(tensor, place), stacked)
            results = tf.nest.flatten(keras_function([batch]))
            return place + 1, [array.write(place, result) for array, result in zip(arrays, results, strict=True)]

        count = tf.shape(tf.nest.flatten(stacked)[0])[0]
        arrays = [tf.TensorArray(output.dtype, count, infer_shape=False) for output in outputs]
        _, arrays = tf.while_loop(lambda place, _: place < count, run_batch, (0, arrays), parallel_iterations=1)
        return tf.nest.pack_sequence_as(example, [array.concat() for array in arrays])

    any_count = tf.nest.map_structure(lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype), specs)
    loop.function = loop.traced(repeat, any_count)
