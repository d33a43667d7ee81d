"""Trains a small Keras model to tell two rings of points apart. It knows nothing of tfconf."""

import keras
import numpy as np
import tensorflow as tf

points = np.random.normal(size=(2048, 2)).astype("float32")
is_outer = (np.linalg.norm(points, axis=1) > 1.2).astype("float32")

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1, "sigmoid")])
model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=["accuracy"])
history = model.fit(points, is_outer, batch_size=64, epochs=5, verbose=0).history

print(f"intra-op threads: {tf.config.threading.get_intra_op_parallelism_threads()}")
print(f"accuracy: {history['accuracy'][-1]:.2f}")
