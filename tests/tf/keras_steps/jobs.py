"""Keras jobs for test_same_job.py, which runs each with and without `runtime.steps_per_execution`.

A job returns what it has computed. `run` adds the batches that each step saw, all warnings, what was printed, and how
often Python has called into TensorFlow.
"""

import contextlib
import functools
import io
import itertools
import pathlib
import re
import tempfile
import warnings

import keras
import numpy
import tensorflow as tf
from keras import callbacks, layers
from tensorflow.python.eager import execute

BATCH, BATCHES = 4, 301  # With a few epochs, these are enough for a loop to pay.
ROWS = BATCH * BATCHES - 1  # The last batch is short.
X = numpy.random.default_rng(0).random((ROWS, 3), dtype="float32")
Y = (X.sum(axis=1) > 1.5).astype("int32")
MANY = numpy.tile(X, (3, 1))
JOBS = {}


class Witness(layers.Layer):
    """Counts the batches that pass, and keeps a sum that depends on their order."""

    traces = 0

    def build(self, shape):
        self.seen = self.add_weight(shape=(2,), initializer="zeros", trainable=False, dtype="float64", autocast=False)

    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        Witness.traces += 1
        count = self.seen[0] + 1
        self.seen.assign(tf.stack([count, self.seen[1] + tf.sin(count) * tf.cast(tf.reduce_sum(x), "float64")]))
        return x


def classifier(*middle, kind=keras.Model, shape=(3,), **options):
    x = inputs = keras.Input(shape)
    for layer in Witness(), *middle, layers.Dense(2):
        x = layer(x)
    model = kind(inputs, x)
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"], **options)
    return model


def fitted(model, *data, epochs=3, verbose=0, **options):
    history = model.fit(*data, epochs=epochs, verbose=verbose, **options).history
    return {"history": history, "steps": model.optimizer.iterations.numpy(), "weights": model.get_weights()}


def dataset():
    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(BATCH)


def of_unknown_length():
    return dataset().filter(lambda x, y: True)


def batches(count=None, places=range(BATCHES)):
    for place in itertools.islice(itertools.cycle(places), count):
        yield X[place * BATCH :][:BATCH], Y[place * BATCH :][:BATCH]


class Batches(keras.utils.PyDataset):
    def __init__(self, growth=0, **options):
        super().__init__(**options)
        self.length, self.growth, self.events = 250, growth, []

    def __len__(self):
        return self.length

    def __getitem__(self, place):
        return next(batches(places=[place]))

    def on_epoch_end(self):
        self.length += self.growth
        self.events.append("end")


def job(*reasons):
    """Registers a job. `reasons` has words of the report for each of its calls that must stay at one batch."""
    return lambda function: JOBS.setdefault(function.__name__, (function, reasons))


@job()
def arrays_with_a_short_last_batch():
    return fitted(classifier(layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.3)), X, Y, batch_size=BATCH)


@job()
def a_dataset_of_known_length():
    return fitted(classifier(), dataset().shuffle(100), shuffle=False, verbose=2)


@job()
def a_dataset_of_unknown_length():
    return fitted(classifier(), of_unknown_length(), verbose=2)


@job()
def a_dataset_whose_length_varies():
    return fitted(classifier(), dataset().filter(lambda x, y: tf.random.uniform([]) < 0.8), epochs=6)


@job()
def steps_that_the_number_does_not_divide():
    return fitted(classifier(), dataset().repeat(), steps_per_epoch=53, epochs=9)


@job()
def steps_that_outlast_the_data():
    return [fitted(classifier(), data(), steps_per_epoch=155, epochs=5) for data in (dataset, of_unknown_length)]


@job()
def an_endless_generator():
    return fitted(classifier(), batches(), steps_per_epoch=170)


@job()
def a_generator_that_ends():
    return fitted(classifier(), batches(700), epochs=2)


@job()
def py_datasets():
    sources = Batches(), Batches(workers=2), Batches(growth=7)
    return [(fitted(classifier(), source), source.events) for source in sources]


@job()
def validation():
    limited = {"validation_data": dataset().repeat(), "validation_steps": 211}
    ways = limited, {"validation_split": 0.5}, {"validation_data": of_unknown_length()}
    return [fitted(classifier(), X, Y, batch_size=BATCH, epochs=4, **way) for way in ways]


@job()
def evaluation():
    model = classifier()
    results = model.evaluate(MANY, numpy.tile(Y, 3), BATCH, verbose=2), model.evaluate(batches(), steps=401, verbose=0)
    return results, model.get_weights()


@job()
def a_cap_on_the_steps():
    keras.config.set_max_steps_per_epoch(203)
    try:
        return fitted(classifier(), dataset(), validation_data=dataset(), epochs=4)
    finally:
        keras.config.set_max_steps_per_epoch(None)


@job()
def class_weights():
    return fitted(classifier(), X, Y, batch_size=BATCH, class_weight={0: 1.0, 1: 3.0})


class WithOwnStep(keras.Model):
    def train_step(self, data):
        super().train_step(data)
        return {"sum_of_last_batch": tf.reduce_sum(data[0]), "rows": tf.shape(data[0])[0]}


@job()
def a_custom_train_step():
    return fitted(classifier(kind=WithOwnStep), of_unknown_length())


@job()
def dicts_of_inputs_and_outputs():
    inputs = {"a": keras.Input((3,)), "b": keras.Input((3,))}
    both = Witness()(inputs["a"]) - inputs["b"]
    model = keras.Model(inputs, {"wide": layers.Dense(3)(both), "narrow": layers.Dense(1)(both)})
    model.compile("sgd", {"wide": "mse", "narrow": "mae"})
    result = fitted(model, {"a": X, "b": X * X}, {"wide": X, "narrow": Y}, batch_size=BATCH)
    return result, model.predict({"a": MANY, "b": MANY}, BATCH, verbose=0)


@job()
def sequences_of_many_lengths():
    rows = dataset().enumerate().map(lambda n, pair: (tf.repeat(pair[0][:, None], 1 + n % 3, axis=1), pair[1]))
    return fitted(classifier(layers.SimpleRNN(2), shape=(None, 3)), rows)


@job()
def xla():
    return fitted(classifier(jit_compile=True), X, Y, batch_size=BATCH)


@job()
def a_mirrored_strategy():
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        model = keras.Sequential([keras.Input((3,)), layers.Dense(1)])
        model.compile("sgd", "mse")
    return fitted(model, X[:443], Y[:443], batch_size=BATCH)


@job()
def the_usual_callbacks():
    with tempfile.TemporaryDirectory() as folder:
        usual = [
            callbacks.ModelCheckpoint(f"{folder}/{{epoch}}.keras"),
            callbacks.BackupAndRestore(f"{folder}/backup"),
            callbacks.CSVLogger(f"{folder}/log.csv"),
            callbacks.EarlyStopping("loss", min_delta=9, patience=2),
            callbacks.LearningRateScheduler(lambda epoch: 0.1 / (1 + epoch)),
            callbacks.ReduceLROnPlateau("loss"),
            callbacks.TensorBoard(f"{folder}/board", write_graph=False),
        ]
        result = fitted(classifier(), X, Y, batch_size=BATCH, epochs=9, callbacks=usual)
        return result, sorted(path.name for path in pathlib.Path(folder).iterdir())


@job("too few batches")
def a_callback_that_uses_the_model():
    model, results = classifier(), []

    def use(*_):
        results.append((model.train_on_batch(X[:BATCH], Y[:BATCH]), model.predict(X[:9], verbose=0)))

    return fitted(model, X, Y, batch_size=BATCH, callbacks=[callbacks.LambdaCallback(on_epoch_end=use)]), results


@job()
def saving_and_resuming():
    model = classifier()
    fitted(model, dataset())
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.keras")
        resumed = keras.saving.load_model(f"{folder}/model.keras", {"Witness": Witness})
    numbers = [one.get_compile_config()["steps_per_execution"] * one.steps_per_execution for one in (model, resumed)]
    return numbers, fitted(resumed, dataset(), initial_epoch=3, epochs=6), resumed.train_on_batch(X, Y)


@job()
def a_change_that_keras_ignores_without_compile():
    model = classifier(layers.Dense(4))
    for rows in 100, ROWS:
        result = fitted(model, X[:rows], Y[:rows], batch_size=1)
        model.layers[-1].activation = keras.activations.relu
    return result


def fitted_until_an_error(spoil):
    model, message = classifier(), None
    try:
        fitted(model, dataset().repeat(2).enumerate().map(lambda n, pair: spoil(tf.cast(n == 555, "int32"), *pair)))
    except tf.errors.InvalidArgumentError as error:
        message = re.search("outside the valid range|division by zero", error.message)[0]
    return message, model.layers[-1].get_weights(), type(model.train_function).__name__


@job()
def an_error_in_a_step():
    return fitted_until_an_error(lambda is_bad, x, y: (x, y + 9 * is_bad))


@job()
def an_error_in_the_data():
    return fitted_until_an_error(lambda is_bad, x, y: (x, y // (1 - is_bad)))


@job()
def predictions():
    model = classifier()
    unknown = tf.data.Dataset.from_tensor_slices(MANY).batch(BATCH).filter(lambda x: True)
    results = model.predict(MANY, BATCH, verbose=2), model.predict(unknown, verbose=2)
    return results, model.predict(unknown, steps=690, verbose=0), model.predict_on_batch(X), model.get_weights()


@job()
def a_number_of_predictions():
    model, known = classifier(), tf.data.Dataset.from_tensor_slices(X).batch(1)
    sources = known, known.filter(lambda x: True)
    return [model.predict(source, steps=steps, verbose=0) for source in sources for steps in (401, ROWS + 2)]


class Pairwise(keras.Model):
    def call(self, x):
        return x @ tf.transpose(x)


@job("rows of one shape")
def outputs_that_depend_on_the_size_of_a_batch():
    rows = (MANY[: 2 + (place % 100 == 99)] for place in range(900))
    return Pairwise().predict(((x,) for x in itertools.chain([MANY[:1]], rows)), verbose=0).to_list()


@job("its outputs are not dense", "its outputs are not dense")
def sparse_and_scalar_outputs():
    hashing = keras.Sequential(
        [keras.Input((1,), dtype="int32"), layers.Hashing(4, output_mode="one_hot", sparse=True)]
    )
    squeezing = keras.Sequential([keras.Input((3,)), layers.Dense(1), layers.Lambda(keras.ops.squeeze)])
    sparse = hashing.predict(Y[:400], 1, verbose=0)
    return tf.sparse.to_dense(sparse), squeezing.predict(X[:400], 1, verbose=0)


@job("too large to gain")
def large_batches():
    model = keras.Sequential([keras.Input((2**20,)), layers.Lambda(lambda x: x[:, :1])])
    return model.predict(tf.data.Dataset.from_tensors(tf.ones((1, 2**20))).repeat(300), verbose=0)


class Ragged(keras.Model):
    def call(self, x):
        return tf.ragged.boolean_mask(x, x > 0.5)


@job("its outputs are not dense")
def ragged_outputs():
    return Ragged().predict(MANY, BATCH, verbose=0).to_list()


@job()
def outputs_of_many_shapes():
    rows = tf.data.Dataset.range(900).map(lambda n: tf.fill((1, 1 + n // 450, 3), tf.cast(n, "float32")))
    return keras.Sequential([keras.Input((None, 3)), layers.Dense(1)]).predict(rows, verbose=0).to_list()


@job()
def validation_data_that_are_longer_than_they_say():
    shortened = dataset().apply(tf.data.experimental.assert_cardinality(BATCHES - 1))
    return fitted(classifier(), dataset(), validation_data=shortened)


@job("a function of its own")
def a_callback_that_fits():
    model = classifier()
    warm_up = callbacks.LambdaCallback(on_epoch_begin=lambda *_: model.fit(dataset().take(5), verbose=0))
    model.fit(dataset(), epochs=3, verbose=0, callbacks=[warm_up])
    return model.get_weights()


@job()
def a_hook_that_appears_later():
    seen, late = [], callbacks.Callback()

    def on_epoch_end(epoch, logs):
        if epoch == 1:
            late.on_train_batch_end = lambda batch, logs: seen.append(batch)

    late.on_epoch_end = on_epoch_end
    return fitted(classifier(), dataset(), callbacks=[late]), sorted(seen)


@job()
def keras_tuner():
    import keras_tuner

    with tempfile.TemporaryDirectory() as folder:
        tuner = keras_tuner.RandomSearch(lambda hp: classifier(), "loss", max_trials=1, directory=folder)
        tuner.search(dataset(), epochs=3, verbose=0)
        return tuner.oracle.get_best_trials()[0].score


@job("the callback LambdaCallback acts on batches", "TerminateOnNaN acts", "ModelCheckpoint acts", "TensorBoard acts")
def callbacks_on_batches():
    seen, model = [], classifier()
    with tempfile.TemporaryDirectory() as folder:
        fit = functools.partial(model.fit, dataset(), epochs=2, verbose=0)
        fit(callbacks=[callbacks.LambdaCallback(on_batch_end=lambda n, logs: seen.append(n))])
        fit(callbacks=[callbacks.TerminateOnNaN()])
        fit(callbacks=[callbacks.ModelCheckpoint(f"{folder}/{{batch}}.keras", save_freq=250)])
        fit(callbacks=[callbacks.TensorBoard(folder, write_graph=False, update_freq=100)])
        return seen, sorted(path.name for path in pathlib.Path(folder).iterdir())


@job("the model runs eagerly")
def an_eager_model():
    return fitted(classifier(run_eagerly=True), dataset().take(9))


@job("the script has set steps_per_execution=4")
def the_scripts_own_number():
    return fitted(classifier(steps_per_execution=4), dataset())


@job("seeded numbers from tf.random")
def seeded_noise():
    noise = layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)), output_shape=lambda shape: shape)
    return fitted(classifier(noise), X, Y, batch_size=BATCH)


class WithOwnFunction(keras.Model):
    calls = 0

    def make_train_function(self, force=False):
        super().make_train_function(force)
        usual = self.train_function

        def counted(iterator):
            self.calls += 1
            return usual(iterator)

        self.train_function = counted


@job("a function of its own")
def a_custom_train_function():
    model = classifier(kind=WithOwnFunction)
    return fitted(model, dataset()), model.calls


@job("too few batches")
def a_few_steps():
    return fitted(classifier(), dataset().take(40))


def run(name):
    keras.utils.set_random_seed(1)
    calls, usual = itertools.count(), execute.execute

    def counting(op, *arguments, **options):
        if str(op).startswith("__inference"):
            next(calls)
        return usual(op, *arguments, **options)

    execute.execute = counting
    with warnings.catch_warnings(record=True) as warned, contextlib.redirect_stdout(io.StringIO()) as printed:
        warnings.simplefilter("always")
        result = JOBS[name][0]()
    return {
        "result": tf.nest.map_structure(lambda value: numpy.asarray(value).tolist(), result),
        "warnings": [str(one.message) for one in warned if one.category is UserWarning],
        "progress": re.findall(r"^\d+/\d+", printed.getvalue(), re.MULTILINE),
        "traces": Witness.traces,
        "calls": next(calls),
    }
