"""These tests count the steps of real TensorFlow programs."""

import collections
import os
import textwrap

import pytest

from tfconf.cli.tune import step_log
from tfconf.cli.tune.runner import Job
from tfconf.cli.tune.scoring import CountedSteps, WholeRuns
from tfconf.cli.tune.step_log import StepLog

from support.toolkits import other_python

pytestmark = pytest.mark.tensorflow

KERAS_MODEL = """
    import keras, numpy
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x, y = numpy.ones([62, 4], "float32"), numpy.ones([62, 1], "float32")
"""
RESUMING_JOB = """
    import os, sys, tensorflow as tf
    step = tf.Variable(0)
    checkpoint = tf.train.Checkpoint(step=step)
    if os.path.exists("saved.index"):
        checkpoint.read("saved")
        tf.function(lambda: step + 0)()  # This changes the number in the name of each function that is traced later.
    print(int(step), file=open("starts", "a"), flush=True)

    @tf.function(autograph=False)
    def train():
        step.assign_add(1)

    for _ in range(100):
        train()
    checkpoint.write("saved")
    while True:
        train()
"""


@pytest.fixture(scope="module")
def count(forks, tmp_path_factory):
    """Return a function that runs a script under the counter, and returns its result and its log."""
    folder = tmp_path_factory.mktemp("steps")
    # A profile with `data.threads` wraps tf.data too, and the two wrappers must both work.
    parent = forks("data: {threads: 1}", env=StepLog(str(folder)).variables())

    def run(source):
        for file in folder.iterdir():
            file.unlink()
        result, log = parent.run(source), StepLog(str(folder))
        log.update()
        return result, log

    return run


def counts(log):
    """Return how often each function was called, under its name."""
    found = collections.defaultdict(list)
    for calls in log.all_calls():
        found[calls.function.name].append(len(calls.times))
    return found


def test_keras_training_validation_and_prediction_are_counted_apart(count):
    _, log = count(
        KERAS_MODEL
        + """
    model.fit(x, y, batch_size=4, epochs=3, validation_data=(x[:20], y[:20]), verbose=0)
    model.predict(x, batch_size=2, verbose=0)
    """
    )
    # An epoch has 16 steps. The last has a smaller batch, for which the function is traced again.
    assert sorted(len(calls.times) for calls in log.all_calls()) == [3 * 5, 31, 3 * 16]
    assert all(calls.place.startswith("script") for calls in log.all_calls())
    assert log.features == {"dataset", "graph", "keras", "runtime"}


def test_batches_that_run_in_one_call_are_counted_as_the_same_steps(count):
    result, log = count(
        KERAS_MODEL
        + """
    import tfconf
    report = tfconf.apply({"runtime": {"steps_per_execution": 32}})
    x, y = numpy.tile(x, (10, 1)), numpy.tile(y, (10, 1))
    model.fit(x, y, batch_size=3, epochs=3, validation_data=(x[:500], y[:500]), verbose=0)
    model.predict(x, batch_size=1, verbose=0)
    tell(**report.to_dict()["settings"]["runtime.steps_per_execution"])
    """
    )
    assert (result.seen["status"], result.seen["reason"]) == ("observed", "")
    assert sorted(len(calls.times) for calls in log.all_calls()) == [3 * 167, 620, 3 * 207]
    assert all(calls.times == sorted(calls.times) for calls in log.all_calls())


def test_a_custom_loop_is_counted_and_its_results_are_unchanged(count):
    result, log = count("""
        import tensorflow as tf
        total = tf.Variable(0.0)
        def train_2(x):
            return total.assign_add(tf.reduce_sum(x))
        def validate():
            return total + 0
        train, validate = tf.function(train_2, autograph=False), tf.function(validate, autograph=False)
        for step in range(30):
            train(tf.ones([1 + step % 3]))
            if step % 10 == 9:
                seen = float(validate())
        tell(total=seen)
    """)
    assert counts(log) == {"train_2": [30], "validate": [3]}
    assert result.seen["total"] == 60
    assert log.features == {"graph", "runtime"}


def test_a_session_step_is_counted_whatever_else_it_fetches(count):
    _, log = count("""
        import tensorflow.compat.v1 as tf
        tf.disable_eager_execution()
        weight = tf.Variable(1.0)
        loss = tf.square(weight, name="loss")
        train = tf.train.GradientDescentOptimizer(0.1).minimize(loss, name="train")
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            for step in range(20):
                session.run([train, loss] if step % 5 else train)
                if step % 10 == 9:
                    session.run(loss)
    """)
    assert {calls.function.signature: len(calls.times) for calls in log.all_calls()} == {
        "init": 1,
        "train": 20,
        "loss": 2,
    }


def test_an_eager_job_has_no_step_and_its_data_setting_still_works(count):
    result, log = count("""
        import threading, time, tensorflow as tf
        readers = set()
        def read(number):
            readers.add(threading.get_native_id())
            time.sleep(0.02)
            return number + 1
        rows = tf.data.Dataset.range(20).map(lambda number: tf.numpy_function(read, [number], tf.int64), 8)
        tell(total=sum(map(int, rows)), threads=len(readers))
    """)
    assert step_log.main_step(log.all_calls()) is None
    assert log.features == {"dataset", "runtime"}
    assert result.seen == {"total": 210, "threads": 1}


def test_forked_workers_have_a_log_each(count):
    _, log = count("""
        import pathlib, time, tensorflow as tf
        child = os.fork()
        step = tf.function(lambda: tf.ones([]), autograph=False)
        for _ in range(12 if child else 13):
            step()
        if child:
            os.waitpid(child, 0)
    """)
    assert sorted(counts(log)["<lambda>"]) == [12, 13]


def test_a_job_that_closes_every_descriptor_keeps_its_files_and_its_count(count):
    result, log = count("""
        import time, tensorflow as tf
        step = tf.function(lambda: tf.ones([]), autograph=False)
        step()
        os.closerange(3, 1024)
        files = [open(f"own{number}", "w+") for number in range(20)]
        for _ in range(3):
            time.sleep(0.06)
            step()
        tell(sizes=[os.path.getsize(file.name) for file in files])
    """)
    assert result.seen["sizes"] == [0] * 20
    assert counts(log) == {"<lambda>": [4]}


def test_the_counter_is_not_imported_without_tune(forks):
    seen = (
        forks("data: {threads: 1}")
        .run("""
        import sys
        tell(ours=[name for name in sys.modules if name.endswith(("step_counter", "step_internals"))])
    """)
        .seen
    )
    assert seen["ours"] == []


def test_a_job_that_resumes_is_timed_on_the_same_steps_in_a_python_without_tfconf(sh, monkeypatch):
    python, _ = other_python(sh.folder / "venv")
    sh.import_quickly()
    monkeypatch.chdir(sh.folder)
    monkeypatch.setattr(os, "environ", sh.env)
    scorer = CountedSteps(Job(None, [str(python), sh.write("train.py", RESUMING_JOB)]), budget=60)
    first, _ = scorer.first_run(limit=600)
    second = scorer.measure({"threads.inter_op": 1}, limit=600, cutoff=0)
    assert first.failure is None
    assert second.failure is None
    assert second.score > 0
    line = textwrap.dedent(RESUMING_JOB).lstrip().splitlines().index("    train()") + 1
    assert scorer.description.endswith(f"of train, called from train.py:{line}")
    assert list(scorer.useless_keys) == ["data.threads", "runtime.steps_per_execution", "threads.lite"]
    assert (sh.folder / "starts").read_text().split() == ["0", "100"]


@pytest.mark.without_keras
def test_a_crash_behind_a_pipe_fails_the_run(sh, monkeypatch):
    script = sh.script("""
        import tensorflow as tf
        for _ in range(5):
            tf.nn.max_pool2d(tf.ones([1, 3, 8, 8]), 2, 2, "VALID", data_format="NCHW")  # A CPU needs oneDNN for this.
    """)
    monkeypatch.chdir(sh.folder)
    monkeypatch.setattr(os, "environ", sh.env | {"TFCONF_RUNTIME_ONEDNN": "true"})
    scorer = WholeRuns(Job("cpu", ["sh", "-c", f"python {script} 2>&1 | tee log"]))
    assert scorer.first_run(limit=600)[0].failure is None
    assert scorer.measure({"runtime.onednn": False}, limit=600, cutoff=0).failure == "raised InvalidArgumentError"
