"""Open MPI on two hosts, with tfconf outside mpirun."""

import os
import shutil

import pytest

from support.shell import ROOT

pytestmark = [pytest.mark.mpi, pytest.mark.root, pytest.mark.two_cpus, pytest.mark.without_keras]
BOTH = "mpirun -H alpha,beta"
SHOW = """sh -c 'echo $(uname -n) threads=$TF_NUM_INTRAOP_THREADS mask=$CUDA_VISIBLE_DEVICES $TOKEN'"""
AUTO = "tfconf apply --set threads.intra_op=auto"


def lines(result):
    return sorted(result.out.splitlines())


@pytest.mark.parametrize("command", [f"{BOTH} {SHOW}", "sh job.sh", "python job.py"], ids=["itself", "sh", "python"])
def test_every_rank_gets_the_profile_and_plans_for_its_host(sh, hosts, command):
    sh.write("job.sh", f"{BOTH} -x TF_NUM_INTRAOP_THREADS {SHOW}")
    sh.write("job.py", f"import os; os.system({f'{BOTH} {SHOW}'!r})")
    result = hosts.run(f"{AUTO} --set env.TOKEN=hunter2 -- {command}")
    assert lines(result) == ["alpha threads=2 mask= hunter2", "beta threads=1 mask= hunter2"]
    assert result.warnings == []
    on_ssh_command_line = (sh.folder / "ssh.log").read_text()
    assert "orte_fork_agent" in on_ssh_command_line
    assert "hunter2" not in on_ssh_command_line


def test_the_launching_host_needs_no_card_and_a_workers_host_is_judged(hosts):
    hosts.cards["alpha"] = ""
    result = hosts.run(f"tfconf apply gpu-prod -- mpirun -H beta {SHOW}; tfconf apply gpu-prod -- {BOTH} true", code=1)
    assert result.out == "beta threads=1 mask=\n"
    assert "no usable GPU" in result.err
    assert "(on alpha)" in result.err


def test_the_ranks_of_each_host_share_one_lease(sh, hosts):
    hosts.cards = {"alpha": "12288:9000,12288,12288", "beta": "6144,6144"}
    # Each rank stays until all four have their cards.
    sh.write("rank", f"{SHOW}; touch in.$OMPI_COMM_WORLD_RANK; until [ $(ls in.* | wc -l) = 4 ]; do sleep 0.1; done")
    result = hosts.run("tfconf apply --set gpus.visible=free -- mpirun -H alpha:2,beta:2 sh rank")
    assert lines(result) == ["alpha threads= mask=1"] * 2 + ["beta threads= mask=0"] * 2


def test_a_path_with_a_space_and_a_host_without_it(sh, hosts):
    folder = sh.folder / "my tools"
    for name in ("tfconf", "schemas"):
        shutil.copytree(ROOT / name, folder / name)
    apply = f"(cd '{folder}' && python -m tfconf apply --set threads.intra_op=auto -- {BOTH} --wdir /tmp {SHOW})"
    result = hosts.run(f"{apply} >first; export HIDE='{folder}'; {apply}", code=127)
    assert sorted((sh.folder / "first").read_text().splitlines()) == ["alpha threads=2 mask=", "beta threads=1 mask="]
    assert f"tfconf: error: beta has no tfconf at {folder}/tfconf" in result.err
    assert "use `mpirun tfconf apply PROFILE -- ...`" in result.err


@pytest.mark.parametrize(
    "how",
    [
        "export OMPI_MCA_orte_fork_agent='env TOKEN=mine'",
        "set -- --mca orte_fork_agent 'env TOKEN=mine'",
        "mkdir ~/.openmpi; echo 'orte_fork_agent = env TOKEN=mine' >~/.openmpi/mca-params.conf",
    ],
    ids=["variable", "option", "file"],
)
def test_the_users_own_fork_agent_is_left_alone(hosts, how):
    result = hosts.run(f'{how}; {AUTO} -- {BOTH} "$@" {SHOW}')
    assert lines(result)[0] == "alpha threads= mask= mine"
    [warning] = result.warnings
    assert "mpirun has a fork agent of your own; use `mpirun tfconf apply PROFILE -- ...`" in warning


def test_a_rank_warns_that_the_variable_stays_on_its_host(hosts):
    rank = "tfconf apply -- true"
    result = hosts.run(f"export TFCONF_PROFILE=cpu; {BOTH} -x TFCONF_PROFILE {rank}; echo then >&2; {BOTH} {rank}")
    assert result.err.startswith("then\n")
    [warning] = result.warnings
    assert "only to the ranks on alpha, and not to the 1 on other hosts" in warning


@pytest.mark.tensorflow
def test_a_python_rank_warns_before_it_could_wait(sh, hosts):
    script = sh.script("import sys\nif os.uname().nodename == 'alpha':\n import tensorflow; sys.exit('imported')")
    result = hosts.run(f"TFCONF_PROFILE=cpu {BOTH} python {script}", code=1)
    assert result.err.index("pass -x TFCONF_PROFILE to mpirun") < result.err.index("imported")


def test_a_list_in_the_wrong_order_is_named(hosts):
    def apply(workers):
        return f"tfconf apply --set 'cluster.workers=[{workers}]' -- {BOTH} true"

    result = hosts.run(f"{apply('10.77.0.1:1, 10.77.0.2:1')}; {apply('beta:23456, alpha:23456')}")
    first, second = sorted(result.warnings)
    assert "rank 0 runs on alpha, but its address in the list is beta:23456" in first
    assert "rank 1 runs on beta, but its address in the list is alpha:23456" in second


def test_on_one_host_a_rank_starts_as_it_does_without_tfconf(sh, mpirun):
    report = 'echo "$@"; greet; exec ls /proc/self/fd'
    os.chmod(sh.write("in-this-folder", f"#!/bin/bash\n{report}"), 0o755)
    command, env = [*mpirun[:-1], "1", "in-this-folder", "a  b", "$x"], {"BASH_FUNC_greet%%": "() { echo hello; }"}
    bare, ours = (sh.run(*prefix, *command, env=env).out.splitlines() for prefix in ([], ["tfconf", "apply", "--"]))
    assert ours == bare
    assert ours[:2] == ["a  b $x", "hello"]


def test_on_one_host_the_ranks_share_the_jobs_lease(sh, mpirun):
    sh.gpus("12288:9000,12288,12288")
    result = sh.tfconf("apply", "--set", "gpus.visible=free", "--", *mpirun, "printenv", "CUDA_VISIBLE_DEVICES")
    assert result.out.split() == ["1"] * 2
