"""The doctor names a variable that TensorFlow ignores or dies of, and a limit on threads that the job would pass."""

import os
import re

import pytest

from tfconf.cli.doctor import findings
from tfconf.host import processes
from tfconf.host.machine import Machine
from tfconf.host.processes import ThreadLimit
from tfconf.plan.context import Context
from tfconf.plan.placement import Placement
from tfconf.plan.planner import make_plan
from tfconf.profile import loader

from support.build import is_before
from support.shell import compile_c

# TensorFlow reads each of these: in C++, in Python, or under a name that it composes.
READ = {
    "TF_GPU_THREAD_MODE": "global",
    "TF_GPU_THREAD_COUNT": "2",
    "TF_CUDNN_USE_AUTOTUNE": "1",
    "TF_CUDNN_DETERMINISTIC": "0",
    "TF_CUDNN_WORKSPACE_LIMIT_IN_MB": "512",
    "TF_MIN_GPU_MULTIPROCESSOR_COUNT": "4",
    "TF_DUMP_GRAPH_PREFIX": "dumps",
    "TF_AUTO_MIXED_PRECISION_GRAPH_REWRITE_ALLOWLIST_ADD": "Add",
    "TF_FLAG_GRAPH_BUILDING_OPTIMIZATION": "false",
} | ({} if is_before(2, 14) else {"TF_USE_LEGACY_KERAS": "0"})


def problems(sh, *arguments, **options):
    return sh.tfconf("doctor", *arguments, "--json", **options).json["problems"]


@pytest.mark.gpu
def test_variables_that_the_build_lacks_are_named_and_no_others(sh):
    sh.import_quickly()
    profile = sh.write("p.yaml", "env:\n  TF_ENABLE_AUTO_MIXED_PRECISION: '1'\n")
    inherited = {"TF_CPP_MIN_LOG_LEVLE": "2", "TF_GPU_THREAD": "hunter2", "TF_XLA_FLAGS": "--tf_xla_auto_jit=1"}
    of_terraform = {"TF_CLI_CONFIG_FILE": "terraformrc", "TF_VAR_region": "north", "TF_DATA_DIR": "state"}
    found = problems(sh, profile, env=READ | inherited | of_terraform)
    typo, in_profile, cut_short = found
    assert {problem["severity"] for problem in found} == {"warning"}
    assert typo["message"].endswith('did you mean "TF_CPP_MIN_LOG_LEVEL"?')
    assert in_profile["message"].startswith("TF_ENABLE_AUTO_MIXED_PRECISION is not found in this build")
    assert in_profile["line"] == 2
    assert cut_short["message"].startswith("TF_GPU_THREAD is not found")
    assert "hunter2" not in str(found)


@pytest.mark.parametrize(
    ("library", "warning"),
    [
        ("\0TF_CPP_MIN_LOG_LEVEL\0TF_ENABLE_AUTO_MIXED_PRECISION\0", None),
        ("\0TF_CPP_MIN_LOG_LEVEL\0", "is not found in this build"),
        ("", "cannot tell whether TensorFlow reads"),
    ],
    ids=["has it", "lacks it", "cannot be searched"],
)
def test_the_build_decides_whether_a_variable_is_known(sh, library, warning):
    sh.write("site/tensorflow/__init__.py", "")
    sh.write("site/tensorflow/libtensorflow_cc.so.2", library)
    found = problems(sh, env={"PYTHONPATH": "site", "TF_ENABLE_AUTO_MIXED_PRECISION": "1"}, code=None)
    about_it = [one["message"] for one in found if "TF_ENABLE_AUTO_MIXED_PRECISION" in one["message"]]
    assert [warning in message for message in about_it] == [True] * bool(warning)


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", ["TF_XLA_FLAGS", "XLA_FLAGS"])
def test_an_inherited_variable_with_an_unknown_flag_is_named(sh, name):
    sh.import_quickly()
    [problem] = problems(sh, env={name: "--no_such_flag", "OMP_NUM_THREADS": "1"}, code=1)
    assert problem["message"].startswith(f'with {name}="--no_such_flag", a process that used TensorFlow')
    assert "Unknown flag" in problem["message"]
    assert problem["message"].endswith("correct the variable, or unset it")


@pytest.mark.parametrize("name", ["KMP_A", "KMP_B", "KMP_C", "KMP_D"])
def test_a_variable_is_named_though_the_crash_does_not_mention_it(sh, name):
    crash = f"""
        import os, types
        __version__, config = "2.22.0", types.SimpleNamespace(list_physical_devices=lambda kind: [])
        if "{name}" in os.environ:
            os.abort()
    """
    sh.write("site/tensorflow/__init__.py", crash)
    profile = sh.write("p.yaml", "env: {KMP_D: '1'}")
    [problem] = problems(sh, profile, env={"PYTHONPATH": "site", "KMP_A": "1", "KMP_B": "1", "KMP_C": "1"}, code=1)
    assert problem["message"].startswith(f'with {name}="1", a process that used TensorFlow was killed by SIGABRT')
    assert problem["message"].endswith("in the profile" if name == "KMP_D" else "or unset it")


def thread_problems(profile, limit):
    machine = Machine([[[cpu] for cpu in range(64)]])
    context = Context(loader.load(profile, None, {})[0], machine, Placement(), {"OMP_NUM_THREADS": "1"})
    return list(findings.of_threads(context, make_plan(context), [limit]))


@pytest.mark.parametrize(
    ("profile", "limit", "severity", "words"),
    [
        ({}, ThreadLimit("L", 100, 0), "error", "its first op would abort"),
        ({}, ThreadLimit("L", 150, 0), "warning", "about 200 threads (64 intra-op, 64 inter-op"),
        ({}, ThreadLimit("L", 150, 40), "error", "L allows 150, of which 40 are in use"),
        ({}, ThreadLimit("L", 100, 0, spares_this_user=True), "warning", "for any user but the host's root"),
        ({}, ThreadLimit("L", 200, 0), None, ""),
        ({"threads": {"intra_op": 8, "inter_op": 2}, "data": {"threads": 8}}, ThreadLimit("L", 30, 0), None, ""),
        ({"workers": {"count": 4}}, ThreadLimit("L", 500, 0), "error", "in each of 4 workers"),
        ({"workers": {"count": 4}, "threads": {"affinity": "auto"}}, ThreadLimit("L", 500, 0), None, ""),
    ],
)
def test_the_planned_threads_are_compared_with_a_limit(profile, limit, severity, words):
    found = thread_problems(profile, limit)
    assert [problem.severity for problem in found] == [severity] * bool(severity)
    assert all(words in problem.message for problem in found)


def test_the_limits_of_the_user_and_of_each_cgroup_are_read(sh):
    uid = os.getuid()
    files = {
        "proc/self/limits": "Max processes             150                  300                  processes",
        "proc/self/status": "Threads:\t1",
        "proc/self/cgroup": "0::/pod/job",
        "proc/self/mountinfo": "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
        "proc/5000001/status": f"Uid:\t{uid}\t{uid}\nThreads:\t7",
        "proc/5000002/status": f"Uid:\t{uid + 1}\t{uid}\nThreads:\t9",
        "sys/fs/cgroup/pod/job/pids.max": "max",
        "sys/fs/cgroup/pod/pids.max": "100",
        "sys/fs/cgroup/pod/pids.current": "13",
    }
    for name, text in files.items():
        sh.write(f"root/{name}", text)
    assert list(processes.thread_limits(str(sh.folder / "root"))) == [
        ThreadLimit("`ulimit -u`", 150, 7, spares_this_user=uid == 0),
        ThreadLimit("the cgroup's /sys/fs/cgroup/pod/pids.max", 100, 12),
    ]
    assert list(processes.thread_limits(str(sh.folder / "absent"))) == []


@pytest.mark.tensorflow
@pytest.mark.compiler
@pytest.mark.root
def test_the_doctor_foresees_an_abort_under_ulimit(sh, many_cores):
    sh.import_quickly()
    env = many_cores | {"OPENBLAS_NUM_THREADS": "1"}
    report = sh.run("bash", "-c", "ulimit -u 150; exec tfconf doctor", env=env).out
    foreseen = int(re.search(r"about (\d+) threads .* `ulimit -u` allows 150", report)[1])

    # The limit spares root, so the same work is done by root, which counts the threads, and then by a user.
    job = """
        import resource, tensorflow as tf
        def work():
            rows = iter(tf.data.Dataset.range(100).map(lambda x: x + 1, num_parallel_calls=-1).prefetch(1))
            next(rows)
            return len(os.listdir("/proc/self/task"))
        if not os.fork():
            resource.setrlimit(resource.RLIMIT_NPROC, (150, 150))
            os.setuid(54322)
            work()
            os._exit(0)
        tell(code=os.waitstatus_to_exitcode(os.wait()[1]), threads=work())
    """
    result = sh.python(job, env=env)
    assert abs(result.seen["threads"] - foreseen) <= 10
    assert result.seen["code"] != 0
    assert "pthread_create" in result.err


@pytest.mark.compiler
def test_a_library_that_needs_static_tls_is_sent_to_ld_preload_where_it_works(sh):
    source = '__thread char room[1 << 16] __attribute__((tls_model("initial-exec"))); char *get(void) { return room; }'
    library = compile_c(sh.folder / "libroomy.so", source)
    message = sh.tfconf("apply", "--set", f"preload.libraries={library}", "--", "true", code=1).err
    assert "static TLS block; it can be loaded only as a process starts, so name it in LD_PRELOAD" in message
    assert str(library) in sh.tfconf("apply", "--set", f"env.LD_PRELOAD={library}", "--", "cat", "/proc/self/maps").out
