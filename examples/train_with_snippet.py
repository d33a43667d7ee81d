"""Trains a small model after a pasted start-up snippet, of which only a part has any effect."""

import os

import keras
import numpy as np
import tensorflow as tf

# The snippet begins.
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
os.environ["OMP_NUM_THREADS"] = "1"
tf.config.threading.set_intra_op_parallelism_threads(2)
tf.config.threading.set_inter_op_parallelism_threads(1)
# The snippet ends.

angles = np.linspace(-3, 3, 2048)[:, None]
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(1)])
model.compile("adam", "mse")
print(f"loss: {model.fit(angles, np.sin(angles), epochs=10, verbose=0).history['loss'][-1]:.2f}")
