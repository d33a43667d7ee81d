"""Closed and full streams, a deleted folder, and other odd surroundings."""

import os

import pytest

from support.shell import worker

pytestmark = pytest.mark.without_keras
WARNS = {"TF_NUM_INTRAOP_THREADS": "3"}  # it replaces the profile's value
LOUD = "extends: gpu-dev\nthreads: {intra_op: 2}\nlogging: {report: true}"
JOB = "import watch, tensorflow as tf; print(int(tf.add(1, 2)))"
IN_A_DELETED_FOLDER = "mkdir gone && cd gone && rmdir ../gone && "


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("start", "stderr"), [("tfconf apply p.yaml --", "2>&-"), ("TFCONF_PROFILE=p.yaml", "2>/dev/full")]
)
def test_a_job_runs_whatever_stderr_is(sh, start, stderr):
    sh.write("p.yaml", LOUD)
    sh.env.pop("PYTHONUNBUFFERED", None)
    assert sh.run("sh", "-c", f"{start} python -c '{JOB}' {stderr}", env=WARNS).out == "3\n"
    assert sh.run("sh", "-c", f"tfconf apply p.yaml -- echo ran {stderr}", env=WARNS).out == "ran\n"


@pytest.mark.tensorflow
def test_an_error_never_lands_in_a_file_that_took_stderrs_place(sh):
    script = sh.script("file = open('data', 'w'); import tensorflow")
    sh.run("sh", "-c", f"python {script} 2>&-", env={"TFCONF_PROFILE": "absent"}, code=1)
    assert (sh.folder / "data").read_text() == ""


def test_a_command_may_have_no_stdout(sh):
    assert sh.run("sh", "-c", "tfconf apply -- sh -c 'echo ran >&2' >&-").err == "ran\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tfconf show >/dev/full", "No space left on device"),
        ("tfconf list >/dev/full", "No space left on device"),
        ("tfconf show absent --json >/dev/full", "No space left on device"),
        ("tfconf validate cpu >&-", "stdout is closed"),
        ("tfconf apply --set preload.libraries=./fifo -- true", "fifo: it is not a plain file"),
        ("tfconf apply --set preload.allocator=./fifo --dry-run", "fifo: it is not a plain file"),
    ],
)
def test_our_own_commands_end_with_a_message(sh, line, cause):
    os.mkfifo(sh.folder / "fifo")
    [message] = sh.run("sh", "-c", line, code=1).err.splitlines()
    assert cause in message


def test_a_deleted_working_folder(sh):
    sh.gpus("1024")
    sh.env["LD_LIBRARY_PATH"] += ":relative"
    line = "tfconf apply --set threads.blas=3 --set preload.libraries=cufft -- printenv OMP_NUM_THREADS"
    assert sh.run("sh", "-c", IN_A_DELETED_FOLDER + line).out == "3\n"


@pytest.mark.tensorflow
def test_a_script_that_deletes_its_folder(sh):
    script = "os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone'); import tensorflow; tell(n=threads_started())"
    assert sh.under("threads: {intra_op: 40}\nenv: {PYTHONPATH: lib}", script, "variable").seen["n"] > 40


def test_huge_numbers_from_slurm(sh):
    sh.gpus("1024")
    huge = dict.fromkeys(["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_GPUS_ON_NODE"], "9" * 5000)
    task = {"SLURM_LOCALID": "0", "SLURM_STEP_TASKS_PER_NODE": "1", "SLURM_STEP_NODELIST": "node"}
    command = ["apply", "--set", "cluster.workers=slurm", "--set", "gpus.visible=rank", "--", "printenv", "TF_CONFIG"]
    assert sh.tfconf(*command, env=task | huge).json["task"] == {"type": "worker", "index": 0}
    endless = {"SLURM_STEP_NODELIST": "a[0-999999][0-999999]"}
    assert "do not describe 1 task" in sh.tfconf(*command, env=task | endless, code=1).err
    assert "not a whole number" in sh.tfconf(*command, env=worker("9" * 5000, 2), code=1).err


@pytest.mark.tensorflow
def test_an_interrupt_that_the_parent_ignores_stays_ignored(sh):
    script = sh.script("import signal, tensorflow; os.kill(os.getpid(), signal.SIGINT); print('alive')")
    assert sh.run("sh", "-c", f"trap '' INT; tfconf apply --set runtime.interrupt=exit -- python {script}").out
