"""Release 1.0.0, from its commit, beside this tfconf on one host."""

import subprocess
import sys

import pytest

from support.shell import ROOT, compile_c, uuid, worker
from support.toolkits import other_python

pytestmark = pytest.mark.history
RELEASE = "f209cda"
PROFILE = """
    extends: gpu-dev
    threads: {intra_op: 40, inter_op: 20}
    gpus: {visible: rank}
    memory: {limit: 25%}
    runtime: {precision: mixed_bfloat16}
"""
JOB = """
    import keras, sys
    tell(threads=threads_started(), gpus=touch_gpus(), policy=keras.mixed_precision.global_policy().name)
    tell(executor=sys.modules["tfconf"].__file__)
"""


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    old, site = other_python(tmp_path_factory.mktemp("release") / "venv")
    files = subprocess.check_output(["git", "archive", RELEASE, "tfconf", "schemas", "tfconf.pth"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", site], input=files, check=True)
    (site / "schemas").rename(site / "tfconf/schemas")
    return {"old": old, "new": sys.executable}


def apply(python, *arguments):
    return [python, "-m", "tfconf", "apply", *arguments]


@pytest.mark.gpu
@pytest.mark.parametrize(("launcher", "job"), [("old", "new"), ("new", "old")])
def test_a_profile_holds_across_exec(sh, pythons, launcher, job):
    sh.gpus("12288,12288")
    command = apply(pythons[launcher], sh.write("p.yaml", PROFILE), "--", pythons[job], sh.script(JOB))
    result = sh.run(*command, env=worker(1, 2))
    assert result.seen["executor"].startswith(str(ROOT / "tfconf")) == (job == "new")
    assert (result.seen["threads"] >= 60, result.seen["policy"], result.warnings) == (True, "mixed_bfloat16", [])
    assert (result.seen["gpus"], sh.driver_log("context")) == (1, [(1, 0)])


@pytest.mark.tensorflow
def test_the_old_hook_can_call_this_executor(sh, pythons):
    new, site = other_python(sh.folder / "no-pth")
    (site / "tfconf").symlink_to(ROOT / "tfconf")
    script = sh.script("import tensorflow, tfconf.entry; tell(threads=threads_started())")
    assert sh.run(*apply(pythons["old"], "--set", "threads.intra_op=40", "--", new, script)).seen["threads"] > 40


@pytest.mark.parametrize(("first", "second"), [("old", "new"), ("new", "old")])
def test_leases_exclude_each_other(sh, pythons, first, second):
    sh.gpus("1024,1024")
    free = ["--set", "gpus.visible=free", "--", "sh", "-c"]
    holder = sh.start(*apply(pythons[first], *free), "echo $CUDA_VISIBLE_DEVICES; exec sleep 600")
    assert holder.stdout.readline().strip() == uuid(0)
    assert sh.run(*apply(pythons[second], *free), "echo $CUDA_VISIBLE_DEVICES").out.strip() == uuid(1)


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "newer", ["preload.libraries=[{path: libx.so, scope: local}]", "runtime.precision=auto", "data.threads=2"]
)
def test_what_the_old_release_would_misread_asks_for_an_upgrade(sh, pythons, newer):
    compile_c(sh.folder / "libx.so", "int x;")
    command = apply(pythons["new"], "--set", newer, "--", pythons["old"], "-c", "import tensorflow; print('ran')")
    result = sh.run(*command, code=1)
    assert (newer.partition("=")[0] in result.err, "upgrade it here" in result.err, result.out) == (True, True, "")
