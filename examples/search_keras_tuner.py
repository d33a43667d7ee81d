"""Searches for a layer's width with KerasTuner, as its chief or as one of its tuners. It knows nothing of tfconf."""

import keras
import keras_tuner
import numpy as np


def build(choices):
    hidden = keras.layers.Dense(choices.Int("width", 4, 64), "tanh")
    model = keras.Sequential([keras.Input((1,)), hidden, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model


angles = np.linspace(-3, 3, 256)[:, None]
keras_tuner.RandomSearch(build, "loss", max_trials=4, project_name="trials").search(angles, np.sin(angles), verbose=0)
