"""Seeds, trains under absl.app, earns warnings, saves on Ctrl-C, and leaves files for the interpreter to close."""

import logging
import os
import random
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
from absl import app
from absl import logging as absl_logging


class Journal:
    def __init__(self):
        self.file, self.itself = open("journal.txt", "w"), self  # noqa: SIM115

    def __del__(self):
        self.file.close()


journal = Journal()
never_closed = open("never_closed.txt", "w")  # noqa: SIM115
os.environ["BEFORE"] = "1"
signal.signal(signal.SIGTERM, lambda *_: print("told to stop"))
random.seed(2)
np.random.seed(3)


def train(keras, tf):
    rows = tf.data.Dataset.range(8).map(lambda row: (tf.fill([1], tf.cast(row, tf.float32)),) * 2).shuffle(8).batch(4)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=False)
    print("epochs:", model.fit(rows, epochs=2, verbose=0).epoch)
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        Path("saved_on_ctrl_c.txt").write_text(" ".join(f"{one.item():.4f}" for one in model.get_weights()))


def earn_warnings(tf):
    tf.get_logger().warning("own: through TensorFlow")
    rows = tf.data.Dataset.from_tensor_slices(["own: no number"]).map(tf.strings.to_number)
    list(rows.apply(tf.data.experimental.ignore_errors(log_warning=True)))


def main(_):
    import keras
    import tensorflow as tf

    os.environ["RUN_ID"] = "7"
    del os.environ["BEFORE"]
    Path("unseeded.txt").write_text(str(tf.compat.v1.get_seed(None)))
    tf.random.set_seed(4)
    with tf.device("CPU"):  # A simulated card computes nothing.
        Path("draws.txt").write_text(str([random.random(), np.random.random(), float(tf.random.uniform([]))]))
        train(keras, tf)
        earn_warnings(tf)

    absl_logging.info("own: through absl")
    absl_logging.debug("own: hidden")
    logging.getLogger("job").warning("own: through logging")
    warnings.warn("own: a warning", stacklevel=1)
    print("own: printed", file=sys.stderr)
    journal.file.write("in a cycle")
    never_closed.write("not flushed")
    signal.raise_signal(signal.SIGTERM)
    return 3


app.run(main)
