"""Runs an input pipeline or a process pool, and prints its steps per second. It knows nothing of tfconf."""

from __future__ import annotations

import multiprocessing
import os
import sys
import time
from typing import Any

import keras
import tensorflow as tf
from turns import Turns

import models

_STEPS = 100


def decoding() -> float:
    noise = tf.cast(tf.random.uniform((96, 96, 3), maxval=255), tf.uint8)
    rows = tf.data.Dataset.from_tensors(tf.io.encode_jpeg(noise)).repeat()
    rows = rows.map(lambda file: (tf.image.resize(tf.io.decode_jpeg(file, 3), (32, 32)) / 255, 0), tf.data.AUTOTUNE)
    rows = rows.batch(32).prefetch(tf.data.AUTOTUNE)
    model = keras.Sequential([keras.Input((32, 32, 3)), *models.MODELS["conv"][1](), keras.layers.Dense(10)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    times, threads = [], []

    def note(batch: int, logs: Any) -> None:
        times.append(time.perf_counter())
        threads.append(len(os.listdir("/proc/self/task")))

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=note)
    model.fit(rows, steps_per_epoch=_STEPS + 10, verbose=0, callbacks=[callback])
    print(f"threads: {max(threads)}")
    return _STEPS / (times[-1] - times[-1 - _STEPS])


def tiny(meeting: str, side: str) -> float:
    rows = tf.data.Dataset.range(8).batch(4)
    list(rows)
    # Ten seconds of work: about 1,000 passes at the slowest.
    turns = Turns(meeting, 2, int(side), count=120, length=0.1)
    for _ in turns:
        list(rows)
    return turns.steps_per_second()


def slow_reads() -> float:
    def read(row: Any) -> Any:
        time.sleep(0.01)
        return row

    def file(number: Any) -> Any:
        return tf.data.Dataset.from_tensors(number).repeat(4).map(lambda row: tf.numpy_function(read, [row], tf.int64))

    rows = tf.data.Dataset.range(48).interleave(file, 16, num_parallel_calls=tf.data.AUTOTUNE)
    list(rows.take(1))
    began = time.perf_counter()
    list(rows)
    return 1 / (time.perf_counter() - began)


def _fit_small_mlp(turns: Turns) -> None:
    """The usual first search: one hidden layer on MNIST's shape, in Keras's default batches."""
    images, labels = tf.random.normal((4096, 784)), tf.random.uniform((4096,), maxval=10, dtype=tf.int32)
    model = keras.Sequential([keras.Input((784,)), keras.layers.Dense(128, "relu"), keras.layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    steps = iter(turns)

    def wait_for_a_turn(batch: int, logs: Any) -> None:
        model.stop_training = not next(steps, False)

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=wait_for_a_turn)
    model.fit(tf.data.Dataset.from_tensor_slices((images, labels)).batch(32).repeat(), verbose=0, callbacks=[callback])


def _trial(model: str, turns: Turns) -> float:
    if model == "fit":
        _fit_small_mlp(turns)
    else:
        step = models.warmed_up(model)
        for _ in turns:
            step()
    return turns.steps_per_second()


def trials(model: str, meeting: str, side: str) -> float:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return sum(pool.starmap(_trial, [(model, Turns(meeting, 4, int(side)))] * 2, chunksize=1))


if __name__ == "__main__":
    jobs = {"decoding": decoding, "tiny": tiny, "slow-reads": slow_reads, "trials": trials}
    rate = jobs[sys.argv[1]](*sys.argv[2:])
    print(f"steps/s: {rate:.3f}", flush=True)
    os._exit(0)  # TensorFlow takes a second to shut down
