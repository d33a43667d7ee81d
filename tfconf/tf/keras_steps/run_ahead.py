"""Runs the batches of `fit` or `evaluate` ahead of Keras, which still counts them one by one.

Keras asks for one batch. A loop runs that one and the next few, and Keras's requests for those are then answered at
once. So epochs, warnings and the end of the data are all as they are without tfconf.

A loop takes batches of known shapes. In each epoch one batch, the sample, runs alone first to show them. A batch of
other shapes, an odd one, also runs alone. The loop's shapes widen for a sample, and for each odd batch after the first.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from . import loops
from .loops import Loop, MethodCall, tensorflow

_FIRST_TO_CALL_ITS_STEP_DIRECTLY = 3, 16  # An older Keras calls it from a graph that reads the batch.
_LOGS_ARE_NOT_NUMBERS = "its step returns more than numbers"


class RunAhead:
    """Stands in for a model's `train_function` or `test_function`, during one call of `fit` or `evaluate`."""

    def __init__(
        self,
        call: MethodCall,
        keras_function: Any,
        epochs: int,
        epoch_length: int | None,
        find_obstacle: Callable[[], str | None],
    ) -> None:
        """Keras asks for at most `epoch_length` batches in each epoch. That is None if only the data can tell."""
        self._call, self._keras_function, self._find_obstacle = call, keras_function, find_obstacle
        self._epochs_left, self._epoch_length = epochs, epoch_length
        self._batch = -1  # Keras has begun this batch of the epoch.
        self._batches_ahead = 0  # So many later batches have run already.
        self._logs: Any = None
        self._loop: Loop | None = None
        self._is_expected = False  # Keras has begun a batch, so the next call is its own and not a callback's.
        self._obstacle: str | None = None
        self._has_sample = self._has_had_odd_batch = False

    def begin_batch(self, keras_hook: Callable[..., None], batch: int, logs: Any = None) -> None:
        if batch == 0:
            self._begin_epoch()
        if not self._batches_ahead:
            keras_hook(batch, logs)
        self._batch, self._is_expected = batch, not self._obstacle

    def end_batch(self, keras_hook: Callable[..., None], batch: int, logs: Any = None) -> None:
        """Update the progress bar once for each call of the loop."""
        if not self._batches_ahead:
            keras_hook(batch, logs)

    def _begin_epoch(self) -> None:
        if self._epoch_length is None and self._batch > 0:
            # Keras too takes the first epoch as the measure of the others. It began one more batch to find the end.
            self._epoch_length = self._batch
        self._epochs_left -= 1
        self._batches_ahead = 0
        self._has_sample = self._has_had_odd_batch = False
        self._obstacle = self._find_obstacle()  # A callback may have changed since the last epoch.
        if self._obstacle:
            self._call.note_obstacle(self._obstacle)

    def __call__(self, iterator: Any) -> Any:
        if not self._is_expected:
            return self._keras_function(iterator)
        self._is_expected = False
        if self._batches_ahead:
            self._batches_ahead -= 1
            return self._logs
        if self._loop is None:
            self._loop = loops.loop_for(self._keras_function, (iterator.element_spec, self._call.reads_arrays))
            batches = 0  # The first batch runs alone. It may build the model, whose size decides what a loop costs.
        else:
            batches = self._run_batches(self._loop, iterator)
        if not batches:  # If the data have ended, Keras's function says so in its own way.
            self._logs, batches = self._keras_function(iterator), 1
        self._loop.batches_seen += batches
        self._batches_ahead = batches - 1
        return self._logs

    @functools.cached_property
    def _batches_to_pay(self) -> int:
        return loops.batches_to_pay(self._call.model)

    def _run_batches(self, loop: Loop, iterator: Any) -> int:
        """Run the next batches if that is safe and pays. Return how many have run."""
        left_in_epoch = self._epoch_length - self._batch if self._epoch_length else math.inf
        known_to_come = left_in_epoch + self._epochs_left * self._epoch_length if self._epoch_length else 0
        most = int(min(self._call.most, left_in_epoch))
        if most < 2 or loop.batches_seen + known_to_come < self._batches_to_pay:
            return 0
        if not loop.shapes and not loop.obstacle and loops.keras_release() < _FIRST_TO_CALL_ITS_STEP_DIRECTLY:
            # Even the sample would run on other kernels than the usual batches, so look for seeded ops before it.
            loop.traced(lambda data: self._keras_function(iter([next(data)])), iterator)
        if not self._has_sample and not loop.obstacle:
            self._has_sample = True
            return self._run_alone(loop, iterator.get_next_as_optional(), should_widen=True)
        arguments = iterator, tensorflow().constant(most), self._logs
        if not loop.function and not loop.obstacle:
            repeat = _repeating(self._keras_function, loop.shapes, may_read_early=self._call.reads_arrays)
            loop.function = loop.traced(repeat, *arguments)
        if loop.obstacle:
            self._call.note_obstacle(loop.obstacle)
            return 0
        self._call.note_loop()
        count, self._logs, next_batch = loop.function(*arguments)
        loops.announce(batches := int(count))
        if batches < most:
            # An epoch often ends with a short batch. A second odd batch shows that the shapes really vary.
            batches += self._run_alone(loop, next_batch, should_widen=self._has_had_odd_batch)
            self._has_had_odd_batch = True
        return batches

    def _run_alone(self, loop: Loop, optional_batch: Any, *, should_widen: bool) -> int:
        """Run a batch as train_on_batch does, and perhaps let the loop take its shapes. Return 0 if there is none."""
        if not optional_batch.has_value():
            return 0
        tf, batch = tensorflow(), optional_batch.get_value()
        self._logs = self._keras_function(iter([batch]))
        if not all(map(_is_dense, tf.nest.flatten(batch))):
            loop.obstacle = loops.NOT_DENSE
        elif not all(isinstance(log, tf.Tensor) and log.shape.rank == 0 for log in tf.nest.flatten(self._logs)):
            loop.obstacle = _LOGS_ARE_NOT_NUMBERS
        elif should_widen:
            own = [tensor.shape for tensor in _tensors(batch)]
            wider = [new.most_specific_compatible_shape(old) for new, old in zip(own, loop.shapes or own, strict=True)]
            if wider != loop.shapes:
                loop.shapes, loop.function = wider, None
        return 1


def _is_dense(value: Any) -> bool:
    tf = tensorflow()
    if isinstance(value, tf.distribute.DistributedValues):
        return all(map(_is_dense, value.values))
    return isinstance(value, tf.Tensor)


def _tensors(batch: Any) -> Any:
    return tensorflow().nest.flatten(batch, expand_composites=True)


def _repeating(keras_function: Any, shapes: list[Any], *, may_read_early: bool) -> Callable[..., Any]:
    """Return a function to trace, which runs batches until it has `most`, the data end, or a batch has other shapes.

    It returns their number, the latest logs, and the batch at which it has stopped. With these shapes, Keras's function
    finds a graph that it has traced already, so the model's Python code does not run again.
    """
    tf = tensorflow()

    def has_the_shapes(batch: Any) -> Any:
        checks = [tf.constant(True)]
        for tensor, shape in zip(_tensors(batch), shapes, strict=True):
            checks += [tf.shape(tensor)[axis] == size for axis, size in enumerate(shape) if size is not None]
        return tf.reduce_all(checks)

    def repeat(iterator: Any, most: Any, first_logs: Any) -> Any:
        def should_go_on(count: Any, logs: Any, batch: Any) -> Any:
            is_wanted = tf.logical_and(count < most, batch.has_value())
            return tf.cond(is_wanted, lambda: has_the_shapes(batch.get_value()), lambda: tf.constant(False))

        def run_batch(count: Any, logs: Any, batch: Any) -> Any:
            values = batch.get_value()
            tensors = list(map(tf.ensure_shape, _tensors(values), shapes))
            logs = keras_function(iter([tf.nest.pack_sequence_as(values, tensors, expand_composites=True)]))
            # Reading during the step is faster, but an error in the data would then cut the step short.
            with tf.control_dependencies([] if may_read_early else tf.nest.flatten(logs)):
                next_batch = tf.cond(count + 1 < most, iterator.get_next_as_optional, lambda: batch)
            return count + 1, tf.nest.map_structure(lambda log: tf.ensure_shape(log, []), logs), next_batch

        start = tf.constant(0), first_logs, iterator.get_next_as_optional()
        return tf.while_loop(should_go_on, run_batch, start, parallel_iterations=1)

    return repeat
