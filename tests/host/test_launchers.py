import json

import pytest

from tfconf.host.launchers import detect

from support.plans import plan, refusal
from support.shell import SUPPORT, worker


def four(prefix):
    return dict(zip([f"{prefix}{name}" for name in ("LOCAL_RANK", "LOCAL_SIZE", "RANK", "SIZE")], "1256", strict=True))


SLURM = {"SLURM_LOCALID": "1", "SLURM_STEP_TASKS_PER_NODE": "1(x4),2", "SLURM_NODEID": "4", "SLURM_PROCID": "5"}
SLURM |= {"SLURM_STEP_NUM_TASKS": "6", "SLURM_STEP_NODELIST": "a[08-10],b,c1"}
# Outermost first.
LAUNCHERS = {
    "Slurm": SLURM,
    "MPICH": {"MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2", "PMI_RANK": "5", "PMI_SIZE": "6"},
    "MVAPICH2": four("MV2_COMM_WORLD_"),
    "Open MPI": four("OMPI_COMM_WORLD_"),
    "torchrun": worker(1, 2) | {"RANK": "5", "WORLD_SIZE": "6"},
    "Horovod": four("HOROVOD_"),
}


def test_each_launcher_is_read_and_the_innermost_wins():
    environ = {}
    for name, variables in LAUNCHERS.items():
        environ |= variables
        assert detect(variables) == detect(environ) == (name, 1, 2, 5, 6)
    replacement = {"PYTEST_XDIST_WORKER": "gw4", "PYTEST_XDIST_WORKER_COUNT": "3"}
    assert detect(environ | replacement) == ("pytest-xdist", 1, 3, 1, 3)


def test_a_batch_script_is_not_a_worker():
    assert detect({"SLURM_LOCALID": "0", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}) is None


@pytest.mark.parametrize(
    ("environ", "named"),
    [
        (worker(4, 2), "local rank 4 is not below the local size 2"),
        (worker("x", 2), 'LOCAL_RANK="x"'),
        (worker(0, 0), "local size 0"),
        (worker(0, 4) | {"WORLD_SIZE": "2"}, "a world of 2"),
        (SLURM | {"SLURM_NODEID": "9"}, "node 9"),
    ],
)
def test_nonsense_stops_only_a_profile_that_needs_a_rank(environ, named):
    assert named in refusal(plan, "cpu", environ)
    assert plan("default", environ).variables["TF_CPP_MIN_LOG_LEVEL"] == "1"


def test_tf_config_from_slurm():
    config = json.loads(plan({"cluster.workers": "slurm"}, SLURM).variables["TF_CONFIG"])
    addresses = config["cluster"]["worker"]
    assert [address.split(":")[0] for address in addresses] == ["a08", "a09", "a10", "b", "c1", "c1"]
    assert len(set(addresses)) == 6
    assert config["task"] == {"type": "worker", "index": 5}


def test_a_list_of_workers_must_fit_the_world():
    assert "2 workers listed, but torchrun started 3" in refusal(
        plan, {"cluster.workers": ["a:1", "b:1"]}, worker(0, 3)
    )


def tf_config(role, index, name="cluster", members=("a:1", "b:1")):
    return json.dumps({name: {"worker": members}, "task": {"type": role, "index": index}})


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("{'cluster': 1}", "not valid JSON"),
        (tf_config("worker", 0, members=["a:1", "a:01"]), "it lists a:1 twice"),
        (json.dumps({"cluster": {"chief": ["a:1"], "worker": {"0": "a:1"}}}), "it lists a:1 twice"),
        *((tf_config("worker", 0, members=bad), "as host:port") for bad in (["a:70000"], ["a/b:1"], "a:1", 7)),
        (tf_config("chief", 0), '"chief" is not in the cluster, which has worker'),
        (tf_config("worker", 2), 'index is 2, but the role "worker" has 2 tasks'),
    ],
)
def test_a_broken_tf_config_is_named(text, named):
    assert named in refusal(plan, {"cluster.workers": "slurm"}, {"TF_CONFIG": text})
    assert named in str(plan("default", {"TF_CONFIG": text}).warnings[0])


@pytest.mark.parametrize("text", [tf_config("evaluator", 0), tf_config("worker", 7, "sparseCluster", {"7": "a:1"})])
def test_kubeflows_forms_are_kept(text):
    planned = plan({"cluster.workers": "slurm"}, {"TF_CONFIG": text})
    assert (planned.variables, planned.warnings) == ({}, [])


@pytest.mark.parametrize(("role", "servers"), [("ps", ["ps-1:2222"]), ("chief", [])])
def test_a_sparse_cluster_need_not_number_the_task(role, servers):
    text = json.dumps({"sparseCluster": {"worker": {}, "ps": servers}, "task": {"type": role, "index": 1}})
    planned = plan({"cluster.workers": "slurm"}, {"TF_CONFIG": text})
    assert (planned.variables, planned.warnings) == ({}, [])


def test_a_sparse_cluster_must_hold_its_own_worker():
    text = tf_config("worker", 3, "sparseCluster", {"7": "a:1"})
    assert "the task's index is 3" in refusal(plan, {"cluster.workers": "slurm"}, {"TF_CONFIG": text})


def test_an_interactive_shell_is_one_worker():
    shell = {"SLURM_LOCALID": "0", "SLURM_PROCID": "0", "SLURM_STEP_TASKS_PER_NODE": "8", "SLURM_PTY_PORT": "40000"}
    limits = [plan({"memory.limit": "auto"}, environ, gpus=1).decisions["memory.limit"] for environ in (shell, {})]
    assert limits[0] == limits[1]
    assert detect(shell | worker(1, 2)).launcher == "torchrun"


@pytest.mark.slurm
def test_a_step_started_from_an_interactive_shell_has_workers_again(sh):
    sh.write("who.py", "import os, tfconf.host.launchers as l; w = l.detect(os.environ); print(w and w.local_size)")
    sh.write(
        "shell", '[ "$SLURM_PROCID" = 0 ] || exit 0\npython who.py >outer\nsrun --overlap -n2 python who.py >inner'
    )
    on_terminal = "import pty; pty.spawn('srun -n4 --pty sh shell'.split())"
    sh.run(SUPPORT / "one-node-slurm", "1", "python", "-c", on_terminal)
    assert [(sh.folder / name).read_text().split() for name in ("outer", "inner")] == [["None"], ["2", "2"]]
