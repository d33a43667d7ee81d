"""Runs an input pipeline or a process pool, and prints its steps per second. It knows nothing of tfconf."""

from __future__ import annotations

import math
import multiprocessing
import os
import sys
import time
from typing import Any

import keras
import tensorflow as tf

import models

_STEPS = 100
_TURNS, _TURN_SECONDS = 12, 0.5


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


def _passes_per_second(rows: Any, passes: int) -> float:
    list(rows.take(1))
    began = time.perf_counter()
    for _ in range(passes):
        list(rows)
    return passes / (time.perf_counter() - began)


def tiny() -> float:
    return _passes_per_second(tf.data.Dataset.range(8).batch(4), 1000)


def slow_reads() -> float:
    def read(row: Any) -> Any:
        time.sleep(0.01)
        return row

    def file(number: Any) -> Any:
        return tf.data.Dataset.from_tensors(number).repeat(4).map(lambda row: tf.numpy_function(read, [row], tf.int64))

    return _passes_per_second(tf.data.Dataset.range(48).interleave(file, 16, num_parallel_calls=tf.data.AUTOTUNE), 1)


def _trial(model: str, meeting: str, side: int) -> float:
    """Two pools run at once, as sides 0 and 1. Each works in its own turns of the clock, and rests in the other's."""
    step = models.warmed_up(model)
    models.meet(meeting, 4)
    first_turn = 2 * math.ceil(time.monotonic() / _TURN_SECONDS / 2) + side
    steps, seconds = 0, 0.0
    for turn in range(first_turn, first_turn + 2 * _TURNS, 2):
        time.sleep(max(0, turn * _TURN_SECONDS - time.monotonic()))
        began = time.monotonic()
        while time.monotonic() < (turn + 0.85) * _TURN_SECONDS:  # the last step must end within the turn
            step()
            steps += 1
        seconds += time.monotonic() - began
    return steps / seconds


def trials(model: str, meeting: str, side: str) -> float:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return sum(pool.starmap(_trial, [(model, meeting, int(side))] * 2, chunksize=1))


if __name__ == "__main__":
    jobs = {"decoding": decoding, "tiny": tiny, "slow-reads": slow_reads, "trials": trials}
    rate = jobs[sys.argv[1]](*sys.argv[2:])
    print(f"steps/s: {rate:.3f}", flush=True)
    os._exit(0)  # TensorFlow takes a second to shut down
