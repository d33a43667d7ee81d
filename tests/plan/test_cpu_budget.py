import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfconf.host.machine import memory_limit_mib
from tfconf.plan.context import own_cpus

from support.plans import plan, refusal, save
from support.shell import worker

AUTO = {"threads": {"intra_op": "auto", "affinity": "auto"}}


def v1(own, parent):
    files = {
        "proc/self/cgroup": "4:cpu,cpuacct:/pod/box\n3:memory:/other",
        "proc/self/mountinfo": "1 0 0:1 / /sys/fs/cgroup/cpu rw shared:1 - cgroup cgroup rw,cpu,cpuacct",
    }
    for folder, cpus in (("pod/box", own), ("pod", parent)):
        files[f"sys/fs/cgroup/cpu/{folder}/cpu.cfs_quota_us"] = f"{int(cpus * 100000) if cpus else -1}\n"
        files[f"sys/fs/cgroup/cpu/{folder}/cpu.cfs_period_us"] = "100000\n"
    return files


def v2(own, parent):
    files = {"proc/self/cgroup": "0::/pod/box", "proc/self/mountinfo": "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 none rw"}
    for folder, cpus in (("pod/box", own), ("pod", parent)):
        files[f"sys/fs/cgroup/{folder}/cpu.max"] = f"{int(cpus * 100000) if cpus else 'max'} 100000\n"
    return files


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize(
    ("own", "parent", "threads", "reason"),
    [
        (0.5, None, 1, "never below 1"),
        (2.5, None, 2, "quota of 2.5 CPUs"),
        (None, None, 8, "8 CPUs in the affinity mask"),
        (6, 3, 3, "/pod/cpu."),
        (16, None, 8, "affinity mask"),
    ],
)
def test_the_tightest_quota_bounds_the_threads(tmp_path, version, own, parent, threads, reason):
    save(tmp_path, version(own, parent))
    decision = plan(AUTO, root=tmp_path).decisions["threads.intra_op"]
    assert decision.value == threads
    assert reason in decision.reason


def test_a_container_sees_its_own_cgroup_as_the_mount(tmp_path):
    mount = "1 0 0:1 /docker/abc /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu"
    quota = {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}
    save(tmp_path, {"proc/self/cgroup": "1:cpu:/docker/abc", "proc/self/mountinfo": mount} | quota)
    assert plan(AUTO, root=tmp_path).decisions["threads.intra_op"].value == 3


def test_a_container_has_the_memory_limit_of_a_parent_that_it_cannot_see(tmp_path):
    mount = "1 0 0:1 /pod/box /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory"
    save(tmp_path, {"proc/self/cgroup": "1:memory:/pod/box", "proc/self/mountinfo": mount})
    statistics = f"cache 4096\nhierarchical_memory_limit {2 << 30}\nhierarchical_memsw_limit {1 << 30}\n"
    save(tmp_path / "sys/fs/cgroup/memory", {"memory.limit_in_bytes": str(2**63 - 4096), "memory.stat": statistics})
    assert memory_limit_mib(str(tmp_path)) == 2048


def test_a_quota_is_believed_over_a_schedulers_count(tmp_path):
    save(tmp_path, v2(4, None))
    assert plan(AUTO, {"NSLOTS": "2"}, root=tmp_path).decisions["threads.intra_op"].value == 4


def test_workers_divide_the_quota(tmp_path):
    save(tmp_path, v2(4, None))
    assert plan(AUTO, worker(1, 2), root=tmp_path).decisions["threads.intra_op"].value == 2


def test_a_worker_keeps_to_one_node_and_whole_cores(tmp_path):
    system = tmp_path / "sys/devices/system"
    save(system, {"node/node0/cpulist": "0-1,4-5", "node/node1/cpulist": "2-3,6-7"})
    save(system, {f"cpu/cpu{cpu}/topology/thread_siblings_list": f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)})

    def shares(size):
        return [plan(AUTO, worker(rank, size), root=tmp_path).affinity for rank in range(size)]

    assert shares(2) == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert shares(3) == [[0, 4], [1, 5], [2, 3, 6, 7]]


OPEN_MPI = {"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}
SLURM = {"SLURM_LOCALID": "1", "SLURM_STEP_TASKS_PER_NODE": "2"}
MPICH = {"MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2"}
BOUND = {"OMPI_MCA_orte_bound_at_launch": "1"}


@pytest.mark.parametrize(
    ("environ", "cpus"),
    [
        (OPEN_MPI, [6, 7]),
        (OPEN_MPI | BOUND, [4, 5, 6, 7]),
        (OPEN_MPI | BOUND | {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, [4, 5]),  # Each socket has two.
        (MPICH, [6, 7]),
        (MPICH | {"HYDRA_USER_PROVIDED_BINDING": "1"}, [4, 5, 6, 7]),
        (MPICH | {"I_MPI_PIN_INFO": "x4,5,6,7"}, [4, 5, 6, 7]),
        (SLURM | {"SLURM_CPU_BIND_TYPE": "none"}, [6, 7]),
        (SLURM | {"SLURM_CPU_BIND_TYPE": "mask_cpu:", "SLURM_CPU_BIND_LIST": "0x0F,0xF0"}, [4, 5, 6, 7]),
        (SLURM | {"SLURM_CPU_BIND_TYPE": "mask_cpu:", "SLURM_CPU_BIND_LIST": "0xF0,0xF0"}, [6, 7]),
    ],
)
def test_a_mask_that_the_launcher_made_private_is_not_divided(tmp_path, environ, cpus):
    system = tmp_path / "sys/devices/system"
    save(system, {"cpu/online": "0-7"})
    if environ == OPEN_MPI | BOUND:  # The worker is bound to one core that has four threads.
        save(system, {f"cpu/cpu{cpu}/topology/thread_siblings_list": "4-7" for cpu in range(4, 8)})
    assert plan(AUTO, environ, cpus=[4, 5, 6, 7], root=tmp_path).affinity == cpus


@pytest.mark.parametrize(
    ("daemons_mask", "rank", "size", "cpus"),
    [("0-7", 1, 2, [4, 5, 6, 7]), ("0-7", 2, 4, [4, 5]), ("0-7", 2, 3, [4, 5, 6, 7]), ("4-7", 1, 2, [6, 7])],
)
def test_open_mpi_5_has_bound_a_worker_whose_mask_is_not_its_daemons(tmp_path, daemons_mask, rank, size, cpus):
    save(tmp_path, {"sys/devices/system/cpu/online": "0-7"})
    family = {"self": ("python", 20, "4-7"), 20: ("sh", 10, "4-7"), 10: ("prterun", 1, daemons_mask)}
    for process, status in family.items():
        save(tmp_path, {f"proc/{process}/status": "Name:\t{}\nPPid:\t{}\nCpus_allowed_list:\t{}\n".format(*status)})
    environ = {"OMPI_COMM_WORLD_LOCAL_RANK": str(rank), "OMPI_COMM_WORLD_LOCAL_SIZE": str(size)}
    assert plan(AUTO, environ, cpus=[4, 5, 6, 7], root=tmp_path).affinity == cpus


def test_cores_outside_the_mask():
    assert "CPU 8-9 is outside the allowed mask 0-7" in refusal(plan, {"threads.affinity": "7-9"})


@given(st.lists(st.lists(st.integers(1, 2), min_size=1, max_size=6), min_size=1, max_size=4), st.integers(1, 50))
def test_workers_cores_never_overlap_when_there_are_enough(shape, workers):
    numbers = iter(range(100))
    nodes = [[[next(numbers) for _ in range(width)] for width in node] for node in shape]
    total = next(numbers)
    shares = [own_cpus(nodes, place, workers) for place in range(workers)]
    taken = [cpu for share in shares for cpu in share]
    assert all(shares)
    assert set(taken) <= set(range(total))
    assert len(taken) == len(set(taken)) or workers > total
