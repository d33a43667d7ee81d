"""Where NVML shows no card, the keys act on the GPUs that TensorFlow lists. A real plug-in provides them here."""

import pytest

from tfconf.host import installed

from support.build import BUILD, since
from support.shell import SUPPORT, compile_c

pytestmark = [
    pytest.mark.tensorflow,
    pytest.mark.compiler,
    pytest.mark.without_keras,
    since(2, 16, reason="has no variable that names a plug-in"),
]
each_type = pytest.mark.parametrize("device_type", ["GPU", "XPU"])
STRICT = "\nruntime: {strict: true}"
USE = """
import tensorflow as tf, tfconf
def use():
    with tf.device(os.environ["PLUG_IN_TYPE"] + ":0"):
        return tf.identity(tf.constant([1.0] * 1000)).device.rpartition("device:")[2]
def use_session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return [device.memory_limit_bytes >> 20 for device in session.list_devices() if device.device_type != "CPU"]
"""
REPORT = "\ntell(**{key: (one['status'], one['actual']) for key, one in tfconf.report().to_dict()['settings'].items()})"
EAGER, SESSION = USE + "tell(device=use())" + REPORT, USE + "tell(limits=use_session())" + REPORT


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    flags = [f"-I{BUILD.folder}/include", f"-L{BUILD.folder}", "-l:libtensorflow_framework.so.2", "-w"]
    return compile_c(tmp_path_factory.mktemp("plug-in") / "plug_in.so", (SUPPORT / "plug_in.c").read_text(), *flags)


@pytest.fixture
def plug_in(sh, library):
    def install(device_type="GPU", count=2):
        sh.env |= {"TF_PLUGGABLE_DEVICE_LIBRARY_PATH": str(library), "PLUG_IN_LOG": str(sh.folder / "driver.log")}
        sh.env |= {"PLUG_IN_TYPE": device_type, "PLUG_IN_DEVICES": str(count)}

    return install


@each_type
def test_the_production_profile_finds_the_devices_and_grows_their_memory(sh, plug_in, device_type):
    plug_in(device_type)
    result = sh.under("extends: gpu-prod" + STRICT, EAGER)
    assert (result.seen["device"], result.warnings) == (f"{device_type}:0", [])
    assert result.seen["gpus.required"] == ["observed", True]
    assert sh.driver_log("alloc") == [(0, 2)]


def test_a_plug_in_with_no_device_is_no_gpu(sh, plug_in):
    plug_in(count=0)
    assert "no usable GPU" in sh.under("extends: gpu-prod", EAGER, code=1).err


@each_type
@pytest.mark.parametrize(
    ("script", "effect"), [(EAGER, {"device": "CPU:0"}), (SESSION, {"limits": []})], ids=["op", "v1"]
)
def test_none_hides_the_devices(sh, plug_in, device_type, script, effect):
    plug_in(device_type)
    result = sh.under("extends: cpu" + STRICT, script)
    assert result.seen.items() >= (effect | {"gpus.visible": ["observed", []]}).items()
    assert (sh.driver_log("alloc"), result.warnings) == ([], [])


@pytest.mark.parametrize(("device_type", "way"), [("GPU", "variable"), ("XPU", "command"), ("XPU", "api")])
def test_an_index_and_a_size_hold(sh, plug_in, device_type, way):
    plug_in(device_type)
    result = sh.under("gpus: {visible: [1]}\nmemory: {limit: 1GiB}" + STRICT, EAGER, way)
    assert (sh.driver_log("alloc"), result.warnings) == ([(1, 1024)], [])
    assert result.seen["gpus.visible"] == ["observed", [f"{device_type}:1"]]
    assert result.seen["memory.limit"] == ["set", 1024]


@each_type
def test_an_index_and_a_percentage_hold_in_a_session(sh, plug_in, device_type):
    plug_in(device_type)
    result = sh.under("gpus: {visible: [1]}\nmemory: {limit: 25%}" + STRICT, SESSION)
    assert (result.seen["limits"], result.warnings) == ([2048], [])


def test_a_rank_takes_its_own_device(sh, plug_in):
    plug_in("XPU")
    result = sh.under("gpus: {visible: rank}" + STRICT, EAGER, env={"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"})
    assert ([card for card, _ in sh.driver_log("alloc")], result.warnings) == ([1], [])


def test_the_workers_of_a_pool_take_a_device_each(sh, plug_in):
    plug_in()
    script = """
import multiprocessing
both_started = multiprocessing.Barrier(2)
def work():
    use()
    both_started.wait()
workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(2)]
for step in ("start", "join"):
    for worker in workers:
        getattr(worker, step)()
"""
    result = sh.under("gpus: {visible: rank}\nworkers: {count: 2}", USE + script)
    assert (sorted(card for card, _ in sh.driver_log("alloc")), result.warnings) == ([0, 1], [])


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ("gpus: {visible: free}", "free needs NVML"),
        ("gpus: {visible: [2]}", "there is no GPU 2 that TensorFlow lists"),
        ("memory: {split: [1GiB, 1GiB]}", "cannot split the devices of a plug-in"),
        ("memory: {limit: [1GiB, 2GiB]}", "the same part of their memory"),
    ],
)
def test_what_cannot_hold_is_refused_with_its_cause(sh, plug_in, profile, cause):
    plug_in()
    assert cause in sh.under(profile, EAGER, code=1).err
    assert sh.driver_log("alloc") == []


def test_too_many_ranks_may_run_on_the_cpu(sh, plug_in):
    plug_in("XPU")
    ranks = {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "3"}
    result = sh.under("gpus: {visible: rank, on_shortage: cpu}", EAGER, env=ranks)
    [warning] = result.warnings
    assert "only 2 GPUs that TensorFlow lists, so every worker runs on the CPU" in warning
    assert result.seen["device"] == "CPU:0"


def test_the_job_runs_and_is_told_if_tensorflow_renames_what_a_limit_needs(sh, plug_in):
    plug_in()
    renaming = "from tfconf._boot import foreign; foreign.BASE_CONFIG.path += '_of_old'"
    result = sh.under("memory: {limit: 1GiB}", renaming + EAGER)
    [warning] = result.warnings
    assert "which tfconf needs" in warning
    assert (result.seen["device"], result.seen["memory.limit"][0]) == ("GPU:0", "failed")


def test_a_plug_in_that_the_script_loads_is_found_too(sh, plug_in):
    plug_in("XPU")
    path = sh.env.pop("TF_PLUGGABLE_DEVICE_LIBRARY_PATH")
    loading = f"from tensorflow.python.framework.load_library import *; load_pluggable_device_library({path!r})"
    sh.under("gpus: {visible: [1]}" + STRICT, loading + EAGER)
    assert [card for card, _ in sh.driver_log("alloc")] == [1]


@pytest.mark.parametrize(
    ("file", "text", "is_expected"),
    [
        ("tensorflow-plugins/libmetal_plugin.dylib", "", True),
        ("tensorflow/python/platform/build_info.py", "[('is_cuda_build', False), ('is_rocm_build', True)]", True),
        ("tensorflow/python/platform/build_info.py", "[('is_cuda_build', True), ('is_rocm_build', False)]", False),
    ],
)
def test_another_vendor_is_expected_from_what_is_installed(sh, file, text, is_expected):
    sh.write("site/tensorflow/__init__.py", "")
    sh.write(f"site/{file}", text)
    assert installed.tensorflow([str(sh.folder / "site")]).has_other_vendor is is_expected
