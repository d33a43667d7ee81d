"""Each earlier release, taken from its commit, runs beside this tfconf on one host."""

import subprocess
import sys

import pytest

from tfconf.locks import leases

from support.build import since
from support.shell import ROOT, compile_c, uuid, worker
from support.toolkits import other_python

pytestmark = pytest.mark.history
RELEASES = {"1.0.0": "f209cda", "1.1.0": "e0b3466"}
BOTH_ORDERS = [pair for release in RELEASES for pair in ((release, "new"), ("new", release))]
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
FREE = ["--set", "gpus.visible=free"]
HOLD = ["--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exec sleep 600"]
SHOW = ["--", "printenv", "CUDA_VISIBLE_DEVICES"]


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    found = {"new": sys.executable}
    for release, commit in RELEASES.items():
        found[release], site = other_python(tmp_path_factory.mktemp("release") / "venv")
        files = subprocess.check_output(["git", "archive", commit, "tfconf", "schemas", "tfconf.pth"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", site], input=files, check=True)
        (site / "schemas").rename(site / "tfconf/schemas")
    return found


def apply(python, *arguments):
    return [python, "-m", "tfconf", "apply", *arguments]


def is_this_tfconf(path):
    return path.startswith(str(ROOT / "tfconf"))


@pytest.mark.gpu
@pytest.mark.parametrize(("launcher", "job"), BOTH_ORDERS)
@since(2, 15, reason="needs CUDA 11, whose libraries earlier releases of tfconf do not find")
def test_a_profile_holds_across_exec(sh, pythons, launcher, job):
    sh.gpus("12288,12288")
    command = apply(pythons[launcher], sh.write("p.yaml", PROFILE), "--", pythons[job], sh.script(JOB))
    result = sh.run(*command, env=worker(1, 2))
    assert is_this_tfconf(result.seen["executor"]) == (job == "new")
    assert result.seen["threads"] >= 60
    assert result.seen["policy"] == "mixed_bfloat16"
    assert result.warnings == []
    assert result.seen["gpus"] == 1
    assert sh.driver_log("context") == [(1, 0)]


@pytest.mark.tensorflow
@pytest.mark.parametrize("release", RELEASES)
def test_an_old_hook_can_call_this_executor(sh, pythons, release):
    new, site = other_python(sh.folder / "no-pth")
    (site / "tfconf").symlink_to(ROOT / "tfconf")
    script = sh.script("import tensorflow, tfconf.entry; tell(threads=threads_started())")
    assert sh.run(*apply(pythons[release], "--set", "threads.intra_op=40", "--", new, script)).seen["threads"] > 40


@pytest.mark.tensorflow
@pytest.mark.parametrize("release", RELEASES)
def test_a_job_of_an_earlier_release_keeps_a_verbosity_above_its_range(sh, pythons, release):
    script = sh.script("import tensorflow, tfconf; tell(level=os.environ['TF_CPP_MAX_VLOG_LEVEL'], by=tfconf.__file__)")
    result = sh.run(*apply(pythons["new"], "--", pythons[release], script), env={"TF_CPP_MAX_VLOG_LEVEL": "10"})
    assert not is_this_tfconf(result.seen["by"])
    assert result.seen["level"] == "10"
    assert result.warnings == []


POOL = """
    import multiprocessing, sys

    def work(together):
        gpus = touch_gpus()
        tell(gpus=gpus, mask=os.environ["CUDA_VISIBLE_DEVICES"], executor=sys.modules["tfconf"].__file__)
        together.wait(300)

    if __name__ == "__main__":
        from concurrent.futures import ProcessPoolExecutor
        spawn = multiprocessing.get_context("spawn")
        with spawn.Manager() as manager:
            together = manager.Barrier(2)
            spawn.set_executable(sys.argv[1])
            with ProcessPoolExecutor(2, spawn) as pool:
                list(pool.map(work, [together] * 2))
"""


@pytest.mark.gpu
@pytest.mark.parametrize(("parent", "workers"), [("1.1.0", "new"), ("new", "1.1.0")])
def test_workers_of_another_release_than_their_parent_get_a_card_each(sh, pythons, parent, workers):
    sh.gpus("12288,12288")
    result = sh.run(*apply(pythons[parent], "pool", "--", pythons[parent], sh.script(POOL), pythons[workers]))
    assert sorted(seen["mask"] for seen in result.each_seen) == [uuid(0), uuid(1)]
    assert [is_this_tfconf(seen["executor"]) for seen in result.each_seen] == [workers == "new"] * 2
    assert sorted(sh.driver_log("context")) == [(0, 0), (1, 0)]
    assert result.warnings == []


@pytest.mark.parametrize(("first", "second"), BOTH_ORDERS)
def test_leases_exclude_each_other(sh, pythons, first, second):
    sh.gpus("1024,1024")
    assert sh.start(*apply(pythons[first], *FREE, *HOLD)).stdout.readline().strip() == uuid(0)
    assert sh.run(*apply(pythons[second], *FREE, *SHOW)).out.strip() == uuid(1)


@pytest.mark.parametrize("release", RELEASES)
def test_the_lease_of_an_earlier_release_is_seen_by_looking(sh, pythons, release):
    sh.gpus("1024,1024")
    assert sh.start(*apply(pythons[release], *FREE, *HOLD)).stdout.readline().strip() == uuid(0)
    assert "1 of 2 GPUs on this host idle now; card 0 is leased" in sh.tfconf("apply", *FREE, "--dry-run").out
    assert leases.leased_by_others([uuid(0), uuid(1)], "this job", sh.env["TFCONF_LEASE_DIR"]) == [uuid(0)]


@pytest.mark.parametrize(("outer", "inner"), BOTH_ORDERS)
def test_a_lease_is_handed_down_across_exec(sh, pythons, outer, inner):
    sh.gpus("1024,1024")
    job = sh.start(*apply(pythons[outer], *FREE, "--", *apply(pythons[inner], *FREE, *HOLD)))
    assert job.stdout.readline().strip() == uuid(0)
    assert sh.run(*apply(pythons["new"], *FREE, *SHOW)).out.strip() == uuid(1)
    job.kill()
    assert sh.finish(job, code=None).err == ""


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "newer", ["preload.libraries=[{path: libx.so, scope: local}]", "runtime.precision=auto", "data.threads=2"]
)
def test_what_the_first_release_would_misread_asks_for_an_upgrade(sh, pythons, newer):
    compile_c(sh.folder / "libx.so", "int x;")
    command = apply(pythons["new"], "--set", newer, "--", pythons["1.0.0"], "-c", "import tensorflow; print('ran')")
    result = sh.run(*command, code=1)
    assert newer.partition("=")[0] in result.err
    assert "upgrade it here" in result.err
    assert result.out == ""
