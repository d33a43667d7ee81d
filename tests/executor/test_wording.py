"""A warning that a setting is not in effect says who changed what, and what to do about it."""

import re

import pytest

from support.plans import plan

# The advice follows a semicolon, and has one of these verbs.
ADVICE = r"; .*\b(set|unset|remove|undo|apply|start|use|choose|check|see)\b"
PROFILE = """
    gpus: {visible: [0, 1]}
    threads: {intra_op: 2, inter_op: 2}
    memory: {growth: true, limit: 1GiB}
    runtime: {precision: mixed_float16, seed: 1, xla: true}
"""
OVERRIDES = """
    import random, tensorflow as tf
    os.environ.update(TF_NUM_INTEROP_THREADS="5", TF_XLA_FLAGS="--tf_xla_auto_jit=-1")
    [gpu, _] = tf.config.list_physical_devices("GPU")
    tf.config.set_visible_devices(gpu, "GPU")
    tf.config.experimental.set_memory_growth(gpu, False)
    tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(2000)])
    tf.config.threading.set_intra_op_parallelism_threads(4)
    tf.keras.mixed_precision.set_global_policy("float32")
    random.seed(4)
    tf.constant(1)
    tell(**{key: one["reason"] for key, one in tfconf.report().to_dict()["settings"].items()})
"""
WHO_AND_WHAT = {
    "gpus.visible": r"it is \[GPU-000000aa\], not \[GPU-000000aa, GPU-010000aa\]: script1.py:7 changed it",
    "memory.growth": "it is false, not true: script1.py:8 changed it",
    "memory.limit": "it is 2000MiB, not 1024MiB: script1.py:9 changed it.* set memory.enforce",
    "threads.intra_op": "it is 4, not 2: script1.py:10 changed it.* set threads.enforce",
    "runtime.precision": "it is float32, not mixed_float16: script1.py:11 changed it",
    "runtime.seed": "its own.*, not 1: the script changed it",
    "threads.inter_op": "the script or a library set TF_NUM_INTEROP_THREADS=5, which wins over 2",
    "runtime.xla": "TF_XLA_FLAGS has --tf_xla_auto_jit=-1, which wins over true",
}


def by_key(result):
    return dict(warning.split(": ", 2)[1:] for warning in result.warnings)


@pytest.mark.gpu
def test_an_override_names_who_changed_what_and_the_way_out_in_the_warning_and_the_report(sh):
    sh.gpus("8192,8192")
    result = sh.under(PROFILE, OVERRIDES, "fork")
    warnings = by_key(result)
    assert warnings.keys() == WHO_AND_WHAT.keys()
    for key, pattern in WHO_AND_WHAT.items():
        assert re.search(pattern, warnings[key])
        assert re.search(ADVICE, warnings[key])
        assert warnings[key].startswith(result.seen[key])


@pytest.mark.gpu
def test_a_late_setting_names_what_the_program_did_first_and_the_way_out(sh):
    sh.gpus("8192,8192,8192")
    profile = sh.write("p.yaml", PROFILE)
    result = sh.forked(f"import tfconf, tensorflow as tf; tf.constant(1); tfconf.apply({profile!r}, on_late='warn')")
    warnings = by_key(result)
    assert {"gpus.visible", "memory.growth", "memory.limit", "runtime.xla"} <= warnings.keys()
    for warning in warnings.values():
        assert re.match(
            f"too late: it is .*, and it cannot become .*, since the program has already .*{ADVICE}", warning
        )


@pytest.mark.parametrize(
    "profile",
    [
        {"gpus.count": 1},
        {"gpus.scope": "process"},
        {"memory.enforce": True},
        {"threads.enforce": True},
        {"gpus.visible": "free", "gpus.exclusive": False, "memory.limit": 1024, "memory.enforce": False},
        {"gpus.visible": "rank", "gpus.count": 3, "gpus.on_shortage": "cpu"},
    ],
)
def test_a_setting_that_can_do_nothing_says_what_to_do(profile):
    [warning] = plan(profile, gpus=2).warnings
    assert re.search(ADVICE, warning.message)


@pytest.mark.tensorflow
@pytest.mark.two_cpus
def test_a_script_that_moves_to_other_cpus_and_sets_a_variable_is_warned_and_runs(sh):
    script = """
        import tfconf, tensorflow as tf
        ours, scripts, *_ = os.sched_getaffinity(0)
        tfconf.apply({"threads.affinity": [ours]})
        os.sched_setaffinity(0, [scripts])
        os.environ["TF_NUM_INTEROP_THREADS"] = "3"
        tf.constant(1)
    """
    [warning] = sh.forked(script).warnings
    assert re.match(f"threads.affinity: it is .*: script1.py:6 changed it.*{ADVICE}", warning)
