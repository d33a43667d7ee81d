"""Runs one small model for a few seconds, and prints its steps per second. It knows nothing of tfconf."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import layers
from turns import meet

_WARM_UP_STEPS = 5
_SECONDS = 2


def _conv_layers() -> list[Any]:
    stack = [layer for n in (32, 64, 128) for layer in (layers.Conv2D(n, 3, activation="relu"), layers.MaxPooling2D())]
    return [*stack, layers.Flatten()]


# Each model has the shape of a batch, and the layers that come before its ten outputs.
MODELS: dict[str, tuple[tuple[int, ...], Callable[[], list[Any]]]] = {
    "conv": ((64, 32, 32, 3), _conv_layers),
    "mlp": ((512, 1024), lambda: [layers.Dense(2048, activation="relu") for _ in range(3)]),
    "lstm": ((32, 50, 32), lambda: [layers.LSTM(128)]),
    "inference": ((1, 32, 32, 3), _conv_layers),
}


def make_model(name: str) -> keras.Model:
    shape, body = MODELS[name]
    return keras.Sequential([keras.Input(shape[1:]), *body(), layers.Dense(10, dtype="float32")])


def make_step(name: str) -> Callable[[], Any]:
    model, (shape, _) = make_model(name), MODELS[name]
    batch, labels = tf.random.normal(shape), tf.random.uniform(shape[:1], maxval=10, dtype=tf.int32)
    optimizer = keras.optimizers.SGD(1e-3)

    def train(inputs: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(inputs)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    compiled = tf.function((lambda inputs: model(inputs)) if name == "inference" else train, autograph=False)
    return lambda: compiled(batch).numpy()


def warmed_up(name: str) -> Callable[[], Any]:
    step = make_step(name)
    for _ in range(_WARM_UP_STEPS):
        step()
    return step


def steps_per_second(name: str, meeting: str | None) -> float:
    step = warmed_up(name)
    if meeting:
        meet(meeting, 2)
    steps, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < _SECONDS:
        step()
        steps += 1
    return steps / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--meet", metavar="FOLDER", help="wait there for a second worker")
    arguments = parser.parse_args()
    print(f"steps/s: {steps_per_second(arguments.model, arguments.meet):.3f}", flush=True)
    os._exit(0)  # TensorFlow takes a second to shut down.


if __name__ == "__main__":
    main()
