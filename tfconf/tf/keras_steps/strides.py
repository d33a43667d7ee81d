"""Has `predict` hand over several batches at once, and runs them in one loop."""

from collections.abc import Callable
from typing import Any

from . import loops
from .loops import MethodCall, tensorflow


class StridingModel:
    """Stands in for a model during one call of `predict`. Other threads may use the model, so it is left as it is."""

    def __init__(self, call: MethodCall) -> None:
        self.steps_per_execution = call.most  # Keras gathers this many batches for `predict_function`.
        self._call = call
        self._batches_done = 0
        self.batches_in_all: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call.model, name)

    def end_batch(self, keras_hook: Callable[..., None], batch: int, logs: Any = None) -> None:
        """Give the progress bar the true count, since Keras counts the last call as a full one."""
        keras_hook(self._batches_done - 1, logs)

    def predict_function(self, batches: list[Any]) -> Any:
        """Return the outputs of these batches, joined."""
        keras_function = self._call.model.predict_function
        outputs = self._run_in_loop(keras_function, batches) if len(batches) > 1 else None
        self._batches_done += len(batches)
        if outputs is not None:
            return outputs
        tf, each = tensorflow(), [keras_function([batch]) for batch in batches]
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *each) if each[1:] else each[0]

    def _run_in_loop(self, keras_function: Any, batches: list[Any]) -> Any:
        """Return the joined outputs, or None if a loop cannot run these batches or would not pay."""
        tf = tensorflow()
        columns = list(zip(*map(tf.nest.flatten, batches), strict=True))
        if not all(isinstance(column[0], tf.Tensor) for column in columns):
            self._call.tell(loops.NOT_DENSE, is_costly=False)
            return None
        if any(tensor.shape != column[0].shape for column in columns for tensor in column):
            return None  # The last batch is often short.
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, batches[0])
        loop = loops.loop_for(keras_function, specs)
        # Keras must have met batches of this kind alone, so that it traces them as it does without tfconf.
        is_first = not self._batches_done or not loop.batches_seen
        known_to_come = self.batches_in_all - self._batches_done if self.batches_in_all else 0
        pays = loop.batches_seen + known_to_come >= loops.batches_to_pay(self._call.model)
        loop.batches_seen += len(batches)
        if is_first or not pays:
            return None
        stacked = tf.nest.pack_sequence_as(batches[0], [tf.stack(column) for column in columns])
        if not loop.function and not loop.obstacle:
            any_count = tf.nest.map_structure(lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype), specs)
            loop.function = loop.traced(_repeating(keras_function, specs), any_count)
        self._call.tell(loop.obstacle)
        if loop.obstacle:
            return None
        outputs = loop.function(stacked)
        loops.announce(len(batches))
        return outputs


def _repeating(keras_function: Any, specs: Any) -> Callable[..., Any]:
    """Return a function to trace, which runs stacked batches one after another and joins their outputs."""
    tf = tensorflow()

    def repeat(stacked: Any) -> Any:
        def run_batch(place: Any, arrays: list[Any]) -> Any:
            batch = tf.nest.map_structure(lambda tensor: tf.gather(tensor, place), stacked)
            outputs = tf.nest.flatten(keras_function([batch]))
            return place + 1, [array.write(place, output) for array, output in zip(arrays, outputs, strict=True)]

        count = tf.shape(tf.nest.flatten(stacked)[0])[0]
        example = keras_function.get_concrete_function([specs]).structured_outputs
        arrays = [tf.TensorArray(output.dtype, count, infer_shape=False) for output in tf.nest.flatten(example)]
        _, arrays = tf.while_loop(lambda place, _: place < count, run_batch, (0, arrays), parallel_iterations=1)
        return tf.nest.pack_sequence_as(example, [array.concat() for array in arrays])

    return repeat
