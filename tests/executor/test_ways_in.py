import os
import sys
from pathlib import Path

import pytest

from tfconf.host import installed

from support.build import since
from support.shell import compile_c, uuid
from support.toolkits import link_to_tensorflow, other_python

pytestmark = pytest.mark.tensorflow
WAYS = ["command", "variable", "python"]
HOOKED = WAYS[:2]
POOLS = "threads: {intra_op: 40, inter_op: 20}\n"
BOTH_POOLS = range(60, 72)


@pytest.fixture
def without_tfconf(sh):
    """An interpreter that has TensorFlow, and none of tfconf or its dependencies."""
    return other_python(sh.folder / "other", without=("tfconf", "yaml", "jsonschema", "pynvml", "threadpoolctl"))[0]


@pytest.mark.compiler
@pytest.mark.parametrize("way", WAYS)
def test_settings_are_in_effect(sh, way):
    compile_c(sh.folder / "lib/libfirst.so.2", "int first = 1;")
    compile_c(sh.folder / "inherited/libfirst.so.2", "int first = 100;")
    compile_c(sh.folder / "second.so", "extern int first; int second() { return first + 1; }")
    profile = """
        threads: {intra_op: 40, inter_op: 20, blas: 1}
        logging: {level: fatal, filter_noise: true}
        preload: {libraries: [{name: first, version: 2}, ./second.so], paths: lib}
        env: {GREETING: 010}
    """
    script = """
        import ctypes, numpy, threadpoolctl
        import tensorflow as tf
        tell(threads=threads_started(), second=ctypes.CDLL(None).second(), env=os.environ["GREETING"])
        tell(blas=[pool["num_threads"] for pool in threadpoolctl.threadpool_info()], first=mapped("libfirst"))
        exec(compile("tf.get_logger().error('hidden')", tf.__file__, "exec"))
    """
    result = sh.under(profile, script, way, env={"LD_LIBRARY_PATH": str(sh.folder / "inherited")})
    assert result.seen["threads"] in BOTH_POOLS
    assert result.seen["second"] == 2
    assert result.seen["env"] == "010"
    assert set(result.seen["blas"]) == {1}
    assert result.seen["first"] == [f"{sh.folder}/lib/libfirst.so.2"]
    assert result.err == ""


@pytest.mark.gpu
def test_the_bare_form_reports_settings_and_devices(sh):
    sh.import_quickly()
    sh.gpus("12288,8192")
    sh.write("p.yaml", "extends: debug\ngpus: {visible: [1, 0]}\nmemory: {limit: 25%}\nenv: {A: b}")
    report = sh.tfconf("apply", "p.yaml", "--json").json
    limit = report["settings"]["memory.limit"]
    assert limit == {"value": "25%", "origin": "p.yaml:3", "actual": [2048, 3072], "status": "observed", "reason": ""}
    assert report["settings"]["env.A"]["status"] == "set"
    assert {entry["status"] for entry in report["settings"].values()} == {"observed", "set"}
    devices = [(device["type"], device["uuid"], device["memory"]) for device in report["devices"]]
    assert devices == [("CPU", None, None), ("GPU", uuid(1), 2048), ("GPU", uuid(0), 3072)]
    assert sh.driver_log("context") == [(1, 0), (0, 0)]


def test_a_module_that_makes_a_tensor_at_import_is_configured(sh):
    sh.write("eager.py", "import keras, watch\nstarted = watch.threads_started()")
    script = "import importlib.util; importlib.util.find_spec('tensorflow'); import eager; tell(threads=eager.started)"
    assert sh.under(POOLS, script).seen["threads"] in BOTH_POOLS


@pytest.mark.without_keras
def test_a_variable_that_the_script_sets_wins_with_one_warning(sh):
    script = """
        os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_NUM_INTRAOP_THREADS="40")
        import tensorflow
        os.environ.update(TF_NUM_INTEROP_THREADS="20")
        tell(threads=threads_started())
    """
    result = sh.under("threads: {intra_op: 1, inter_op: 2}\nlogging: {level: warning}", script, "variable")
    assert result.seen["threads"] in BOTH_POOLS
    assert sorted(warning.partition(": ")[2].partition(";")[0] for warning in result.warnings) == [
        "logging.level: the script or a library set TF_CPP_MIN_LOG_LEVEL=3 (fatal), which wins over warning",
        "threads.inter_op: the script or a library set TF_NUM_INTEROP_THREADS=20, which wins over 2",
        "threads.intra_op: the script or a library set TF_NUM_INTRAOP_THREADS=40, which wins over 1",
    ]


@pytest.mark.gpu
@pytest.mark.without_keras
def test_an_interpreter_without_tfconf_and_its_subprocess(sh, without_tfconf):
    sh.gpus("12288,12288")
    child = sh.script("tell(threads=threads_started(), gpus=touch_gpus())")
    script = f"""
        import importlib.util, subprocess, sys
        import tensorflow
        tell(leaked=[name for name in ("yaml", "pynvml") if importlib.util.find_spec(name)])
        subprocess.run([sys.executable, {child!r}], check=True)
    """
    profile = "threads: {intra_op: 40, inter_op: 20, blas: 1}\ngpus: {visible: 1}\nmemory: {limit: 25%}"
    result = sh.under(profile, script, python=without_tfconf)
    assert result.seen["leaked"] == []
    assert result.warnings == []
    assert result.seen["threads"] in BOTH_POOLS
    assert sh.driver_log("alloc") == [(1, 3072)]


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["command", "fork"])
def test_a_fork_after_the_import_is_safe(sh, way):
    sh.gpus("12288,12288")
    script = """
        import tensorflow
        tell(started_cuda=os.path.exists("driver.log"))
        if not os.fork():
            os._exit(touch_gpus())
        tell(gpus=os.waitstatus_to_exitcode(os.wait()[1]))
    """
    profile = "extends: gpu-prod\ngpus: {visible: 1}\nmemory: {limit: 1024, growth: false}\nlogging: {report: true}"
    assert sh.under(profile, script, way).seen == {"started_cuda": False, "gpus": 1}
    assert sh.driver_log("alloc") == [(1, 1024)]


@pytest.mark.without_keras
def test_apply_hands_down_to_children_and_takes_the_place_of_the_hook(sh):
    child = sh.script("tell(threads=threads_started(), seed=__import__('random').random())")
    script = f"""
        import random, subprocess, sys, tfconf
        tfconf.apply(overrides={{"threads.inter_op": 20, "runtime.seed": 5}})
        tell(expected=random.Random(5).random())
        subprocess.run([sys.executable, {child!r}], check=True)
    """
    result = sh.under("threads: {intra_op: 40, inter_op: 1}", script)
    assert result.seen["threads"] in BOTH_POOLS
    assert result.seen["seed"] == result.seen["expected"]
    assert result.warnings == []


@pytest.mark.parametrize("way", HOOKED)
@pytest.mark.without_keras
def test_a_second_profile_lies_on_the_first_even_before_the_import(sh, way):
    script = "import tfconf; tfconf.apply({'threads': {'inter_op': 20}}); tell(threads=threads_started())"
    assert sh.under("threads: {intra_op: 40, inter_op: 1}", script, way).seen["threads"] in BOTH_POOLS


def test_keras_that_is_imported_first_gets_its_variables(sh):
    script = "import keras; tell(home=os.path.exists('other-home/keras.json'), threads=threads_started())"
    del sh.env["KERAS_HOME"]
    result = sh.under(POOLS + "env: {KERAS_HOME: other-home}", script, "variable", env={"HOME": str(sh.folder)})
    assert result.seen["home"]
    assert result.seen["threads"] in BOTH_POOLS
    assert result.warnings == []


@pytest.mark.parametrize("way", ["import tensorflow", "import tfconf; tfconf.apply()"])
def test_a_loader_variable_that_the_process_did_not_start_with_is_too_late(sh, way):
    profile = sh.write("p.yaml", "env: {LD_LIBRARY_PATH: /opt/lib}")
    script = f"os.environ.update(LD_LIBRARY_PATH='/opt/lib', TFCONF_PROFILE={profile!r}); {way}"
    env = {"TFCONF_PROFILE": profile} if way == "import tensorflow" else {}
    assert "env.LD_LIBRARY_PATH: too late: LD_LIBRARY_PATH was unset" in sh.python(script, env=env, code=1).err


@pytest.mark.without_keras
def test_a_refused_apply_leaves_it_to_the_script_to_win(sh):
    script = """
        import tensorflow as tf, tfconf
        try:
            tfconf.apply({"env": {"LD_LIBRARY_PATH": "/opt/lib"}})
        except tfconf.TfconfError as error:
            tell(error=str(error))
        tf.config.threading.set_intra_op_parallelism_threads(3)
        tf.add(1, 2)
    """
    result = sh.under("threads: {intra_op: 2}", script)
    assert "too late" in result.seen["error"]
    assert "tfconf: warning: " in result.err  # After a call that succeeded, this would be a TfconfWarning.
    assert "threads.intra_op" in result.warnings[0]


def test_a_python_that_the_hook_cannot_enter_is_named(sh, without_tfconf):
    def warnings(*command):
        return sh.tfconf("apply", sh.write("p.yaml", "runtime: {tf32: false}"), "--", *command).warnings

    os.chmod(script := sh.write("job", f"#!{without_tfconf} -sE\n"), 0o755)
    for blocker, command in [
        ("-I", [without_tfconf, "-W", "error", "-uI", "-c", ""]),
        ("-E", [script]),
        ("-S", ["python", "-S", "-c", ""]),
        ("PYTHONPATH", ["env", "PYTHONPATH=src", without_tfconf, "-c", ""]),
    ]:
        [warning] = warnings(*command)
        assert warning.startswith(f"{blocker} keeps tfconf out of COMMAND's Python, so it will lack runtime.tf32")
    assert warnings(without_tfconf, "-c", "", "-I") == []


@pytest.mark.without_keras
def test_an_isolated_python_that_has_tfconf_is_configured(sh):
    script = sh.script("import tensorflow as tf; tell(tf32=tf.config.experimental.tensor_float_32_execution_enabled())")
    job = ["python", "-I", "-c", f"import sys; sys.path.append('.'); exec(open({script!r}).read())"]
    result = sh.tfconf("apply", "--set", "runtime.tf32=false", "--", *job)
    assert (result.seen, result.warnings) == ({"tf32": False}, [])


@pytest.mark.compiler
@pytest.mark.without_keras
def test_a_library_is_tried_and_loaded_in_an_embedded_interpreter(sh):
    compile_c(sh.folder / "libx.so", "int x;")
    script = "import sys; sys.executable = '/bin/false'; import tensorflow; tell(loaded=mapped('libx.so'))"
    assert sh.under("preload: {libraries: [./libx.so]}", script, "variable").seen["loaded"]


def test_the_api_names_what_a_python_without_tfconf_lacks(sh, without_tfconf):
    result = sh.under("", "import tfconf; tfconf.apply('cpu')", python=without_tfconf, code=1)
    assert "without the module yaml; pip install PyYAML" in result.err


def test_the_hook_waits_for_its_variable_and_for_tensorflow(sh):
    script = "import sys; tell(ours=[name for name in sys.modules if name.lstrip('_').startswith('tfconf')])"
    assert sh.python(script).seen == {"ours": []}
    assert not any("profile" in name for name in sh.python(script, env={"TFCONF_PROFILE": "absent"}).seen["ours"])


@pytest.mark.parametrize("start", ["attempt()", "import threading; threading.Thread(target=attempt).start()"])
def test_an_error_fails_a_script_that_catches_everything(sh, start):
    script = f"""
        def attempt():
            try:
                import tensorflow
            except BaseException:
                pass
            print("ran on")
        {start}
    """
    result = sh.under("threads: {intraop: 1}", script, "variable", code=1)
    assert result.err == 'tfconf: error: p.yaml:1:11: threads.intraop: unknown key; did you mean "intra_op"?\n'


def test_an_error_shows_under_pytests_capture(sh):
    sh.write("test_it.py", "def test_it():\n    import tensorflow")
    assert 'no profile named "absent"' in sh.run("pytest", env={"TFCONF_PROFILE": "absent"}, code=1).err


def test_an_interactive_interpreter_gets_an_exception_each_time(sh):
    result = sh.run(
        "python", "-i", stdin="import tensorflow\n" * 2 + "print('alive')\n", env={"TFCONF_PROFILE": "absent"}
    )
    assert result.err.count("tfconf.TfconfError: no profile") == 2
    assert result.out == "alive\n"


def test_a_real_jupyter_kernel(sh):
    cells = [
        "import tensorflow",
        "import tfconf; report = tfconf.apply('default', {'threads.intra_op': 40, 'threads.inter_op': 20})",
        "import watch; watch.threads_started()",
        "report",
        "tfconf.apply(overrides={'threads.inter_op': 1})",
    ]
    script = f"""
        from jupyter_client.manager import KernelManager
        manager, outputs = KernelManager(transport="ipc", ip="kernel"), []
        def keep(message):
            if message["msg_type"] in ("error", "execute_result"):
                outputs.append(message["content"].get("evalue") or message["content"]["data"]["text/plain"])
        manager.start_kernel()
        try:
            client = manager.client()
            client.wait_for_ready(120)
            for cell in {cells!r}:
                client.execute_interactive(cell, output_hook=keep, timeout=300)
        finally:
            manager.shutdown_kernel(now=True)
        tell(outputs=outputs)
    """
    home = dict.fromkeys(["IPYTHONDIR", "JUPYTER_DATA_DIR"], str(sh.folder))
    refused, threads, report, late = sh.python(script, env={"TFCONF_PROFILE": "absent", **home}).seen["outputs"]
    assert 'no profile named "absent"' in refused
    assert int(threads) in BOTH_POOLS
    assert ["threads.intra_op", "40", "40", "observed", "overrides"] in [line.split() for line in report.splitlines()]
    assert "after a restart" in late


C_PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "tensorflow/c/eager/c_api.h"
int main(void) {
  TF_Status *status = TF_NewStatus();
  TFE_NewContext(TFE_NewContextOptions(), status);
  return TF_GetCode(status) || system("ls /proc/$PPID/task | wc -l");
}
"""


@pytest.mark.gpu
@since(2, 12, reason="has no C library in its wheel")
def test_a_c_program_gets_the_environment_routes(sh):
    sh.gpus("12288,12288,12288")
    folder = installed.tensorflow(sys.path).folder
    libraries = link_to_tensorflow(sh.folder, ["TF_NewStatus", "TF_GetCode", "TFE_NewContext", "TFE_NewContextOptions"])
    source = sh.write("main.c", C_PROGRAM)
    sh.run("gcc", source, "-o", "main", f"-I{folder}/include", f"-Wl,-rpath,{folder}", *libraries)
    sh.env["LD_LIBRARY_PATH"] += os.pathsep + os.pathsep.join(map(str, Path(folder).parent.glob("tensorflow*.libs")))

    sh.write("p.yaml", POOLS + "gpus: {visible: [2, 0]}\nlogging: {level: error}")
    quiet = sh.tfconf("apply", "p.yaml", "--", "./main")
    assert int(quiet.out) in BOTH_POOLS
    assert sh.driver_log("context") == [(2, 0), (0, 0)]
    loud = sh.tfconf("apply", "p.yaml", "--set", "logging.level=info", "--", "./main")
    assert "cpu_feature_guard.cc" not in quiet.err
    assert "cpu_feature_guard.cc" in loud.err
    assert quiet.warnings == []

    (sh.folder / "driver.log").unlink()
    assert int(sh.run("sh", "-c", 'eval "$(tfconf env p.yaml)" && exec ./main').out) in BOTH_POOLS
    assert sh.driver_log("context") == [(2, 0), (0, 0)]

    lost = sh.tfconf("apply", "p.yaml", "--set=memory.limit=1GiB", "--set=runtime.tf32=no", "--", "./main").warnings
    assert [warning.split(": ")[0] for warning in lost] == ["memory.limit", "runtime.tf32"]
    assert "cannot reach a program that is not Python" in lost[0]


@pytest.mark.without_keras
def test_a_variable_with_no_profile_warns_at_the_import(sh):
    stray = {"TFCONF_MEMORY_LIMIT": "4GiB"}
    [warning] = sh.python("import tensorflow as tf; tf.add(1, 2)", env=stray).warnings
    assert "TFCONF_MEMORY_LIMIT" in warning
    assert "set TFCONF_PROFILE" in warning
    assert sh.python("print()", env=stray).err == ""
    assert sh.python("import tfconf; tfconf.apply()", env=stray).warnings == []


@pytest.mark.root
def test_a_cpu_without_avx_gets_a_message(sh):
    sh.write("site/tensorflow/__init__.py", "import signal; signal.raise_signal(signal.SIGILL)")
    sh.write("cpuinfo", "flags : fpu sse2 sse4_2")
    job = "mount --bind cpuinfo /proc/cpuinfo && exec tfconf apply"
    result = sh.run("unshare", "--mount", "sh", "-c", job, env={"PYTHONPATH": "site"}, code=1)
    assert "killed by SIGILL; PyPI's build needs AVX, which this CPU lacks" in result.err
