"""`tfconf capture` as a user runs it."""

import os
import signal

import pytest

from support.shell import worker

pytestmark = pytest.mark.without_keras
SET_THREADS = "import tensorflow as tf; tf.config.threading.set_intra_op_parallelism_threads(37)\n"


def validated(sh, result, parsed):
    assert sh.tfconf("validate", sh.write("captured.yaml", result.out)).warnings == []
    return parsed(result.out)


def test_a_command_that_never_imports_tensorflow_keeps_its_streams_and_exit_code(sh, parsed):
    script = "import sys; print(sys.stdin.read(), sys.argv[1:]); sys.exit(3)"
    result = sh.tfconf("capture", "--", "python", "-c", script, "--", "$x y", stdin="typed", code=3)
    assert "typed ['--', '$x y']" in result.err
    assert "COMMAND never imported TensorFlow" in result.warnings[0]
    assert validated(sh, result, parsed).settings == {}


def test_a_command_that_cannot_run_prints_no_profile(sh):
    for program, code in (("no-such-program", 127), (sh.write("plain.txt", ""), 126)):
        result = sh.tfconf("capture", "--", program, code=code)
        assert f"cannot run {program}" in result.err
        assert result.out == ""


def test_a_script_with_no_first_line_and_the_users_sitecustomize_run_and_nothing_is_left_behind(sh):
    sh.write("site/sitecustomize.py", "import os; os.environ['SITE'] = 'ran'")
    job = sh.write("job", "python -c \"import os, sys; print(os.environ['SITE'], sys.path)\"")
    os.chmod(job, 0o755)
    (sh.folder / "tmp").mkdir()
    env = {"PYTHONPATH": str(sh.folder / "site"), "TMPDIR": str(sh.folder / "tmp")}
    assert sh.run("sh", job, env=env).out in sh.tfconf("capture", "--", job, env=env).err
    assert os.listdir(sh.folder / "tmp") == []


def test_an_active_profile_is_ignored_with_a_note(sh):
    show = ["tfconf", "capture", "--", "sh", "-c", "env | grep -E '^(TF|CUDA|__TFCONF_HANDOFF)' | cut -d= -f1"]
    by_variable = sh.run(*show, env={"TFCONF_PROFILE": "cpu", "TFCONF_THREADS_BLAS": "1"})
    assert by_variable.warnings[0].startswith("ignoring TFCONF_PROFILE, TFCONF_THREADS_BLAS")
    by_command = sh.tfconf("apply", "cpu", "--", *show)
    assert by_command.warnings[0].startswith("ignoring the profile of an outer `tfconf apply`")
    for result in (by_variable, by_command):
        assert [line for line in result.err.splitlines() if not line.startswith("tfconf:")] == ["TFCONF_LEASE_DIR"]


def test_a_signal_that_ends_the_job_leaves_a_profile(sh):
    process = sh.start("tfconf", "capture", "--", "sh", "-c", "echo ready; exec sleep 600")
    process.stderr.readline()
    process.terminate()
    assert sh.finish(process, code=128 + signal.SIGTERM).out.startswith("version: 1")


# It prints each signal as it comes, until SIGUSR2.
COUNTING = """
    import signal, sys
    if sys.argv[1:]:
        os.setpgid(0, 0)
    wanted = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2]
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print("ready", flush=True)
    while (number := signal.sigwait(wanted)) != signal.SIGUSR2:
        print(number.name, flush=True)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("send", "arguments"), [(os.kill, []), (os.killpg, []), (os.killpg, ["in its own group"])])
def test_a_signal_to_capture_or_to_its_group_reaches_the_job_once(sh, number, send, arguments):
    process = sh.start("tfconf", "capture", "--", "python", sh.script(COUNTING), *arguments)
    assert process.stderr.readline() == "ready\n"
    send(process.pid, number)
    assert process.stderr.readline() == f"{number.name}\n"
    process.send_signal(signal.SIGUSR2)
    assert "SIG" not in process.stderr.read()
    sh.finish(process)


def test_ctrl_c_on_a_terminal_reaches_the_job_once(sh):
    keyboard, terminal = os.openpty()
    process = sh.start(
        "setsid",
        "--ctty",
        "tfconf",
        "capture",
        "--",
        "python",
        sh.script(COUNTING),
        stdin=terminal,
        start_new_session=False,
    )
    assert process.stderr.readline() == "ready\n"
    os.write(keyboard, b"\x03")
    assert process.stderr.readline() == "SIGINT\n"
    process.send_signal(signal.SIGUSR2)
    assert "SIG" not in process.stderr.read()
    sh.finish(process)
    os.close(keyboard)
    os.close(terminal)


def test_the_job_and_its_notes_end_with_a_killed_capture(sh):
    (sh.folder / "tmp").mkdir()
    process = sh.start("tfconf", "capture", "--", "python", sh.script(COUNTING), env={"TMPDIR": str(sh.folder / "tmp")})
    process.stderr.readline()
    process.kill()
    sh.finish(process, code=-signal.SIGKILL)  # This waits until the job, too, has closed its stderr.
    assert os.listdir(sh.folder / "tmp") == []


@pytest.mark.tensorflow
@pytest.mark.parametrize("flags", [[], ["--stop-early"]])
def test_a_job_that_can_no_longer_save_its_notes_gives_a_profile_that_says_so(sh, parsed, flags):
    script = """
        import resource, tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(37)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        tf.config.threading.set_intra_op_parallelism_threads(38)
    """
    result = sh.tfconf("capture", *flags, "--", "python", sh.script(script))
    assert flags or "cannot save its notes" in result.warnings[0]  # Under --stop-early, its stderr is a file too.
    assert result.warnings[-1].startswith("the profile is incomplete")
    assert result.out.startswith("# This profile is incomplete:")
    validated(sh, result, parsed)


@pytest.mark.tensorflow
@pytest.mark.root
def test_a_job_that_becomes_another_user_gives_a_profile_that_says_it_is_incomplete(sh):
    script = sh.script(SET_THREADS + "os.setuid(65534)\n" + SET_THREADS.replace("37", "38") + "os._exit(0)")
    assert sh.tfconf("capture", "--", "python", script).out.startswith("# This profile is incomplete:")


@pytest.mark.tensorflow
def test_a_job_scripts_variables_and_ctrl_c(sh, parsed):
    odd = "two\nlines: # ${HOME} \x1b[31m \udcff é"
    program = SET_THREADS + "import time; tf.constant(1); print('ready', flush=True); time.sleep(600)"
    job = f"""
        export TF_NUM_INTEROP_THREADS=5 TF_ENABLE_ONEDNN_OPTS=0 TF_CUDNN_USE_AUTOTUNE=0 MKL_NUM_THREADS=2
        export XLA_FLAGS=--xla_cpu_enable_fast_math=false TF_CPP_MIN_LOG_LEVEL=3 TF_GPU_ALLOCATOR=memory_guard
        exec python {sh.script(program)} --password hunter1
    """
    inherited = worker(1, 2) | {
        "CUDA_VISIBLE_DEVICES": "1",
        "CUDA_HOME": "/usr/local/cuda",
        "TF_CONFIG": '{"cluster": {"worker": ["hunter2:1"]}}',
        "TF_HUB_TOKEN": "hunter3",
        "TF_CACHE_URL": "https://me:hunter4@example.com",
        "TF_VAR_database": "hunter5",
        "TF_SLACK_HOOK": "https://chat.example/hunter6",
        "TF_ALERTS": "https://chat.example/hunter7",
        "TF_CPP_MAX_VLOG_LEVEL": "10",
        "TF_DUMP_GRAPH_PREFIX": odd,
        "OMP_NOT A NAME": "1",
        "UNRELATED": "1",
    }
    process = sh.start("tfconf", "capture", "--", "bash", sh.write("job.sh", job), env=inherited)
    assert "ready\n" in process.stderr
    os.killpg(process.pid, signal.SIGINT)
    result = sh.finish(process, code=128 + signal.SIGINT)
    assert result.err.count("KeyboardInterrupt") == 1
    assert "the profile has only what it had set by then" in result.warnings[0]
    assert "hunter" not in result.out
    assert "\x1b" not in result.out
    captured = validated(sh, result, parsed)
    assert captured.settings == {
        "threads.intra_op": 37,
        "threads.inter_op": 5,
        "logging.level": "fatal",
        "runtime.onednn": False,
        "env.MKL_NUM_THREADS": "2",
        "env.TF_CUDNN_USE_AUTOTUNE": "0",
        "env.TF_GPU_ALLOCATOR": "memory_guard",
        "env.TF_DUMP_GRAPH_PREFIX": odd,
        "env.XLA_FLAGS": "--xla_cpu_enable_fast_math=false",
    }
    assert "  inter_op: 5  # TF_NUM_INTEROP_THREADS\n" in result.out
    assert "a profile cannot hold it" in captured.comment_on("logging.verbosity")
    assert "an inherited GPU mask" in captured.comment_on("env.CUDA_VISIBLE_DEVICES")
    assert "may be a secret" in captured.comment_on("env.TF_CACHE_URL")
    assert "torchrun started 2 workers, of which tfconf saw 1" in " ".join(captured.comments)


@pytest.mark.gpu
def test_spawned_workers_name_the_line_of_their_parent(sh, parsed):
    sh.gpus("2048,2048")
    script = """
        import logging, multiprocessing
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        logging.getLogger("tensorflow").setLevel("ERROR")
        if __name__ == "__main__":
            os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
            import tensorflow
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(touch_gpus)
    """
    result = sh.tfconf("capture", "--", "python", sh.script(script))
    assert parsed(result.out).settings == {"gpus.visible": [1], "memory.growth": True, "logging.level": "error"}
    assert "  growth: true  # script1.py:7\n" in result.out
    assert "  level: error  # script1.py:5\n" in result.out
    assert "TF2_BEHAVIOR" not in result.out  # The parent's import of TensorFlow set this.


@pytest.mark.tensorflow
def test_a_job_that_replaces_pythonpath(sh, parsed):
    script = sh.script("os.environ['TF_ENABLE_ONEDNN_OPTS'] = '0'\n" + SET_THREADS)
    result = sh.tfconf("capture", "--", "env", "PYTHONPATH=src", "python", script)
    assert parsed(result.out).settings == {"threads.intra_op": 37, "runtime.onednn": False}
