"""Real launchers."""

import os

import pytest

from support.distributed import DEFINE_ALL_REDUCE
from support.shell import ROOT, SUPPORT

pytestmark = pytest.mark.without_keras
PROFILE = "gpus: {visible: rank}\nmemory: {limit: 1024}\nthreads: {intra_op: auto, affinity: auto}"
PLACEMENT = """
import tensorflow as tf
gpus = touch_gpus()
rank = next(os.environ[name] for name in ("OMPI_COMM_WORLD_RANK", "PYTEST_XDIST_WORKER") if name in os.environ)
tell(rank=rank, gpus=gpus, mask=os.environ["CUDA_VISIBLE_DEVICES"], cpus=affinities(),
     threads=tf.config.threading.get_intra_op_parallelism_threads())
"""
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]


def assert_placed_apart(sh, result):
    first, second = sorted(result.each_seen, key=lambda seen: seen["rank"])[:: len(result.each_seen) - 1]
    assert [(seen["gpus"], seen["mask"]) for seen in (first, second)] == [(1, "0"), (1, "1")]
    assert set(sh.driver_log("alloc")) == {(0, 1024), (1, 1024)}
    [ours], [theirs] = first["cpus"], second["cpus"]
    assert not set(ours) & set(theirs)
    assert 1 <= first["threads"] <= len(ours)
    assert result.warnings == []


@pytest.mark.gpu
@pytest.mark.mpi
@pytest.mark.two_cpus
def test_mpirun_inside_apply_places_each_rank_and_its_child(sh, loopback):
    sh.gpus("12288,12288")
    command = ["tfconf", "apply", sh.write("p.yaml", PROFILE), "--", *MPIRUN, "--bind-to", "none"]
    child = sh.script(PLACEMENT)
    result = sh.run(*command, "python", sh.script(f"{PLACEMENT}os.system('python {child}')"), env=loopback)
    assert_placed_apart(sh, result)
    by_rank = sorted(result.each_seen, key=lambda seen: seen["rank"])
    assert by_rank[::2] == by_rank[1::2]  # each child is placed as its parent is


@pytest.mark.mpi
@pytest.mark.two_cpus
def test_mpiruns_own_binding_is_kept(sh, loopback):
    mpirun, script = [*MPIRUN, "--bind-to", "hwthread"], sh.script("tell(cpus=affinities())")
    bound = sh.run(*mpirun, "python", script, env=loopback).each_seen
    ours = sh.run(*mpirun, "tfconf", "apply", "--set", "threads.affinity=auto", "--", "python", script, env=loopback)
    assert sorted(map(str, ours.each_seen)) == sorted(map(str, bound))
    assert bound[0] != bound[1]


@pytest.mark.mpi
def test_every_rank_fails_with_both_counts(sh, loopback):
    sh.gpus("12288,12288")
    job = "tfconf apply --set gpus.visible=rank -- echo ran; echo $?"
    result = sh.run(*MPIRUN[:-1], "4", "sh", "-c", job, env=loopback)
    assert result.out == "1\n" * 4
    assert result.err.count("4 local workers with 1 GPU each, but only 2 GPUs") == 4


@pytest.mark.gpu
@pytest.mark.two_cpus
def test_xdist(sh):
    sh.gpus("12288,12288")
    script = sh.script(PLACEMENT)
    sh.write("test_it.py", f"import runpy\ndef test_it():\n    runpy.run_path({script!r})")
    command = ["pytest", "-n", "2", "--dist", "each", "-rP"]
    assert_placed_apart(sh, sh.run(*command, env={"TFCONF_PROFILE": sh.write("p.yaml", PROFILE)}))


@pytest.mark.slurm
def test_slurm_tasks_keep_or_divide_their_gpus(sh):
    sh.gpus("12288,12288,12288,12288")
    sh.write("show", "#!/bin/sh\nexec tfconf apply --set gpus.visible=rank -- printenv CUDA_VISIBLE_DEVICES")
    os.chmod(sh.folder / "show", 0o755)
    steps = """
        srun -l -n2 --gpus-per-task=1 ./show | sort > bound
        srun -l -n2 --gres=gpu:4 ./show | sort > shared
        srun -n2 --gres=gpu:1 ./show 2> short
        sbatch --wait -n2 --gres=gpu:2 -o batch show
    """
    sh.run(SUPPORT / "one-node-slurm", "4", "sh", "-c", steps)
    assert (sh.folder / "bound").read_text() == "0: 0\n1: 1\n"
    assert (sh.folder / "shared").read_text() == "0: 0,1\n1: 2,3\n"
    assert "2 local workers with 1 GPU each, but only 1 GPU" in (sh.folder / "short").read_text()
    assert (sh.folder / "batch").read_text() == "0,1\n"


ALL_REDUCE = f"""
{DEFINE_ALL_REDUCE}
tell(total=float(all_reduce()))
"""


@pytest.mark.tensorflow
@pytest.mark.slurm
def test_an_all_reduce_from_slurm(sh, loopback):
    job = ["srun", "-n2", "tfconf", "apply", ROOT / "examples/slurm.yaml", "--", "python", sh.script(ALL_REDUCE)]
    preload = f"LD_PRELOAD={loopback['LD_PRELOAD']}"
    assert sh.run(SUPPORT / "one-node-slurm", "1", "env", preload, *job).each_seen == [{"total": 11}] * 2
