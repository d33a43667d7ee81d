"""LiteRT's CompiledModel, under a profile. A model with N threads starts N - 1 beside its caller."""

import re
import textwrap

import pytest

from support.lite import COMPILED

pytestmark = [pytest.mark.tensorflow, pytest.mark.usefixtures("lite_model")]

THREADS_OF = """
kept = []
def threads_of(make, *arguments, **options):
    before = set(os.listdir("/proc/self/task"))
    kept.append(make(*arguments, **options))
    run_once(kept[-1])
    return len(set(os.listdir("/proc/self/task")) - before)
"""


def job(source):
    return COMPILED + THREADS_OF + textwrap.dedent(source)


@pytest.mark.parametrize("way", ["command", "variable", "api"])
def test_every_way_of_making_a_model_gets_the_threads_and_one_report(sh, way):
    script = job("""
        class Own(CompiledModel):
            pass
        options = Options()
        tell(started=[
            threads_of(CompiledModel.from_file, "model.tflite"),
            threads_of(CompiledModel.from_file, "model.tflite", HardwareAccelerator.CPU),
            threads_of(CompiledModel.from_file, model_path="model.tflite", options=options),
            threads_of(CompiledModel.from_file, "model.tflite", None, None, Options(cpu_options=CpuOptions())),
            threads_of(Own.from_buffer, open("model.tflite", "rb").read()),
        ])
        tell(is_own=type(kept[-1]) is Own, options_are_unchanged=options == Options())
    """)
    result = sh.under("{threads: {lite: 3}, logging: {report: true}}", script, way)
    assert result.seen == {"started": [2] * 5, "is_own": True, "options_are_unchanged": True}
    assert result.warnings == []
    assert result.err.count("SETTING") == 1


def test_the_scripts_own_threads_win(sh):
    script = job("""
        options = Options(cpu_options=CpuOptions(num_threads=2))
        tell(started=threads_of(CompiledModel.from_file, "model.tflite", options=options))
    """)
    result = sh.under("threads: {lite: 4}", script)
    assert result.seen == {"started": 1}
    [warning] = result.warnings
    assert re.search(r"threads.lite: it is 2, not 4: script1.py:\d+ changed it, and wins", warning)


def test_without_the_key_a_model_has_one_thread(sh):
    result = sh.under(
        "logging: {report: true}", job('tell(started=threads_of(CompiledModel.from_file, "model.tflite"))')
    )
    assert result.seen == {"started": 0}


def test_the_choice_of_hardware_and_literts_own_errors_stay(sh):
    script = job("""
        def outcome(**options):
            try:
                return CompiledModel.from_file("model.tflite", **options).is_fully_accelerated()
            except Exception as error:
                return repr(error)
        tell(both=outcome(hardware_accel=HardwareAccelerator.CPU, options=Options()))
        tell(none=outcome(hardware_accel=HardwareAccelerator(0)), cpu=outcome(hardware_accel=HardwareAccelerator.CPU))
    """)
    seen = sh.under("threads: {lite: 3}", script).seen
    assert seen == sh.python(script).seen
    assert "not both" in seen["both"]
    assert seen["none"] != seen["cpu"]


def test_a_fork_can_run_and_close_its_parents_model_and_is_told_of_the_lost_threads(sh):
    script = job("""
        model = CompiledModel.from_file("model.tflite")
        if not os.fork():
            with model:
                run_once(model)
            sys.exit()
        tell(status=os.wait()[1])
    """)
    result = sh.under("threads: {lite: 16}", script)  # Closing crashes only if the fork has lost many threads.
    assert result.seen == {"status": 0}
    [warning] = result.warnings
    assert "threads.lite: the interpreter was made before a fork" in warning


def test_a_model_that_was_closed_before_a_fork_brings_no_warning(sh):
    script = job("""
        with CompiledModel.from_file("model.tflite") as checked:
            run_once(checked)
        if not os.fork():
            tell(started=threads_of(CompiledModel.from_file, "model.tflite"))
            sys.exit()
        os.wait()
    """)
    result = sh.under("threads: {lite: 3}", script, env={"OPENBLAS_NUM_THREADS": "1"})
    assert (result.seen, result.warnings) == ({"started": 2}, [])
