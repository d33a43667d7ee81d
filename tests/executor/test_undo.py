"""Unsetting a key restores the value that was there before, which need not be TensorFlow's default."""

import pytest

from tfconf.profile import schema

from support.build import is_before

pytestmark = pytest.mark.tensorflow

# Each key has the value to apply, and an expression for its state. The script below starts from other values.
UNDONE = {
    "data.ram": ("64MiB", "pipeline_options().autotune.ram_budget"),
    "data.threads": (3, "pipeline_options().threading.private_threadpool_size"),
    "logging.device_placement": (False, "context.context().log_device_placement"),
    "memory.limit": (1024, "logical('GPU')"),
    "memory.split": ([512, 512], "logical('GPU')"),
    "runtime.cpu_devices": (2, "logical('CPU')"),
    "runtime.deterministic": (False, "config.is_op_determinism_enabled()"),
    "runtime.eager": (True, "tf.config.functions_run_eagerly()"),
    "runtime.interrupt": ("exit", "str(signal.getsignal(signal.SIGINT))"),
    "runtime.precision": ("mixed_float16", "keras.mixed_precision.global_policy().name"),
    "runtime.seed": (1, "[context.global_seed(), hash(random.getstate()), int(numpy.random.get_state()[1][0])]"),
    "runtime.soft_placement": (True, "tf.config.get_soft_device_placement()"),
    "runtime.tf32": (True, "tf.config.experimental.tensor_float_32_execution_enabled()"),
    "threads.affinity": ("first", "affinities()"),
    "threads.blas": (2, "[pool['num_threads'] for pool in threadpoolctl.threadpool_info()]"),
    "threads.inter_op": (2, "tf.config.threading.get_inter_op_parallelism_threads()"),
    "threads.intra_op": (2, "tf.config.threading.get_intra_op_parallelism_threads()"),
}
# These are undone before the devices are listed, since TensorFlow then reads their variables.
UNDONE_BEFORE_LISTING = {
    "gpus.visible": ([1], "os.environ.get('CUDA_VISIBLE_DEVICES')"),
    "memory.gpu_allocator": ("cuda_malloc_async", "os.environ.get('TF_GPU_ALLOCATOR')"),
    "memory.growth": (True, "os.environ.get('TF_FORCE_GPU_ALLOW_GROWTH')"),
    "runtime.xla": (False, "context.context()._optimizer_jit"),
    "runtime.xla_cache": ("cache", "os.environ.get('TF_XLA_FLAGS')"),
}
# These are fixed by the import, act once, or only steer another key. The tests of threads.lite,
# runtime.check_numerics and runtime.steps_per_execution unset those keys.
NOT_UNDONE = """
    cluster.connect cluster.timeout cluster.workers gpus.count gpus.exclusive gpus.lease gpus.on_shortage
    gpus.required gpus.scope gpus.wait logging.filter_noise logging.level logging.record logging.report
    logging.verbosity logging.vmodule preload.allocator preload.libraries preload.ops preload.paths preload.presets
    runtime.fast_import runtime.onednn runtime.strict threads.lite workers.count memory.enforce threads.enforce
    runtime.keras runtime.check_numerics runtime.steps_per_execution
""".split()  # noqa: SIM905

APPLY_AND_UNSET = """
    import keras, numpy, random, signal, tensorflow as tf, tfconf, threadpoolctl
    from tensorflow.python.eager import context
    from tensorflow.python.framework import config

    def logical(kind):
        device = tf.config.list_physical_devices(kind)[0]
        return [part.memory_limit for part in tf.config.get_logical_device_configuration(device)]

    def pipeline_options():
        options = tf.data.Options()
        with tf.Graph().as_default() as graph:
            tf.compat.v1.data.make_initializable_iterator(tf.data.Dataset.range(3))
        for op in graph.get_operations():
            if op.type == "OptionsDataset":
                options._from_proto(type(options._to_proto()).FromString(op.get_attr("serialized_options")))
        return options

    def try_each(keys):
        for key, (value, state) in keys.items():
            before = eval(state), variables()
            tfconf.apply({}, {key: [min(os.sched_getaffinity(0))] if value == "first" else value})
            during = eval(state), variables()
            tfconf.apply({}, {key: None})
            tell(**{key: [before, during, (eval(state), variables())]})

    def variables():
        return {name: hash(value) for name, value in os.environ.items() if name != "__TFCONF_HANDOFF"}

    tfconf.apply({})
    tf.config.threading.set_intra_op_parallelism_threads(5)
    tf.config.threading.set_inter_op_parallelism_threads(7)
    tf.config.experimental.enable_tensor_float_32_execution(False)
    tf.config.experimental.enable_op_determinism()
    tf.config.set_soft_device_placement(False)
    tf.config.optimizer.set_jit(True)
    tf.debugging.set_log_device_placement(True)
    keras.mixed_precision.set_global_policy("float64")  # For a mixed one, Keras 2 would list the devices.
    threadpoolctl.threadpool_limits(1)
    signal.signal(signal.SIGINT, lambda *_: None)
    try_each(EARLY)
    for kind, parts in ("GPU", [2048]), ("CPU", [None] * 3):
        for device in tf.config.list_physical_devices(kind):
            tf.config.set_logical_device_configuration(device, list(map(tf.config.LogicalDeviceConfiguration, parts)))
    try_each(LATE)
"""


def test_every_key_is_either_undone_below_or_cannot_be():
    assert sorted([*UNDONE, *UNDONE_BEFORE_LISTING, *NOT_UNDONE]) == sorted(schema.by_key())


@pytest.mark.gpu
@pytest.mark.two_cpus
def test_unsetting_each_key_restores_its_earlier_value(sh):
    sh.gpus("12288,12288")
    script = APPLY_AND_UNSET.replace("EARLY", repr(UNDONE_BEFORE_LISTING)).replace("LATE", repr(UNDONE))
    seen = sh.forked(script, env={"CUDA_VISIBLE_DEVICES": "1,0", "TF_XLA_FLAGS": "--tf_xla_min_cluster_size=3"}).seen
    assert seen.keys() == UNDONE.keys() | UNDONE_BEFORE_LISTING.keys()
    for key, (before, during, after) in seen.items():
        is_skipped = key == "runtime.xla_cache" and is_before(2, 16)
        assert (during[0] == before[0]) is is_skipped, key
        assert after == before, key


@pytest.mark.gpu
def test_growth_holds_after_it_was_unset_and_set_again(sh):
    sh.gpus("12288")
    sh.forked("""
        import tfconf
        tfconf.apply({"memory.growth": True})
        import tensorflow as tf
        tf.config.list_physical_devices()
        tfconf.apply({"memory.growth": None})
        tfconf.apply({"memory.growth": True})
        touch_gpus()
    """)
    assert 0 < sum(mib for _, mib in sh.driver_log("alloc")) < 100


@pytest.mark.tf_keras
def test_keras_3_may_be_imported_after_precision_was_unset_in_keras_2(sh):
    script = """
        import tfconf
        tfconf.apply({"runtime.precision": "mixed_float16"})
        tfconf.apply({"runtime.precision": None})
        import keras
        tell(policy=keras.layers.Dense(1).dtype_policy.name)
    """
    assert sh.python(script, env={"TF_USE_LEGACY_KERAS": "1"}).seen["policy"] == "float32"
