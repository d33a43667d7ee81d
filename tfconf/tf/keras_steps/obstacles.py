"""Says why a call of `fit`, `evaluate` or `predict` must run one batch at a time. Each function returns None if not."""

import sys
from typing import Any

from ..._boot import foreign
from .loops import tensorflow


def of_model(model: Any, keras_function: Any) -> str | None:
    """`keras_function` is the one that runs a batch, or None if Keras has yet to make it."""
    tf = tensorflow()
    strategy = model.distribute_strategy
    if model.run_eagerly or tf.config.functions_run_eagerly() or not tf.executing_eagerly():
        return "the model runs eagerly"
    # The workers of a cluster must all run one graph, and another worker may have other callbacks.
    if _is_foreign(strategy, "tensorflow") or strategy.cluster_resolver:
        return f"it runs under {type(strategy).__name__}"
    if keras_function is not None and _is_foreign(keras_function, "keras"):
        return "the model has a function of its own for a batch"
    return None


def _is_foreign(value: Any, package: str) -> bool:
    return not getattr(value, "__module__", "").startswith(f"{package}.")


def of_callbacks(callback_list: Any, mode: str) -> str | None:
    """`mode` is Keras's word in the names of the hooks: "train", "test" or "predict"."""
    plain_list = sys.modules["keras"].callbacks.CallbackList
    hooks = [f"on_{prefix}batch_{end}" for prefix in (f"{mode}_", "") for end in ("begin", "end")]
    hooks = hooks if mode == "train" else hooks[:2]  # on_batch_begin and on_batch_end are only about training.
    callbacks = callback_list.callbacks if type(callback_list) is plain_list else [callback_list]
    for callback in callbacks:
        if any(_acts_in(callback, hook) for hook in hooks):
            return f"the callback {type(callback).__name__} acts on batches"
    return None


def _acts_in(callback: Any, hook: str) -> bool:
    """Return whether a hook does more than update a progress bar. Some of Keras's own only act if they are told to."""
    standard = sys.modules["keras"].callbacks
    function = getattr(getattr(callback, hook), "__func__", None)

    def is_that_of(*classes: type) -> bool:
        return any(function is getattr(one, hook) for one in classes)

    if is_that_of(standard.Callback, standard.ProgbarLogger):
        return False
    if is_that_of(standard.ModelCheckpoint, standard.BackupAndRestore):
        return bool(callback.save_freq != "epoch")
    if is_that_of(standard.TensorBoard):
        return bool(callback.update_freq != "epoch" or foreign.TENSORBOARD_PROFILES.of(callback))
    if getattr(function, "__module__", "").startswith("keras_tuner.") and hasattr(callback, "tuner"):
        return not getattr(callback.tuner, hook).__module__.startswith("keras_tuner.")  # It only calls the tuner's.
    return True


def of_prediction(inputs: Any, callbacks: Any) -> str | None:
    """Callbacks would be given our stand-in for the model, and a PyDataset would not be told of its end."""
    if callbacks:
        return "it has callbacks"
    return "it reads a PyDataset" if isinstance(inputs, sys.modules["keras"].utils.PyDataset) else None
