"""Runs several batches of Keras 3's `fit`, `evaluate` and `predict` in one call into TensorFlow.

Keras's own `steps_per_execution` would change the job. It rounds `steps_per_epoch` up, traces the model again with
other shapes, and in `predict` traces it once for each batch of a call. So the model keeps its 1, and our loops repeat
the very graph that Keras has traced for one batch.

`methods` wraps Keras's public methods, and `obstacles` says when a call must stay at one batch. `run_ahead` serves
`fit` and `evaluate`, `strides` serves `predict`, and `loops` has what those two share. `call_notes` serves the report.
"""
