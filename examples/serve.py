"""A WSGI server that classifies one random image for each request. It knows nothing of tfconf."""

import keras
import tensorflow as tf
from keras import layers

convolutions = [
    layer for n in (32, 64, 128) for layer in (layers.Conv2D(n, 3, activation="relu"), layers.MaxPooling2D())
]
model = keras.Sequential([keras.Input((32, 32, 3)), *convolutions, layers.Flatten(), layers.Dense(10)])
classify = tf.function(lambda: tf.argmax(model(tf.random.normal((1, 32, 32, 3)))[0]))


def app(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [b"%d\n" % classify().numpy()]
