import os
import select
import shutil
import stat
import sys

import pytest

from support.shell import uuid

pytestmark = pytest.mark.without_keras
FREE = ["tfconf", "apply", "--set", "gpus.visible=free"]
HOLD = ["--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exec sleep 600"]
SHOW = ["--", "printenv", "CUDA_VISIBLE_DEVICES"]


def test_a_fifth_job_waits_for_one_of_four_cards(sh):
    sh.gpus("1024,1024,1024,1024")
    waiting = {job.stdout: job for job in [sh.start(*FREE, "--set", "gpus.wait=5m", *HOLD) for _ in range(5)]}
    holders = {}
    for _ in range(4):
        job = waiting.pop(select.select(list(waiting), [], [], 120)[0][0])
        holders[job.stdout.readline().strip()] = job
    assert sorted(holders) == [str(card) for card in range(4)]

    [fifth] = waiting.values()
    assert "waiting up to 300s for 1 free GPU (card 0 is leased" in fifth.stderr.readline()
    holders["2"].kill()
    assert fifth.stdout.readline().strip() == "2"


def test_busy_cards_are_passed_over_and_it_is_all_or_none(sh):
    sh.gpus("8192:7000,8192,8192")
    assert sh.run(*FREE, "--set", "gpus.count=2", *SHOW).out == f"{uuid(1)},{uuid(2)}\n"
    message = sh.run(*FREE, "--set", "gpus.count=3", *SHOW, code=1).err
    assert "did not get 3 free GPUs (card 0 has 7000 of 8192 MiB in use" in message


def test_only_the_inherited_mask_is_leased_and_what_runs_under_it_shares(sh):
    sh.gpus("1024,1024")
    assert sh.run(*FREE, "--", *FREE, *SHOW, env={"CUDA_VISIBLE_DEVICES": "1"}).out == "1\n"


def test_a_dry_run_points_to_status_and_creates_nothing(sh):
    sh.gpus("1024")
    assert "1 GPU on this host; `tfconf status` shows what is free" in sh.run(*FREE, "--dry-run").out
    assert not (sh.folder / "leases").exists()


def test_a_lease_outlasts_the_removal_of_its_folder(sh):
    sh.gpus("1024")
    holder = sh.start(*FREE, *HOLD)
    assert holder.stdout.readline() == "\n"  # The only card needs no mask.
    shutil.rmtree(sh.folder / "leases")
    assert "card 0 is leased by another job" in sh.run(*FREE, "--", "echo", "ran", code=1).err
    assert sh.run(*FREE, "--", "echo", "ran", env={"TFCONF_LEASE_DIR": "unrelated"}).out == "ran\n"
    holder.kill()
    holder.wait()
    assert sh.run(*FREE, "--", "echo", "ran").out == "ran\n"


@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        ("touch leases", "Not a directory"),
        ("mkfifo leases", "Not a directory"),
        ("ln -s nowhere leases", "it is a symbolic link"),
        (f"mkdir -p leases/{uuid(0)}", f"{uuid(0)} is not a plain file"),
    ],
)
def test_an_unusable_lease_folder_stops_the_job_without_waiting(sh, obstacle, cause):
    sh.gpus("1024")
    sh.run("sh", "-c", obstacle)
    job = sh.start(*FREE, "--set", "gpus.wait=1h", "--", "echo", "ran")
    assert f"cannot use {sh.folder}/leases for leases: {cause}; set TFCONF_LEASE_DIR" in job.stderr.readline()
    assert sh.finish(job, code=1).out == ""


@pytest.mark.root
def test_leases_bind_between_users(sh):
    sh.gpus("1024,1024")
    assert sh.start(*FREE, *HOLD, umask=0o077).stdout.readline().strip() == "0"
    assert stat.S_IMODE(os.stat(sh.folder / "leases").st_mode) == 0o1777
    # That user may not be able to read this interpreter or reach this folder, so it starts as root.
    script = sh.script(f"""
        from tfconf.host.nvml import Card
        from tfconf.locks import leases
        os.chdir("leases")
        os.setuid(65534)
        cards = [Card(number, name, "", 1024) for number, name in enumerate({[uuid(0), uuid(1)]})]
        tell(got=leases.take(lambda: cards, 1, 0, "."))
        input()
    """)
    assert uuid(1) in sh.start(sys.executable, script).stdout.readline()
    assert "card 1 is leased by another job" in sh.run(*FREE, *SHOW, code=1).err


def test_nothing_planted_in_the_folder_is_followed_or_waited_for(sh):
    sh.gpus("1024,1024,1024,1024")
    (folder := sh.folder / "leases").mkdir()
    (folder / uuid(0)).symlink_to(sh.folder / "made")
    os.mkfifo(folder / uuid(1))
    os.link(precious := sh.write("precious", "kept"), folder / uuid(2))
    before = os.stat(precious)
    assert sh.run(*FREE, *SHOW).out == "2\n"
    assert not (sh.folder / "made").exists()
    assert os.stat(precious).st_mode == before.st_mode
    assert os.stat(precious).st_mtime_ns == before.st_mtime_ns

    (sh.folder / "link").symlink_to(folder)
    assert "symbolic link" in sh.run(*FREE, *SHOW, env={"TFCONF_LEASE_DIR": "link"}, code=1).err


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_lease_survives_a_scripts_redirections(sh, shell):
    sh.gpus("1024")
    numbers = [*range(3, 10), *([*range(10, 21), 63, 99, 100, 200, 255] if shell == "bash" else [])]
    script = f"exec {' '.join(f'{number}>&1' for number in numbers)}; echo ready; read line"
    assert sh.start(*FREE, "--", shell, "-c", script).stdout.readline() == "ready\n"
    assert "card 0 is leased by another job" in sh.run(*FREE, *SHOW, code=1).err


def test_a_lease_can_be_taken_under_a_low_limit_on_descriptors(sh):
    sh.gpus("1024,1024:900")
    job = sh.start("sh", "-c", 'ulimit -n 64; exec "$@"', "sh", *FREE, *HOLD)
    assert job.stdout.readline().strip() == "0"
    assert "card 0 is leased by another job" in sh.run(*FREE, *SHOW, code=1).err


ORPHAN = """
    import subprocess, sys
    child = "import sys; input(); import tensorflow; print('imported', flush=True); input()"
    child += "; tensorflow.zeros(1)"
    subprocess.Popen([sys.executable, "-c", child])
"""


@pytest.mark.tensorflow
def test_a_child_that_outlives_the_job_takes_the_lease_again(sh):
    sh.gpus("1024")
    job = sh.start(*FREE, "--", "python", sh.script(ORPHAN))
    job.wait()
    print(file=job.stdin, flush=True)
    assert job.stdout.readline() == "imported\n"
    assert "card 0 is leased by another job" in sh.run(*FREE, *SHOW, code=1).err


@pytest.mark.gpu
def test_a_child_that_comes_too_late_for_the_lease_says_so_and_stays_off_the_card(sh):
    sh.gpus("1024,1024:900")
    job = sh.start(*FREE, "--", "python", sh.script(ORPHAN))
    job.wait()
    assert sh.start(*FREE, *HOLD).stdout.readline().strip() == "0"
    result = sh.finish(job, stdin="\n\n")
    assert "card 0 is outside this job's lease" in result.err
    assert sh.driver_log("alloc") == []
    [warning] = result.warnings
    assert f"the job's lease is lost, and {uuid(0)} is leased by another job" in warning
