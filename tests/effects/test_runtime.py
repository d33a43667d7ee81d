import os
import signal
import time
from pathlib import Path

import pytest

from support.shell import ROOT

pytestmark = pytest.mark.tensorflow
WATCH_ALL = """
    import gc, wrapt
    wrapt.register_post_import_hook(lambda _: tell(paused=not gc.isenabled()), "tensorflow.python")
    import threading, keras, tensorflow as tf
    tell(collecting=gc.isenabled())
    tell(cpus=len(tf.config.list_logical_devices("CPU")))
    try:
        with tf.device("GPU:7"):
            tf.ones(2) + 1
        tell(moved=True)
    except (RuntimeError, tf.errors.OpError):
        tell(moved=False)
    try:
        tf.random.normal([1])
        tell(needs_seed=False)
    except RuntimeError:
        tell(needs_seed=True)

    keras.backend.clear_session()
    thread = threading.Thread(target=lambda: tell(in_thread=keras.layers.ReLU()(tf.ones(1)).dtype.name))
    thread.start(); thread.join()
    tell(dtype=keras.layers.ReLU()(tf.ones(1)).dtype.name)
    tell(tf32=tf.config.experimental.tensor_float_32_execution_enabled())

    from tensorflow.python.eager import context
    with context.collect_graphs() as graphs:
        tf.function(lambda x: tf.tanh(tf.exp(x @ x) * x + 1) - tf.sin(x))(tf.ones((64, 64)))
    tell(compiled="_XlaRun" in {node.op for graph in graphs for node in graph.node})
    tf.nn.conv2d(tf.ones((4, 4, 4, 4)), tf.ones((4, 4, 4, 4)), 1, "SAME")
"""
LOG_ONEDNN, ONEDNN_KERNEL = {"ONEDNN_VERBOSE": "1"}, "exec,cpu,convolution"


def test_each_switch_on(sh):
    profile = """
        runtime: {cpu_devices: 3, deterministic: true, precision: mixed_bfloat16, tf32: false, onednn: false,
                  xla: true, xla_cache: my cache, soft_placement: false, fast_import: true}
    """
    result = sh.under(profile, WATCH_ALL, "variable", env=LOG_ONEDNN)
    assert result.seen == {
        **{"paused": True, "collecting": True, "cpus": 3, "moved": False, "needs_seed": True, "tf32": False},
        **{"in_thread": "bfloat16", "dtype": "bfloat16", "compiled": True},
    }
    assert ONEDNN_KERNEL not in result.out
    assert os.listdir(sh.folder / "my cache")
    assert result.warnings == []


def test_each_switch_off(sh):
    profile = """
        runtime: {deterministic: false, precision: float32, tf32: true, onednn: true, xla: false, soft_placement: true}
    """
    result = sh.under(profile, WATCH_ALL, env=LOG_ONEDNN)
    assert ONEDNN_KERNEL in result.out
    assert result.seen == {
        **{"paused": False, "collecting": True, "cpus": 1, "moved": True, "needs_seed": False, "tf32": True},
        **{"in_thread": "float32", "dtype": "float32", "compiled": False},
    }


def test_two_deterministic_runs_end_with_the_same_weights(sh):
    script = f"""
        import runpy
        model = runpy.run_path({str(ROOT / "examples/train.py")!r})["model"]
        tell(weights=[weights.tobytes().hex() for weights in model.get_weights()], hash=hash("a"))
    """
    first, second = (sh.under("extends: deterministic", script).seen for _ in range(2))
    other = sh.under("extends: deterministic\nruntime: {seed: 1}", script).seen
    assert first == second
    assert (first["weights"] != other["weights"], first["hash"] != other["hash"]) == (True, True)


def test_ctrl_c_ends_a_long_op(sh):
    script = sh.script("""
        import tensorflow as tf
        @tf.function
        def for_ever():
            tf.print("running", output_stream="file://running")
            return tf.while_loop(lambda x: x > 0, lambda x: [x], [tf.constant(1)])
        for_ever()
    """)
    job = sh.start("tfconf", "apply", "--set", "runtime.interrupt=exit", "--", "python", script)
    while job.poll() is None and not Path(sh.folder, "running").exists():
        time.sleep(0.05)
    job.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" not in sh.finish(job, -signal.SIGINT).err


@pytest.mark.two_cpus
def test_affinity_holds_for_threads_that_had_started(sh):
    cpu = max(os.sched_getaffinity(0))
    script = "import numpy, tensorflow; threads_started(); tell(masks=affinities())"
    assert sh.under(f"threads: {{affinity: {cpu}}}", script, "variable").seen == {"masks": [[cpu]]}


def test_an_unknown_xla_flag_is_refused_before_it_can_kill_the_job(sh):
    result = sh.under("env: {XLA_FLAGS: --xla_no_such_flag}", "print('ran')", code=1)
    assert "env.XLA_FLAGS" in result.err
    assert "--xla_no_such_flag" in result.err
    assert result.out == ""
