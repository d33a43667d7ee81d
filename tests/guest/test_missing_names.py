"""A private name that a release lacks costs only its own keys. The job runs, and the report is true."""

import pytest

from tfconf._boot import foreign, names

from support.build import BUILD, since
from support.lite import COMPILED, THREADS_OF

pytestmark = pytest.mark.tensorflow
# Each of these features has a job of its own below. All others serve the job of the fixture `sabotaged`.
WITH_OWN_JOB = [
    *(foreign.FAST_IMPORT, foreign.DEFERRING, foreign.LITERT, foreign.MODEL_CALLS, foreign.CAPTURE, foreign.STEPS),
    *(foreign.SPAWNING, foreign.POOL_READING, foreign.BLAS_LIMITS, foreign.SPARK, foreign.OWN_CARDS, foreign.MPI),
    *(foreign.KEYLESS, foreign.BATCHES),
]


def each_name(*features):
    rows = [row for feature in features for row in feature.names]
    return pytest.mark.parametrize("row", rows, ids=[row.path or row.modules[0] for row in rows])


def hiding(*rows):
    """Returns lines after which tfconf looks for these names in vain, as if their library had renamed them."""
    places = [(names.features.index(row.feature), row.feature.names.index(row)) for row in rows]
    return f"""
from tfconf._boot import names
for feature, place in {places}:
    row = names.features[feature].names[place]
    row.path, row.modules = row.path and row.path + "_of_old", row.modules if row.path else [row.modules[0] + "_of_old"]
"""


def hide_in_every_python(sh, *rows):
    sh.write("hiding/sitecustomize.py", hiding(*rows))
    sh.env["PYTHONPATH"] = str(sh.folder / "hiding")


def test_every_setting_of_the_job_holds_with_no_name_missing(sabotaged):
    result, failed = sabotaged("")
    assert all(result.seen["effects"].values())
    assert (result.seen["graph_is_clean"], failed, result.warnings) == (True, set(), [])


@each_name(*(feature for feature in names.features if feature not in WITH_OWN_JOB and feature is not foreign.CALLS))
def test_a_missing_name_costs_only_its_own_keys(sabotaged, row):
    result, failed = sabotaged(hiding(row))
    assert all("which tfconf needs" in warning for warning in result.warnings), result.warnings
    if row.feature is foreign.START:
        [warning] = [warning for warning in result.warnings if row.is_patch or "cannot follow" in warning]
        assert BUILD.version in warning
    else:
        assert failed == set(row.keys_among(failed))
    is_needed_to_clean_graphs = row in (foreign.CONFIG, foreign.PHYSICAL_DEVICES, foreign.SOFT_PLACEMENT)
    assert result.seen["graph_is_clean"] or (is_needed_to_clean_graphs and "threads.intra_op" in failed)


def test_a_setter_that_cannot_be_watched_costs_only_the_line_in_a_warning(sabotaged):
    result, failed = sabotaged(hiding(*foreign.CALLS.names))
    assert (failed, result.warnings) == (set(), [])


RENAMING = """
    from importlib.machinery import SourceFileLoader
    def get_code(loader, module, usual=SourceFileLoader.get_code):
        if module != "tensorflow.python.eager.context":
            return usual(loader, module)
        return compile(loader.get_source(module).replace({0!r}, {0!r} + "_renamed"), loader.path, "exec")
    SourceFileLoader.get_code = get_code
    import tensorflow, tfconf
    tell(threads=threads_started())
    tell(**{{key: one["status"] for key, one in tfconf.report().to_dict()["settings"].items()}})
"""


@pytest.mark.gpu
@pytest.mark.without_keras
def test_without_a_hook_on_the_start_the_variables_hold_and_one_warning_says_what_does_not(sh):
    sh.gpus("1024")
    profile = "threads: {intra_op: 40}\nmemory: {growth: true, limit: 256MiB}\nruntime: {tf32: false}"
    result = sh.under(profile, RENAMING.format("_initialize_physical_devices"))
    seen = result.seen
    assert seen.pop("threads") > 40
    assert seen == dict.fromkeys(["threads.intra_op", "memory.growth", "runtime.tf32"], "set") | {
        "memory.limit": "failed"
    }
    [warning] = result.warnings
    assert f"tensorflow {BUILD.version} has no Context._initialize_physical_devices" in warning
    assert "memory.limit" in warning


@pytest.mark.gpu
@pytest.mark.without_keras
def test_a_strict_job_stops_if_a_renamed_name_costs_a_setting(sh):
    sh.gpus("1024")
    result = sh.under("memory: {growth: true}\nruntime: {strict: true}", RENAMING.format("_memory_growth_map"), code=1)
    assert "memory.growth: tensorflow" in result.err
    assert result.seen == {}


def test_the_import_goes_on_without_its_savings(sh):
    rows = [row for row in foreign.FAST_IMPORT.names + foreign.DEFERRING.names if row is not foreign.IMPORT_STATEMENT]
    script = "import tensorflow, tfconf; tell(**tfconf.report().to_dict()['settings']['runtime.fast_import'])"
    for hidden, status in (rows, "set"), ([foreign.IMPORT_STATEMENT], "failed"):
        result = sh.under("runtime: {fast_import: true}", hiding(*hidden) + script)
        assert (result.seen["status"], len(result.warnings)) == (status, status == "failed")


@since(2, 16, reason="has no Keras 3")
@each_name(foreign.BATCHES)
def test_a_model_is_trained_one_batch_at_a_time_and_the_user_is_told(sh, row):
    script = f"""{hiding(row)}
import keras, numpy, tfconf
report = tfconf.apply({{"runtime": {{"steps_per_execution": 8}}}})
model, rows = keras.Sequential([keras.layers.Dense(1)]), numpy.ones((9, 1))
model.compile("sgd", "mse")
model.fit(rows, rows, 1, verbose=0, callbacks=[keras.callbacks.TensorBoard("board", write_graph=False)])
model.predict(rows, verbose=0)
tell(steps=int(model.optimizer.iterations), **report.to_dict()["settings"]["runtime.steps_per_execution"])
"""
    result = sh.forked(script)
    assert (result.seen["steps"], result.seen["status"]) == (9, "failed")
    assert ["which tfconf needs" in warning for warning in result.warnings] == [True]


@since(2, 16, reason="has no Keras 3")
@pytest.mark.parametrize("row", [foreign.AUTO_JIT, foreign.SUPPORTS_JIT], ids=lambda row: row.path)
def test_a_model_runs_without_xla_and_the_user_is_told(sh, row):
    script = f"""{hiding(row)}
import keras, numpy, tfconf
report = tfconf.apply({{"runtime": {{"xla": "keras"}}}})
model = keras.Sequential([keras.layers.Dense(1)])
model.predict(numpy.ones((9, 1)), verbose=0)
tell(is_compiled=model.jit_compile, **report.to_dict()["settings"]["runtime.xla"])
"""
    result = sh.forked(script)
    assert (result.seen["is_compiled"], result.seen["status"]) == (False, "failed")
    assert ["which tfconf needs" in warning for warning in result.warnings] == [True]


@each_name(foreign.LITERT, foreign.MODEL_CALLS)
def test_an_interpreter_runs_and_has_its_threads_unless_the_user_is_told(sh, lite_model, row):
    script = f"""{hiding(row)}{THREADS_OF}{COMPILED}
from ai_edge_litert.interpreter import Interpreter
tell(threads=threads_of(Interpreter))
run_once(CompiledModel.from_file("model.tflite"))
if not (child := os.fork()):
    threads_of(Interpreter)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    result = sh.under("threads: {lite: 3}", script)
    assert result.seen["threads"] >= 2 or "which tfconf needs" in result.warnings[0]


@pytest.mark.without_keras
def test_capture_and_tune_let_the_job_run(sh):
    hide_in_every_python(sh, *foreign.CAPTURE.names, *foreign.KEYLESS.names, *foreign.STEPS.names)
    script = sh.script(
        "import tensorflow as tf; tf.config.set_soft_device_placement(False); tell(sum=int(tf.add(1, 2)))"
    )
    captured = sh.tfconf("capture", "--", "python", script, code=None)
    assert 'seen: {"sum": 3}' in captured.err
    assert "which tfconf needs" in captured.err
    tuned = sh.tfconf("tune", "--stop-early", "--allow", "writes", "--", "python", script, code=1)
    assert "step" in tuned.err


POOLS = """
import concurrent.futures, multiprocessing, tfconf
from tfconf.host import pools
def size(_):
    pool = pools.detect()
    return pool and pool.size
if __name__ == "__main__":
    sizes = []
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            sizes += pool.map(size, [0])
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            sizes += pool.map(size, [0])
    tell(sizes=sizes)
"""


@each_name(foreign.SPAWNING, foreign.POOL_READING)
def test_a_pool_works_and_its_size_is_right_or_unknown(sh, row):
    hide_in_every_python(sh, row)
    assert set(sh.under("workers: {count: auto}\nruntime: {seed: 1}", POOLS).seen["sizes"]) <= {1, None}


@pytest.mark.compiler
@each_name(foreign.BLAS_LIMITS)
def test_numba_is_bounded_unless_the_user_is_told(sh, many_cores, row):
    library = {foreign.DASKS_VARIABLES: "distributed.nanny", foreign.JOBLIBS_VARIABLES: "joblib"}.get(row, "numba")
    script = f"{hiding(row)}import {library}, numba; tell(threads=numba.get_num_threads())"
    result = sh.under("threads: {blas: 2}", script, env=many_cores | {"NUMBA_THREADING_LAYER": "workqueue"})
    assert [row.path in warning for warning in result.warnings] == [True]
    assert result.seen["threads"] in (2, 64)


@pytest.mark.gpu
@pytest.mark.without_keras
def test_a_job_whose_mask_cannot_be_watched_is_told_and_keeps_to_its_lease(sh):
    sh.gpus("2048:1500,2048")
    script = f"{hiding(*foreign.OWN_CARDS.names)}touch_gpus()"
    result = sh.under("gpus: {visible: free}", script, "variable")
    assert "which tfconf needs" in result.warnings[0]
    assert [card for card, _ in sh.driver_log("context")] == [1]


def test_a_spark_worker_goes_on_and_is_told(sh):
    sh.write("pyspark/__init__.py", "")
    sh.write("pyspark/worker.py", "def read_command(): pass")
    result = sh.under("{}", f"{hiding(*foreign.SPARK.names)}import pyspark.worker")
    assert ["keep a Spark task" in warning for warning in result.warnings] == [True]


@pytest.mark.mpi
@pytest.mark.without_keras
def test_ranks_meet_and_are_told(sh, loopback):
    script = sh.script(f"{hiding(*foreign.MPI.names)}import tensorflow; tell(has_config='TF_CONFIG' in os.environ)")
    apply = ["tfconf", "apply", "--set", "cluster.workers=mpi", "--", "python", script]
    result = sh.run("mpirun", "--allow-run-as-root", "-n", "1", *apply, env=loopback)
    assert result.seen == {"has_config": True}
    assert "which tfconf needs" in result.warnings[0]
