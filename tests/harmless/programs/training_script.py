"""Trains under absl.app, logs in three ways, changes its environment, and leaves files for the interpreter to close."""

import logging
import os
import signal
import sys
import warnings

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


def main(_):
    import keras
    import tensorflow as tf

    os.environ["RUN_ID"] = "7"
    del os.environ["BEFORE"]
    keras.utils.set_random_seed(1)
    rows = tf.data.Dataset.range(8).map(lambda row: (tf.fill([1], tf.cast(row, tf.float32)),) * 2).batch(4)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    print("epochs:", model.fit(rows, epochs=2, verbose=0).epoch)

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
