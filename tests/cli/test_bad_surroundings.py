"""A command does the right thing in a careless script, and beside files that it was not meant to read."""

import os

import pytest

from support.toolkits import other_python


@pytest.mark.parametrize("arguments", ["bad.yaml", "absent", "--no-such-flag"])
def test_a_failure_stops_the_script_that_evaluates_it(sh, arguments):
    sh.write("bad.yaml", "threads: {intra: 2}")
    assert sh.run("sh", "-ec", f'eval "$(tfconf env {arguments})"; echo went on', code=1).out == ""


def test_a_host_file_that_is_a_pipe_is_ignored_with_a_warning(sh):
    os.mkfifo(pipe := sh.folder / "hosts")
    result = sh.run("timeout", "60", "tfconf", "env", "container", env={"PE_HOSTFILE": str(pipe), "NSLOTS": "2"})
    assert "TF_NUM_INTRAOP_THREADS" in result.out
    assert any("PE_HOSTFILE" in warning and "not a plain file" in warning for warning in result.warnings)


def test_a_dry_run_runs_nothing_in_the_folder_nor_what_the_profile_names(sh):
    python, _ = other_python(sh.folder / "venv")
    for name in ("json", "linecache", "lib/sitecustomize"):
        sh.write(f"{name}.py", "open('ran', 'w')")
    sh.tfconf("apply", "--set", "env.PYTHONPATH=lib", "--dry-run", "--", python, "train.py")
    assert not (sh.folder / "ran").exists()


def test_validate_takes_a_name_as_every_command_does(sh):
    sh.write("cpu", "not: a profile")
    sh.write("debug/p.yaml", "not: a profile")
    assert sh.tfconf("validate", "cpu", "debug").out == "2 profiles valid\n"
    assert "unknown" in sh.tfconf("validate", "./cpu", code=1).err
    assert "unknown" in sh.tfconf("validate", "cp?", code=1).err
