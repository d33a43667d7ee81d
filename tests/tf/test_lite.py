"""TFLite and LiteRT interpreters, under a profile. An interpreter with N threads starts N - 1 beside its caller."""

import json
import re
import textwrap

import pytest

from support.lite import THREADS_OF
from support.toolkits import other_python

pytestmark = pytest.mark.tensorflow

LITERT = "from ai_edge_litert.interpreter import Interpreter\n"
REPORTING = "logging: {report: true, record: records}"


@pytest.fixture(scope="module")
def python_without_tensorflow(tmp_path_factory):
    return other_python(tmp_path_factory.mktemp("python"), without=("tensorflow", "keras"))[0]


def records(sh):
    return [json.loads(file.read_text()) for file in (sh.folder / "records").glob("*.json")]


def statuses(record):
    return {key: setting["status"] for key, setting in record["settings"].items()}


def job(*parts):
    return "\n".join([THREADS_OF, *map(textwrap.dedent, parts)])


@pytest.mark.parametrize("way", ["command", "variable", "api"])
def test_litert_gets_its_threads_with_no_tensorflow_installed(sh, lite_model, python_without_tensorflow, way):
    script = job(LITERT, "tell(started=[threads_of(Interpreter), threads_of(Interpreter, None, None, None)])")
    profile = f"extends: container\nthreads: {{lite: 3, blas: 1}}\n{REPORTING}"
    result = sh.under(profile, script, way, python_without_tensorflow)
    assert result.seen["started"] == [2, 2]
    assert result.warnings == []
    assert result.err.count("SETTING") == 1
    assert re.search(r"threads.intra_op .* skipped .* an interpreter ignores it", result.err)
    [record] = records(sh)
    assert record["versions"]["tensorflow"] is None
    assert record["versions"]["litert"]
    in_effect = {key: status for key, status in statuses(record).items() if status != "skipped" and "." in key}
    assert in_effect == {"threads.blas": "observed"} | dict.fromkeys(
        ["threads.lite", "logging.report", "logging.record"], "set"
    )


def test_the_scripts_own_threads_win_and_only_for_that_interpreter(sh, lite_model):
    script = job(
        LITERT,
        """
        by_name, by_place = threads_of(Interpreter, num_threads=2), threads_of(Interpreter, None, None, 2)
        tell(started=[by_name, by_place, threads_of(Interpreter)], has_tensorflow="tensorflow" in sys.modules)
        """,
    )
    result = sh.under("threads: {lite: 4}", script)
    assert result.seen == {"started": [1, 1, 3], "has_tensorflow": False}
    [warning] = result.warnings
    assert re.search(r"threads.lite: it is 2, not 4: script1.py:\d+ changed it, and wins", warning)


def test_importing_litert_alone_starts_nothing(sh):
    env = {"PYTHONWARNINGS": "ignore:ai-edge-litert support for Python"}  # LiteRT says this on an old Python.
    result = sh.under(REPORTING, LITERT + "tell(has_session='tfconf.executor.session' in sys.modules)", env=env)
    assert (result.seen, result.err, records(sh)) == ({"has_session": False}, "", [])


@pytest.mark.two_cpus
def test_each_worker_of_a_pool_takes_a_seat_at_its_interpreter(sh, lite_model):
    script = job(
        LITERT,
        """
        import multiprocessing
        def work(_):
            started = threads_of(Interpreter)
            both.wait()
            return started, affinities()
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        forking = multiprocessing.get_context("fork")
        both = forking.Barrier(2)
        with forking.Pool(2) as pool:
            workers = sorted(pool.map(work, range(2), 1))
        tell(workers=workers, cpus=sorted(os.sched_getaffinity(0)), alone=threads_of(Interpreter))
        """,
    )
    env = {"OPENBLAS_NUM_THREADS": "1"}  # Its threads would start again in each fork, and be counted.
    result = sh.under(f"extends: pool\nthreads: {{lite: auto}}\n{REPORTING}", script, env=env)
    assert result.seen["workers"] == [[0, [[cpu]]] for cpu in result.seen["cpus"]]
    assert result.seen["alone"] == 1
    assert sorted(record["worker"]["rank"] for record in records(sh) if record["worker"]) == [0, 1]


@pytest.mark.two_cpus
def test_a_fork_can_run_and_drop_its_parents_interpreter_and_is_told_of_the_lost_threads(sh, lite_model):
    script = job(
        LITERT,
        """
        import concurrent.futures, multiprocessing
        interpreter = Interpreter("model.tflite")
        interpreter.allocate_tensors()
        def work():
            global interpreter
            interpreter.invoke()
            del interpreter
            return len(os.sched_getaffinity(0))
        with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            tell(has_share=pool.submit(work).result() < len(os.sched_getaffinity(0)))
        """,
    )
    result = sh.under("{extends: pool, threads: {lite: 16}}", script)
    assert result.seen["has_share"]
    [warning] = result.warnings
    assert "threads.lite: the interpreter was made before a fork" in warning


@pytest.mark.parametrize("run", ["parents.invoke()", "runner(**inputs)", "single.invoke()"])
def test_a_fork_with_an_interpreter_of_its_own_is_refused_only_one_that_would_hang(sh, lite_model, run):
    script = job(
        LITERT,
        f"""
        import ai_edge_litert, numpy
        ai_edge_litert.__version__ = "1.4.0"  # Such a release waits for ever for the lost threads.
        parents, single = Interpreter("model.tflite"), Interpreter("model.tflite", num_threads=1)
        parents.allocate_tensors(), single.allocate_tensors()
        if "runner" in {run!r}:
            runner = parents.get_signature_runner()
            inputs = dict.fromkeys(runner.get_input_details(), numpy.ones((256, 256), "float32"))
        if not (child := os.fork()):
            tell(own=threads_of(Interpreter))
            {run}
            raise SystemExit
        tell(code=os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        """,
    )
    result = sh.under("threads: {lite: 3}", script)
    would_hang = "single" not in run
    assert result.seen == {"own": 2, "code": int(would_hang)}
    assert ("the interpreter was made before a fork" in result.err) == would_hang


@pytest.mark.gpu
def test_tflite_starts_neither_cuda_nor_the_runtime_and_the_key_can_be_unset(sh, lite_model):
    sh.gpus("12288")
    script = job("""
        import tensorflow as tf
        from tensorflow.python.eager import context
        under_profile = threads_of(tf.lite.Interpreter)
        tfconf.apply({}, {"threads.lite": None})
        tell(started=[under_profile, threads_of(tf.lite.Interpreter)])
        tell(has_listed=context.context()._physical_devices is not None)
    """)
    result = sh.under(f"threads: {{lite: 3, intra_op: 8}}\n{REPORTING}", script, "fork")
    assert result.seen == {"started": [2, 0], "has_listed": False}
    assert sh.driver_log("init") == []
    assert statuses(records(sh)[0])["threads.intra_op"] == "skipped"


@pytest.mark.parametrize("way", ["fork", "command"])
def test_a_job_with_an_interpreter_and_the_runtime_gets_all_its_settings(sh, lite_model, way):
    """The fork starts the runtime first. The command has its interpreter before it imports TensorFlow."""
    steps = ["tell(pools=threads_started())", "tell(lite=threads_of(Interpreter))"][:: 1 if way == "fork" else -1]
    script = job(LITERT, *steps, "import random; tell(is_seeded=random.random() == random.Random(7).random())")
    result = sh.under(f"threads: {{lite: 3, intra_op: 9, inter_op: 7}}\nruntime: {{seed: 7}}\n{REPORTING}", script, way)
    assert 9 + 7 <= result.seen["pools"] <= 9 + 7 + 2
    assert result.seen["lite"] == 2
    assert result.seen["is_seeded"]
    assert result.warnings == []
    assert result.err.count("SETTING") == 2
    [record] = records(sh)
    assert "skipped" not in statuses(record).values()
    assert record["state"]["settings"]["threads.lite"] == 3
