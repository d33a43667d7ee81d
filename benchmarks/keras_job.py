"""Calls one method of a Keras model once, and prints when that began and ended. It knows nothing of tfconf."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy
from keras import layers
from turns import meet

BATCH = 32


def _conv_layers(*filters: int) -> list[Any]:
    stack = [layer for n in filters for layer in (layers.Conv2D(n, 3, activation="relu"), layers.MaxPooling2D())]
    return [*stack, layers.Flatten()]


# Each model has the shape of a row, and the layers that come before its ten outputs.
MODELS: dict[str, tuple[tuple[int, ...], Callable[[], list[Any]]]] = {
    "mlp": ((20,), lambda: [layers.Dense(64, activation="relu") for _ in range(2)]),
    "gru": ((12, 8), lambda: [layers.GRU(32)]),
    "large": ((32, 32, 3), lambda: _conv_layers(32, 64, 128)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("method", choices=["fit", "evaluate", "predict"])
    parser.add_argument("batches", type=int)
    parser.add_argument("--times", type=int, default=1, help="the epochs of fit, or the calls of another method")
    parser.add_argument("--steps-per-execution", type=int, default=1)
    parser.add_argument("--meet", nargs=2, metavar=("FOLDER", "JOBS"), help="begin together with other jobs")
    arguments = parser.parse_args()

    shape, body = MODELS[arguments.model]
    random = numpy.random.default_rng(0)
    inputs = random.random((BATCH * arguments.batches - 5, *shape), dtype="float32")  # The last batch is short.
    labels = random.integers(10, size=len(inputs))
    model = keras.Sequential([keras.Input(shape), *body(), layers.Dense(10)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, metrics=["accuracy"], steps_per_execution=arguments.steps_per_execution)

    if arguments.meet:
        meet(arguments.meet[0], int(arguments.meet[1]))
    began = time.monotonic()
    if arguments.method == "fit":
        model.fit(inputs, labels, BATCH, arguments.times, verbose=0)
    else:
        data = (inputs, labels) if arguments.method == "evaluate" else (inputs,)
        for _ in range(arguments.times):
            getattr(model, arguments.method)(*data, batch_size=BATCH, verbose=0)
    print(began, time.monotonic(), flush=True)
    os._exit(0)  # TensorFlow takes a second to shut down.


if __name__ == "__main__":
    main()
