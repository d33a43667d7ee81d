"""For scripts under test: looks at effects, since TensorFlow's getters only echo requests."""

import atexit
import functools
import gc
import json
import os
import sys
import time
import typing

# Collecting garbage, during the import and at exit, takes about a quarter of a short TensorFlow script's time.
_USUAL_THRESHOLDS = gc.get_threshold()
gc.set_threshold(5_000_000)
atexit.register(gc.freeze)

# These save another fifth. Most of the functions in TensorFlow's libraries are never called, so need not be looked up.
if sys.platform != "win32" and "WATCH_BINDS_AT_ONCE" not in os.environ:
    sys.setdlopenflags(os.RTLD_LAZY)
# For the annotations of TensorFlow's ops, `typing` compiles the same few names thousands of times.
typing.compile = functools.cache(compile)
# Only the tests' own tools install these, and TensorFlow and Keras import them if they can.
# The marker `without_keras` adds Keras, which is an eighth of what is left.
for _name in ("IPython", "PIL", "fsspec", *os.environ.get("WATCH_HIDES", "").split()):
    sys.modules.setdefault(_name, None)


def collect_as_usual():
    """Call this first in a script that depends on the garbage collector, or on finalizers that run at exit."""
    gc.set_threshold(*_USUAL_THRESHOLDS)
    atexit.unregister(gc.freeze)


def compile_as_usual():
    """Call this first in a script that looks at how often `typing` compiles."""
    del typing.compile


def tell(**facts):
    os.write(1, f"seen: {json.dumps(facts)}\n".encode())


def threads_started():
    """By the first op: both pools, and a few more."""
    import tensorflow as tf

    before = len(os.listdir("/proc/self/task"))
    tf.add(1, 2)
    if tf.__version__ < "2.15":  # It starts one more thread, which ends at once.
        time.sleep(0.3)
    return len(os.listdir("/proc/self/task")) - before


def affinities():
    return sorted({tuple(sorted(os.sched_getaffinity(int(thread)))) for thread in os.listdir("/proc/self/task")})


def mapped(word):
    with open("/proc/self/maps") as maps:
        return sorted({line[line.index("/") :].strip() for line in maps if "/" in line and word in line})


def touch_gpus():
    """Puts a small tensor on each GPU in turn, so that the driver's log shows their order."""
    import tensorflow as tf

    devices = tf.config.list_logical_devices("GPU")
    for device in devices:
        with tf.device(device.name):
            tf.identity([1.0])
    return len(devices)


def run_out_at_once():
    """Call this before the first op. TensorFlow otherwise waits ten seconds for memory before `fits` says no."""
    import tensorflow as tf
    from tensorflow.python.eager import context

    config = context.context()._config = context.context()._config or tf.compat.v1.ConfigProto()
    config.gpu_options.experimental.disallow_retry_on_allocation_failure = True


def fits(mib, device="GPU:0"):
    import tensorflow as tf

    try:
        with tf.device(device):
            tf.raw_ops.Empty(shape=[mib, 1 << 18], dtype=tf.float32)
    except tf.errors.ResourceExhaustedError:
        return False
    return True


def error_of(function, *arguments, **options):
    import tfconf

    try:
        function(*arguments, **options)
    except tfconf.TfconfError as error:
        return str(error)
