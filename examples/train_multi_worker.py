"""Trains one small model on all the workers that TF_CONFIG names. It knows nothing of tfconf."""

import keras
import numpy as np
import tensorflow as tf

BATCH, STEPS = 64, 150

strategy = tf.distribute.MultiWorkerMirroredStrategy()  # This must come before the first op.
rank, replicas = strategy.cluster_resolver.task_id or 0, strategy.num_replicas_in_sync

points = np.random.default_rng(rank).normal(size=(2048, 2)).astype("float32")  # Each worker has data of its own.
is_outer = (np.linalg.norm(points, axis=1, keepdims=True) > 1.2).astype("float32")
rows = tf.data.Dataset.from_tensor_slices((points, is_outer)).repeat().batch(BATCH)
batches = iter(strategy.distribute_datasets_from_function(lambda _: rows))

with strategy.scope():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1, "sigmoid")])
    optimizer = keras.optimizers.Adam(0.02)


def train_on(inputs, labels):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss(keras.losses.binary_crossentropy(labels, model(inputs)))
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))  # noqa: B905  (AutoGraph may refuse strict)


# Keras 3's fit does not work under this strategy, so the loop is written out.
step = tf.function(lambda: strategy.run(train_on, next(batches)))
for _ in range(STEPS):
    step()

accuracy = np.mean((model(points).numpy() > 0.5) == is_outer)
total = sum(weights.sum() for weights in model.get_weights())
print(f"worker {rank} of {replicas}: accuracy {accuracy:.2f}, weights sum to {total:.4f}")
