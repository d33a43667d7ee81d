"""Two hosts form one TensorFlow cluster, under each launcher."""

import re

import pytest

from support.distributed import DEFINE_ALL_REDUCE
from support.shell import ROOT

pytestmark = [pytest.mark.tensorflow, pytest.mark.root, pytest.mark.two_cpus]
ALL_REDUCE = f"""
{DEFINE_ALL_REDUCE}
tell(host=os.uname().nodename, total=float(all_reduce()),
     threads=tf.config.threading.get_intra_op_parallelism_threads())
"""
MPIRUN, SRUN = "mpirun -H alpha,beta", "srun -N2 -c2"


@pytest.mark.parametrize(
    ("command", "workers"),
    [
        pytest.param(f"APPLY {MPIRUN}", "[alpha:23456, beta:23456]", marks=pytest.mark.mpi, id="outside-mpirun"),
        pytest.param(f"APPLY {SRUN}", "slurm", marks=pytest.mark.slurm, id="outside-srun"),
    ],
)
@pytest.mark.without_keras
def test_an_all_reduce_across_two_hosts(sh, hosts, command, workers):
    sh.write("p.yaml", f"extends: cpu\ncluster: {{workers: {workers}}}")
    command = command.replace("APPLY", "tfconf apply p.yaml --")
    result = hosts.run(f"{command} python {sh.script(ALL_REDUCE)}", slurm="srun" in command)
    assert sorted(result.each_seen, key=lambda seen: seen["host"]) == [
        {"host": "alpha", "total": 11, "threads": 2},
        {"host": "beta", "total": 11, "threads": 1},
    ]
    assert result.warnings == []


@pytest.mark.mpi
def test_the_example_trains_one_model_on_two_hosts(sh, hosts):
    sh.import_quickly()
    hosts.cards = dict.fromkeys(hosts.cards, "")  # The simulated cards do not compute.
    examples = ROOT / "examples"
    apply = f"tfconf apply {examples}/mpi.yaml --set cluster.workers=mpi --"
    result = hosts.run(f"{apply} {MPIRUN} python {examples}/train_multi_worker.py")
    first, second = sorted(re.findall(r"worker (\d) of 2: accuracy (\S+), weights sum to (\S+)", result.out))
    assert float(first[1]) > 0.9
    assert first[2] == second[2]
    assert result.warnings == []
