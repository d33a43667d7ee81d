"""`capture` and `tune` see TFLite and LiteRT interpreters."""

import re

import pytest
import yaml

from tfconf.cli.tune.runner import Job
from tfconf.cli.tune.scoring import CountedSteps

from support.lite import COMPILED
from support.searches import searching_only

pytestmark = [pytest.mark.tensorflow, pytest.mark.usefixtures("lite_model"), pytest.mark.without_keras]

LITERT = "from ai_edge_litert.interpreter import Interpreter\n"


def captured(sh, source):
    result = sh.tfconf("capture", "--", "python", sh.write("job.py", LITERT + source))
    assert result.warnings == []
    return result.out


def test_capture_sees_num_threads(sh):
    assert "lite: 3  # job.py:2" in captured(sh, "Interpreter('model.tflite', num_threads=3)")


def test_capture_sees_the_threads_of_a_compiled_model(sh):
    source = "CompiledModel.from_file('model.tflite', options=Options(cpu_options=CpuOptions(num_threads=3)))"
    assert "lite: 3  # job.py:6" in captured(sh, COMPILED + source)


def test_capture_leaves_out_threads_that_would_change_another_interpreter(sh):
    text = captured(sh, "Interpreter('model.tflite', num_threads=3)\nInterpreter('model.tflite')")
    assert "threads" not in yaml.safe_load(text)
    assert "threads.lite: 3 (job.py:2)" in text


def test_capture_finds_nothing_in_an_interpreter_with_the_default(sh):
    assert "threads.lite" not in (text := captured(sh, "Interpreter('model.tflite')"))
    assert yaml.safe_load(text) == {"version": 1}


def test_capture_goes_on_to_tensorflow_after_an_interpreter(sh):
    sh.import_quickly()
    source = """import os
Interpreter('model.tflite', num_threads=3)
os.environ['TF_CPP_MIN_LOG_LEVEL'] = '3'
import tensorflow as tf
tf.config.threading.set_inter_op_parallelism_threads(5)
tf.lite.Interpreter('model.tflite', num_threads=3)
tf.add(1, 2)
"""
    text = captured(sh, source)
    assert yaml.safe_load(text) == {"version": 1, "threads": {"inter_op": 5, "lite": 3}, "logging": {"level": "fatal"}}
    assert "job.py:3, job.py:7" in text


@pytest.mark.parametrize(
    "step", ["model.invoke()", "model.get_signature_runner()(x=x)", "compiled.run_by_index(0, *buffers)"]
)
def test_tune_counts_each_run_of_the_model_as_a_step(sh, monkeypatch, step):
    monkeypatch.chdir(sh.folder)
    monkeypatch.setattr("os.environ", sh.env)
    source = f"""import numpy, ai_edge_litert.compiled_model as litert
compiled = litert.CompiledModel.from_file('model.tflite')
buffers = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
model, x = Interpreter('model.tflite'), numpy.ones([256, 256], 'float32')
model.allocate_tensors()
while True: {step}
"""
    scorer = CountedSteps(Job(None, ["python", sh.write("job.py", LITERT + source)]), budget=10)
    assert scorer.first_run(limit=600)[0].failure is None
    assert scorer.description.endswith("of invoke, called from job.py:7")
    assert "threads.intra_op" in scorer.useless_keys
    assert "threads.lite" not in scorer.useless_keys


@pytest.mark.two_cpus
def test_tune_searches_the_threads_of_an_interpreter(sh):
    source = """import os
before = len(os.listdir('/proc/self/task'))
model = Interpreter('model.tflite')
model.allocate_tensors()
print('rate:', 1 + len(os.listdir('/proc/self/task')) - before)
"""
    job = ["python", sh.write("job.py", LITERT + source)]
    tune = ["tfconf", "tune", "--output", "out.yaml", "--maximize", r"rate: (\d+)", "--allow", "writes", "--", *job]
    result = sh.run("taskset", "-c", "0,1", *tune, env=searching_only("threads.intra_op"))
    assert yaml.safe_load((sh.folder / "out.yaml").read_text())["threads"] == {"lite": "auto"}
    assert "threads.intra_op is not searched: the job ran only an interpreter" in result.out
    assert not re.search(r"threads.intra_op=", result.err)
