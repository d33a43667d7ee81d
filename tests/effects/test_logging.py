import pytest

from support.shell import ROOT

pytestmark = pytest.mark.tensorflow
# absl's lines are TensorFlow's by the file that they come from.
LOG_AT_EVERY_LEVEL = """
import tensorflow as tf, absl.logging
for level in ("info", "warning", "error"):
    getattr(tf.get_logger(), level)(f"python-{level}")
    exec(compile(f"absl.logging.{level}('absl-{level}')", tf.__file__, "exec"))
"""


def test_the_level_holds_in_both_python_loggers(sh):
    log = sh.under("logging: {level: error}", LOG_AT_EVERY_LEVEL).err
    assert all(word in log for word in ("python-error", "absl-error"))
    assert not any(word in log for word in ("-info", "-warning"))


def test_cpp_lines_that_ignore_the_level_are_owned_up_to(sh):
    script = """
        import tensorflow as tf
        tf.function(tf.exp, jit_compile=True)(tf.ones(1))
        tell(reason=report.to_dict()["settings"]["logging.level"]["reason"])
    """
    result = sh.under("logging: {level: fatal, filter_noise: true}", script, "python")
    owned_up_to = "at any level" in result.seen["reason"]
    assert (bool(result.err), owned_up_to) in [(False, False), (True, True)]


def test_verbose_logs_and_placement_really_appear(sh):
    script = LOG_AT_EVERY_LEVEL + "tf.add(1, 2)"
    one_file = sh.under("extends: debug\nlogging: {vmodule: {local_device: 1}}", script)
    assert all(word in one_file.err for word in ("python-info", "absl-info"))
    assert "Executing op AddV2 in device" in one_file.out + one_file.err
    assert ("local_device.cc" in one_file.err, "op_kernel.cc" in one_file.err) == (True, False)
    every_file = sh.under("extends: default\nlogging: {verbosity: 1}", script).err
    assert ("local_device.cc" in every_file, "op_kernel.cc" in every_file) == (True, True)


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
    assert ("at tensorflow/" in log, "at mine.proto" in log) == (False, True)


@pytest.mark.gpu
def test_cudas_failure_to_start_is_noise_only_with_no_driver(sh):
    assert sh.tfconf("apply", ROOT / "examples/laptop.yaml").err == ""
    sh.gpus("1024")
    assert "cuInit" in sh.tfconf("apply", ROOT / "examples/laptop.yaml", env={"CUDA_VISIBLE_DEVICES": "7"}).err
