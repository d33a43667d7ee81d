"""Every way in which TensorFlow makes devices, pools or graphs. A setting holds there, or the user is told."""

import textwrap

import pytest

from support.toolkits import driver_and_wheels

pytestmark = pytest.mark.tensorflow
PROFILE = """
    threads: {intra_op: 40, inter_op: 20}
    gpus: {visible: [1], required: true}
    memory: {limit: 1GiB, growth: false}
    logging: {report: true}
    runtime: {cpu_devices: 3, seed: 5, soft_placement: true, precision: mixed_bfloat16}
"""
EAGERLY = "def run(make): return make().numpy()"
IN_SESSION = """
def run(make):
    with session.graph.as_default():
        return session.run(make())
"""
GRAPH_MODE = "v1.disable_eager_execution()\n"
WAYS = {
    "eager": EAGERLY,
    "session": f"{GRAPH_MODE}session = v1.Session(){IN_SESSION}",
    "session-with-config": f"{GRAPH_MODE}session = v1.Session(config=v1.ConfigProto()){IN_SESSION}",
    "new-graph": f"session = v1.Session(graph=tf.Graph(), config=v1.ConfigProto()){IN_SESSION}",
    "device-list": f"from tensorflow.python.client import device_lib; device_lib.list_local_devices()\n{EAGERLY}",
    "gpu-device-name": f"tf.test.gpu_device_name()\n{EAGERLY}",
    "is-gpu-available": f"tf.test.is_gpu_available()\n{EAGERLY}",
    "server": f"own = tf.distribute.Server.create_local_server()\nsession = v1.Session(own.target){IN_SESSION}",
    "mirrored-strategy": f"tf.distribute.MirroredStrategy()\n{EAGERLY}",
    "multi-worker-strategy": f"tf.distribute.MultiWorkerMirroredStrategy()\n{EAGERLY}",
    "keras-3": f"import keras; tell(dtype=keras.layers.Dense(1).compute_dtype)\n{EAGERLY}",
    "keras-2": f"import tf_keras; tell(dtype=tf_keras.layers.Dense(1).compute_dtype)\n{EAGERLY}",
}
SCRIPT = """
import tensorflow as tf
v1, threads = tf.compat.v1, len(os.listdir("/proc/self/task"))
%s
def on(device, make):
    def placed():
        with tf.device(device):
            return make()
    return run(placed)
tell(soft=bool(on("GPU:7", lambda: tf.identity(True))), threads=len(os.listdir("/proc/self/task")) - threads)
on("GPU:0", lambda: tf.identity([1.0]))
from tfconf._boot.seeds import seeds  # This process is a fork, whose seed is derived from the profile's.
tell(seed=int(on("CPU:0", lambda: tf.constant(v1.get_seed(1)[0]))) == seeds.in_effect() %% (2**31 - 1))
devices = session.list_devices() if "session" in dir() else tf.config.list_logical_devices()
tell(devices=sorted(device.device_type for device in devices))
"""


@pytest.mark.gpu
@pytest.mark.parametrize("way", [pytest.param(w, marks=[pytest.mark.tf_keras] * (w == "keras-2")) for w in WAYS])
def test_every_setting_holds(forks, loopback, way):
    job = forks(PROFILE, "variable", "12288,12288", loopback)
    result = job.run(SCRIPT % WAYS[way])
    seen = {"dtype": "bfloat16"} | result.seen
    assert seen.pop("threads") >= 60
    assert seen == {"soft": True, "seed": True, "devices": ["CPU", "CPU", "CPU", "GPU"], "dtype": "bfloat16"}
    assert job.driver_log("context") == [(1, 0)]
    assert job.driver_log("alloc") == [(1, 1024)]
    assert result.warnings == []
    assert result.err.count("SETTING") == 1


@pytest.mark.gpu
def test_a_sessions_own_config_wins_with_a_warning_for_each_setting(forks, loopback):
    job = forks(PROFILE, "variable", "12288,12288", loopback)
    script = """
        import tensorflow as tf
        config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=3, inter_op_parallelism_threads=4)
        config.device_count["CPU"], config.gpu_options.per_process_gpu_memory_fraction = 2, 0.5
        with tf.compat.v1.Session(config=config) as session, tf.device("GPU:0"):
            session.run(tf.identity([1.0]))
    """
    result = job.run(script)
    assert job.driver_log("alloc") == [(1, 6144)]
    assert [warning.split(": ")[1:3] for warning in result.warnings] == [
        ["memory.limit", "it is 50% of each card, not 1024MiB"],
        ["runtime.cpu_devices", "it is 2, not 3"],
        ["threads.intra_op", "it is 3, not 40"],
        ["threads.inter_op", "it is 4, not 20"],
    ]


@pytest.mark.gpu
def test_a_session_that_picks_a_card_keeps_that_cards_limit(sh):
    sh.gpus("12288,12288")
    script = """
        import tensorflow as tf
        config = tf.compat.v1.ConfigProto(gpu_options={"visible_device_list": "1"})
        with tf.compat.v1.Session(config=config) as session, tf.device("GPU:0"):
            session.run(tf.identity([1.0]))
    """
    sh.under("memory: {limit: [1GiB, 2GiB]}", script, "fork")
    assert sh.driver_log("alloc") == [(1, 2048)]


@pytest.mark.gpu
def test_a_session_with_no_usable_gpu_stops_a_job_that_requires_one(sh, simgpu):
    driver_and_wheels(sh, simgpu)
    script = "import tensorflow.compat.v1 as tf; tf.Session(config=tf.ConfigProto()); print('ran')"
    result = sh.under("gpus: {required: true}", script, code=1)
    assert "registered no GPU" in result.err
    assert result.out == ""


def test_a_session_is_compiled_and_its_report_leaves_the_eager_context_alone(sh):
    script = """
        import tensorflow as tf
        v1 = tf.compat.v1
        with v1.Session(graph=tf.Graph(), config=v1.ConfigProto()) as session:
            x, trace = v1.placeholder(tf.float32), v1.RunMetadata()
            y = tf.tanh(tf.exp(x @ x) * x + 1) - tf.sin(x)
            session.run(y, {x: [[1.0]]}, v1.RunOptions(output_partition_graphs=True), trace)
        tell(compiled="_XlaRun" in {node.op for graph in trace.partition_graphs for node in graph.node})
        tf.config.threading.set_inter_op_parallelism_threads(3)  # refused once the eager context has started
    """
    assert sh.under("runtime: {xla: true}\nlogging: {report: true}", script, "variable").seen == {"compiled": True}


def test_every_graph_with_no_seed_of_its_own_gets_ours(sh, forks):
    script = """
        import tensorflow.compat.v1 as tf
        def draw(graph, seed=None):
            with tf.Session(graph=graph) as session:
                if seed:
                    tf.set_random_seed(seed)
                return float(session.run(tf.random.uniform([])))
        tell(new=draw(tf.Graph()), own=draw(tf.Graph(), 9))
        tf.disable_eager_execution()
        tell(default=draw(tf.get_default_graph()))
    """
    first = sh.under("runtime: {seed: 1, deterministic: true}", script).seen
    apply = "import tfconf; tfconf.apply({'runtime': {'seed': %d, 'deterministic': True}})"
    second, other = (forks().run(apply % seed + textwrap.dedent(script)).seen for seed in (1, 2))
    assert first == second
    assert first["new"] != other["new"]
    assert first["default"] != other["default"]
    assert first["own"] == other["own"]


@pytest.mark.gpu
@pytest.mark.parametrize("call", ["tf.test.gpu_device_name()", "tf.compat.v1.Session().close()"])
def test_devices_that_were_made_before_tfconf_came_make_their_settings_fail(forks, call):
    result = forks(cards="12288").run(f"""
        import tensorflow as tf
        {call}
        import tfconf
        report = tfconf.apply({{"threads": {{"intra_op": 60, "inter_op": 30}}, "memory": {{"growth": True}}}})
        tell(threads=threads_started(), **{{key: one["status"] for key, one in report.to_dict()["settings"].items()}})
    """)
    seen = result.seen
    assert 30 <= seen.pop("threads") < 60
    assert seen == {"threads.intra_op": "failed", "memory.growth": "failed", "threads.inter_op": "set"}
    assert [warning.split(": ")[:2] for warning in result.warnings] == [
        ["threads.intra_op", "too late"],
        ["memory.growth", "too late"],
    ]


def test_other_libraries_threads_are_not_taken_for_tensorflows(sh):
    seen = sh.forked("""
        import numpy, threading, tensorflow as tf, tfconf
        numpy.ones((500, 500)) @ numpy.ones((500, 500))
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        tf.config.list_physical_devices()
        tfconf.apply({"threads": {"intra_op": 60}})
        tell(threads=threads_started())
    """).seen
    assert seen["threads"] >= 60


@pytest.mark.tensorflow
def test_a_graph_that_was_made_before_tfconf_came_makes_nothing_late(forks):
    script = """
        import tensorflow as tf
        tf.Graph()
        import tfconf
        tfconf.apply({"threads": {"intra_op": 60}})
        tell(threads=threads_started())
    """
    assert forks().run(script).seen["threads"] >= 60


@pytest.mark.tensorflow
def test_a_pool_of_one_thread_that_was_made_before_tfconf_came_is_noticed(forks):
    script = """
        import tensorflow as tf
        from tensorflow.python.client import device_lib
        device_lib.list_local_devices(tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1))
        import tfconf
        tfconf.apply({"threads": {"intra_op": 60}})
        tf.add(1, 2)
    """
    [warning] = forks().run(script).warnings
    assert "threads.intra_op: too late" in warning
