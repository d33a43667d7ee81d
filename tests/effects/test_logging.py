import re

import pytest

from support.build import is_before
from support.shell import ROOT

pytestmark = pytest.mark.tensorflow
# absl's lines are TensorFlow's by the file that they come from.
LOG_AT_EVERY_LEVEL = """
import tensorflow as tf, absl.logging
for level in ("debug", "info", "warning", "error"):
    getattr(tf.get_logger(), level)(f"python-{level}")
    exec(compile(f"absl.logging.{level}('absl-{level}')", tf.__file__, "exec"))
"""
CPP_WARNING = """
try:
    tf.io.read_file("absent")
except tf.errors.OpError:
    pass
"""


def python_levels(log, logger):
    return re.findall(rf"\b{logger}-([a-z]+)$", log, re.MULTILINE)


@pytest.mark.parametrize("shown", [["error"], ["warning", "error"]], ids=lambda shown: shown[0])
def test_the_level_holds_in_cpp_and_in_both_python_loggers(sh, shown):
    log = sh.under(f"logging: {{level: {shown[0]}}}", LOG_AT_EVERY_LEVEL + CPP_WARNING).err
    assert set(python_levels(log, "python")) == set(shown)
    assert set(python_levels(log, "absl")) == set(shown)
    assert ("OP_REQUIRES failed" in log) is ("warning" in shown)
    assert "cpu_feature_guard.cc" not in log  # This file logs at the info level.


def test_cpp_lines_that_ignore_the_level_are_owned_up_to(sh):
    script = """
        import tensorflow as tf
        tf.function(tf.exp, jit_compile=True)(tf.ones(1))
        tell(reason=report.to_dict()["settings"]["logging.level"]["reason"])
    """
    result = sh.under("logging: {level: fatal, filter_noise: true}", script, "python")
    owned_up_to = "at any level" in result.seen["reason"]
    assert owned_up_to or result.err == ""
    assert owned_up_to is is_before(2, 22)


def test_verbose_logs_and_placement_really_appear(sh):
    script = LOG_AT_EVERY_LEVEL + "tf.add(1, 2)"
    one_file = sh.under("extends: debug\nlogging: {vmodule: {process_util: 1}}", script)
    assert "python-info" in one_file.err
    assert "absl-info" in one_file.err
    assert "python-debug" not in one_file.err
    assert "Executing op AddV2 in device" in one_file.out + one_file.err
    assert "process_util.cc" in one_file.err
    assert "op_kernel.cc" not in one_file.err
    every_file = sh.under("extends: default\nlogging: {verbosity: 1}", script).err
    assert "process_util.cc" in every_file
    assert "op_kernel.cc" in every_file


def test_the_debug_level_shows_debug_lines(sh):
    log = sh.under("logging: {level: debug}", LOG_AT_EVERY_LEVEL).err
    assert "python-debug" in log
    assert "absl-debug" in log


def test_noise_is_dropped_and_real_errors_are_not(sh):
    profile = "logging: {level: error, filter_noise: true}"
    assert sh.under(profile, "import tensorflow").err == ""

    # A module that TensorFlow imports complains, and the process dies in the middle of the import.
    sh.write("absl.py", "import os; os.write(2, b'E0000 x.cc:1] a real error\\n'); os.abort()")
    assert sh.under(profile, "import tensorflow", code=-6).err == "E0000 x.cc:1] a real error\n"


def test_warnings_about_tensorflows_own_files_are_noise(sh):
    script = """
        import warnings, wrapt
        def warn(_):
            for place in ("tensorflow/core/framework/types.proto", "mine.proto"):
                warnings.warn(f"Protobuf gencode version 5.28.3 is exactly one major version older at {place}.")
        wrapt.register_post_import_hook(warn, "google.protobuf")
        import tensorflow
    """
    log = sh.under("logging: {filter_noise: true}", script).err
    assert "at tensorflow/" not in log
    assert "at mine.proto" in log


@pytest.mark.gpu
def test_cudas_failure_to_start_is_noise_only_with_no_driver(sh):
    assert sh.tfconf("apply", ROOT / "examples/laptop.yaml").err == ""
    sh.gpus("1024")
    assert "cuInit" in sh.tfconf("apply", ROOT / "examples/laptop.yaml", env={"CUDA_VISIBLE_DEVICES": "7"}).err
