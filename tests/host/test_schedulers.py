"""Batch schedulers and unknown launchers, from their variables."""

import pytest

from tfconf.host import launchers

from support.plans import plan, save
from support.shell import worker

STEP = {"SLURM_LOCALID": "0", "SLURM_STEP_TASKS_PER_NODE": "2", "SLURM_STEP_NUM_TASKS": "2"}
ONLINE = {"sys/devices/system/cpu/online": "0-63"}


def ranks(local_size):
    return {"OMPI_COMM_WORLD_LOCAL_RANK": "0", "OMPI_COMM_WORLD_LOCAL_SIZE": str(local_size)}


def variables(text):
    return dict(word.split("=") for word in text.split())


# Each of these returns a job's environment, and the text of its file /nodes. The hosts are n1 and n2.
def grid_engine(**slots):
    environ = variables("SGE_ROOT=/opt/sge JOB_ID=7 JOB_NAME=train QUEUE=all.q PE=mpi ENVIRONMENT=BATCH")
    environ |= variables(f"NSLOTS={sum(slots.values())} NHOSTS={len(slots)} NQUEUES={len(slots)} PE_HOSTFILE=/nodes")
    return environ, "".join(f"{host}.lab {count} all.q@{host}.lab UNDEFINED\n" for host, count in slots.items())


def lsf(cores=0, **slots):
    """`cores` is the N of affinity[core(N)]. Without it, the affinity file is empty."""
    tasks = [(host, task) for host, count in slots.items() for task in range(count)]
    environ = variables(f"LSB_JOBID=7 LSB_QUEUE=normal LSB_DJOB_NUMPROC={len(tasks)} LSB_AFFINITY_HOSTFILE=/nodes")
    environ["LSB_HOSTS"] = " ".join(host for host, _ in tasks)
    environ["LSB_MCPU_HOSTS"] = "".join(f"{host} {count} " for host, count in slots.items())
    lines = [f"{host} {','.join(map(str, range(task * cores, (task + 1) * cores)))}\n" for host, task in tasks]
    return environ, "".join(lines) if cores else ""


def pbs(text, lines):
    common = "PBS_JOBID=7.server PBS_JOBNAME=train PBS_QUEUE=workq PBS_ENVIRONMENT=PBS_BATCH PBS_NODEFILE=/nodes"
    return variables(f"{common} {text}"), "".join(f"{host}\n" * count for host, count in lines.items())


def pbs_pro(ncpus, **lines):
    return pbs(f"NCPUS={ncpus} OMP_NUM_THREADS={ncpus} PBS_TASKNUM=1", lines)


def torque(**ppn):
    return pbs(f"PBS_NUM_PPN={ppn['n1']} PBS_NP={sum(ppn.values())} PBS_NUM_NODES={len(ppn)} PBS_VNODENUM=0", ppn)


def htcondor(cpus):
    counts = f"PYTHON_CPU_COUNT={cpus} OMP_NUM_THREADS={cpus} MKL_NUM_THREADS={cpus} TF_NUM_THREADS={cpus}"
    return variables(f"BATCH_SYSTEM=HTCondor _CONDOR_SLOT=slot1_3 _CONDOR_SCRATCH_DIR=/scratch {counts}"), ""


def slurm(text):
    """The job is `sbatch -N2` with 8 CPUs on n1 and 4 on n2. The text is what the script or the task adds."""
    job = "SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-2] SLURM_JOB_NUM_NODES=2 SLURM_JOB_CPUS_PER_NODE=8,4"
    first = "SLURM_NODEID=0 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_GTIDS=0 SLURM_CPUS_ON_NODE=8"
    return variables(f"{job} SLURM_NTASKS=3 SLURM_TASKS_PER_NODE=2,1 SLURM_CPUS_PER_TASK=4 {first} {text}"), ""


SRUN = "SLURM_STEP_ID=0 SLURM_STEP_NODELIST=n[1-2] SLURM_STEP_NUM_TASKS=3 SLURM_STEP_TASKS_PER_NODE=2,1"


@pytest.fixture
def run_on(tmp_path, monkeypatch):
    """Returns a function that plans a job on a host of 64 CPUs, and gives its threads and its warnings."""

    def run_on(host, job, extra=None, has_file=True, **machine):
        monkeypatch.setattr(launchers, "own_host", lambda: host)
        save(tmp_path, ONLINE | ({"nodes": job[1]} if has_file else {}))
        environ = job[0] | (extra or {})
        return threads(environ, root=tmp_path, **machine), warnings(environ, root=tmp_path, **machine)

    return run_on


def threads(environ, **machine):
    return plan("container", environ, **{"cpus": 64} | machine).decisions["threads.intra_op"]


def warnings(environ, profile="container", **machine):
    return [warning.message for warning in plan(profile, environ, **{"cpus": 64} | machine).warnings]


@pytest.mark.parametrize(
    ("host", "job", "extra", "count", "variable"),
    [
        ("n1", grid_engine(n1=8, n2=4), {}, 8, "PE_HOSTFILE"),
        ("n2", grid_engine(n1=8, n2=4), ranks(2), 2, "PE_HOSTFILE"),
        ("n1", ({"NSLOTS": "4"}, ""), ranks(2), 2, "NSLOTS"),
        ("n1", lsf(n1=8, n2=4), {}, 8, "LSB_MCPU_HOSTS"),
        ("n2", lsf(n1=8, n2=4), {}, 4, "LSB_MCPU_HOSTS"),
        ("n1", ({"LSB_DJOB_NUMPROC": "4"}, ""), {}, 4, "LSB_DJOB_NUMPROC"),
        ("n1", lsf(32, n1=2), {}, 64, None),
        ("n1", lsf(8, n1=2, n2=1), {}, 16, "LSB_AFFINITY_HOSTFILE"),
        ("n2", lsf(8, n1=2, n2=1), {}, 8, "LSB_AFFINITY_HOSTFILE"),
        ("n1", lsf(n1=1), {"LSB_BIND_CPU_LIST": "0,1,2,3"}, 4, "LSB_BIND_CPU_LIST"),
        pytest.param("n1", pbs_pro(4, n1=4), {}, 16, "NCPUS", id="select=4:ncpus=4, one process"),
        pytest.param("n1", pbs_pro(4, n1=4), ranks(4), 4, "NCPUS", id="select=1:ncpus=16:mpiprocs=4:ompthreads=4"),
        # select=1:ncpus=16:mpiprocs=4 looks exactly the same, so it gets as much.
        pytest.param("n1", pbs_pro(16, n1=4), ranks(4), 16, None, id="select=4:ncpus=16"),
        pytest.param("n1", pbs_pro(16, n1=4), ranks(4) | {"NSLOTS": "16"}, 4, "NSLOTS", id="the user gives the count"),
        ("n1", pbs_pro(8, n1=1, n2=1), ranks(2), 4, "NCPUS"),
        ("n1", pbs_pro(8, n1=1), {"PBS_NUM_PPN": "8"}, 8, "NCPUS"),
        ("n1", torque(n1=2, n2=8), {}, 2, "PBS_NODEFILE"),
        ("n2", torque(n1=2, n2=8), {}, 8, "PBS_NODEFILE"),
        ("n1", ({"PBS_NUM_PPN": "6"}, ""), {}, 6, "PBS_NUM_PPN"),
        ("n1", htcondor(4), {}, 4, "PYTHON_CPU_COUNT"),
        ("n1", slurm(""), {}, 8, "SLURM_CPUS_ON_NODE"),
        ("n1", slurm(""), ranks(2), 4, "SLURM_CPUS_ON_NODE"),
        ("n1", slurm(f"{SRUN} SLURM_GTIDS=0,1"), {}, 4, "SLURM_CPUS_PER_TASK"),
        ("n1", slurm(f"{SRUN} SLURM_GTIDS=0,1"), worker(0, 2), 2, "SLURM_CPUS_PER_TASK"),
        ("n2", slurm(f"{SRUN} SLURM_NODEID=1 SLURM_PROCID=2 SLURM_GTIDS=2 SLURM_CPUS_ON_NODE=4"), {}, 4, None),
        ("n1", (STEP | {"SLURM_CPUS_ON_NODE": "4"}, ""), {}, 2, "SLURM_CPUS_ON_NODE"),
        pytest.param("n1", slurm("SLURM_STEP_TASKS_PER_NODE=4"), {}, 8, "SLURM_CPUS_ON_NODE", id="sbatch in a step"),
    ],
)
def test_a_schedulers_count_bounds_auto(run_on, host, job, extra, count, variable):
    decision, warned = run_on(host, job, extra)
    assert (decision.value, warned) == (count, [])
    assert not variable or f"({variable})" in decision.reason


@pytest.mark.parametrize(
    ("job", "count", "warning"),
    [
        (grid_engine(n1=8, n2=4), 6, "NSLOTS counts the CPUs of all the job's hosts"),
        (torque(n1=2, n2=8), 5, "PBS_NP counts the CPUs of all the job's hosts"),
        (pbs_pro(4, n1=2, n2=2), 4, None),
        (lsf(n1=8, n2=4), 2, None),
    ],
)
def test_a_later_host_without_the_node_file_gets_no_less_than_its_grant(run_on, job, count, warning):
    later_rank = ranks(2) | {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4"}
    decision, warned = run_on("n2", job, later_rank, has_file=False)
    assert decision.value == count
    assert [text.partition(",")[0] for text in warned] == ([warning] if warning else [])


@pytest.mark.parametrize("text", [b"\xff\0\xfe", "other 4\n", None], ids=["bytes", "another host", "a folder"])
@pytest.mark.parametrize(
    ("job", "count"), [(grid_engine(n1=8, n2=4), 12), (torque(n1=2, n2=8), 10), (lsf(n1=4), 4), (pbs_pro(4, n1=1), 4)]
)
def test_a_bad_node_file_is_ignored_with_one_warning(run_on, tmp_path, job, count, text):
    if text is None:
        (tmp_path / "nodes").mkdir()
    decision, [warning] = run_on("n1", (job[0], text), has_file=text is not None)
    assert decision.value == count
    assert '="/nodes"' in warning


@pytest.mark.parametrize("text", ["n1", "n1 many", "n1 0-99999999999", "n1 " + "9" * 5000])
@pytest.mark.parametrize("job", [grid_engine(n1=4), lsf(n1=4)])
def test_a_bad_count_in_a_node_file_is_ignored(run_on, job, text):
    decision, [warning] = run_on("n1", (job[0], text))
    assert decision.value == 4
    assert "does not list this host in the scheduler's format" in warning


@pytest.mark.parametrize("job", [grid_engine(n1=2), lsf(n1=2), pbs_pro(2, n1=1), torque(n1=2), htcondor(2), slurm("")])
def test_the_kernel_is_believed_where_it_has_bound_the_job(run_on, job):
    decision, warned = run_on("n1", job, cpus=32)
    assert (decision.value, warned) == (32, [])


def test_a_socket_that_mpirun_gives_a_rank_is_no_grant(run_on):
    assert run_on("n1", grid_engine(n1=4), ranks(2), cpus=32)[0].value == 2


@pytest.mark.parametrize("environ", [{"NCPUS": "4"}, {"PYTHON_CPU_COUNT": "4"}, {"NSLOTS": "640"}])
def test_a_count_that_is_no_schedulers_or_no_limit_changes_nothing(environ):
    assert threads(environ).value == 64


def test_a_count_does_not_shrink_the_pool_of_tf_data():
    assert plan("container", {"NSLOTS": "2"}, cpus=64).decisions["data.threads"].value == 64


def test_one_slot_is_warned_of_once():
    [warning] = warnings({"NSLOTS": "1"})
    assert "auto is 1 thread, by the batch job's NSLOTS, on a host with 64 CPUs" in warning
    assert warnings({"NSLOTS": "2"} | worker(1, 2)) == []
    assert warnings({"NSLOTS": "1"}, cpus=1) == []
    assert warnings({"NSLOTS": "1"}, "default") == []


@pytest.mark.parametrize("text", ["four", "0", "-2", "2.5", "9" * 30, "\N{SUPERSCRIPT TWO}"])
def test_a_count_that_is_not_a_number_is_ignored(text):
    assert threads({"NSLOTS": text}).value == 64
    assert warnings({"NSLOTS": text}) == [
        f'NSLOTS="{text}" is not a number of CPUs, so auto ignores it; correct or unset it'
    ]


def test_an_unknown_scheduler_gives_a_warning_unless_it_binds(tmp_path):
    save(tmp_path, ONLINE)
    job = {"OAR_JOB_ID": "12"}
    [warning] = warnings(job, root=tmp_path)
    assert warning.startswith("OAR_JOB_ID shows a batch job whose count of CPUs tfconf cannot find")
    assert warnings(job, root=tmp_path, cpus=4) == []
    assert warnings(job | {"NSLOTS": "4"}, root=tmp_path) == []
    assert warnings({"CI": "true", "CI_JOB_ID": "12"}, root=tmp_path) == []


@pytest.mark.parametrize("variable", ["JSM_NAMESPACE_LOCAL_RANK", "FLUX_TASK_LOCAL_ID", "PMIX_RANK"])
def test_an_unknown_launcher_gives_a_warning(variable):
    [warning] = warnings({variable: "1"})
    assert warning.startswith(f"{variable} shows a launcher that tfconf does not know")
    assert warnings({variable: "1"} | worker(1, 2)) == []
    assert warnings({variable: "1"}, "default") == []


def test_crays_launcher():
    cray = {"PMI_LOCAL_RANK": "1", "PMI_LOCAL_SIZE": "2"}
    assert str(launchers.detect(cray)) == "HPE Cray worker 1 of 2 on this host"
    assert launchers.detect(cray | {"PMI_RANK": "5", "PMI_SIZE": "6"}) == ("HPE Cray", 1, 2, 5, 6)
    assert launchers.detect(cray | {"PMI_RANK": "5"}).rank == 5
    assert launchers.detect(cray | STEP).launcher == "Slurm"
    assert threads(cray).value == 32
    pals = {"PALS_LOCAL_RANKID": "1", "PALS_LOCAL_SIZE": "2", "PALS_RANKID": "5", "PMIX_RANK": "5"}
    assert launchers.detect(pals)[:4] == ("HPE Cray", 1, 2, 5)
    assert (threads(pals).value, warnings(pals)) == (32, [])
