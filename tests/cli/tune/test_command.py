"""These tests run `tfconf tune` on shell jobs whose score depends on their variables."""

import io
import os
import re
import signal

import pytest

from tfconf.cli.tune import candidates, runner

from support.plans import context, plan
from support.searches import searching_only

pytestmark = pytest.mark.two_cpus
SCORED = ["--maximize", r"rate: (\S+)", "--budget", "1h"]
WITH_WRITES = [*SCORED, "--allow", "writes"]  # These jobs talk to the test through files.
FASTER_ALONE = 'echo rate: 1; [ "$TF_NUM_INTEROP_THREADS" = 1 ] && echo rate: 20 || echo rate: 10'


def tune(job, *flags, profile="default", output="out.yaml"):
    return ["tune", profile, "--output", output, *(flags or SCORED), "--", "sh", "-c", job]


def tuned(sh, file="out.yaml"):
    settings = sh.tfconf("show", file, "--json").json["settings"]
    return {key: entry["value"] for key, entry in settings.items() if entry["origin"].startswith(file)}


def test_it_writes_the_winner_and_outlives_the_losers(sh):
    sh.write("in/my $base.yaml", "threads: {blas: 3}")
    (sh.folder / "to").mkdir()
    losers = '[ "$TF_ENABLE_ONEDNN_OPTS" ] && exit 3;'
    losers += '[ "$TF_NUM_INTRAOP_THREADS,$TF_NUM_INTEROP_THREADS" = 1,1 ] && echo rate: nan && exit;'
    losers += '[ "$TF_NUM_INTRAOP_THREADS" = 1 ] && sleep 600;'
    result = sh.tfconf(*tune(losers + FASTER_ALONE, profile="in/my $base.yaml", output="to/out.yaml"))
    assert tuned(sh, "to/out.yaml") == {"threads.inter_op": 1}
    assert "blas: 3" in sh.tfconf("show", "to/out.yaml").out
    assert result.out.splitlines()[1].split()[:3] == ["1", "threads.inter_op=1", "20"]
    assert result.out.splitlines()[1].rstrip().endswith("winner: faster in fresh pairs of runs")
    for words in ("no faster", "SPREAD", "2.00 times", "exit code 3", '"nan"', "did not finish"):
        assert words in result.out
    assert "screening" in result.err
    assert "runtime.precision" not in result.out


def test_nothing_beating_the_profile_is_an_answer_and_fixed_keys_are_named(sh):
    sh.env |= searching_only("threads.inter_op", "runtime.onednn")
    result = sh.tfconf(*tune(FASTER_ALONE), env={"TF_NUM_INTEROP_THREADS": "2"})
    assert "threads.inter_op is not searched: TF_NUM_INTEROP_THREADS fixes it" in result.out
    assert re.match(r"1 +\(no change\) .* winner: nothing beat your profile", result.out.splitlines()[1])
    assert tuned(sh) == {}


@pytest.mark.allocators
def test_a_deterministic_profile_has_only_its_allocator_searched(sh):
    job = "case $LD_PRELOAD in *jemalloc*) echo ms: 5;; *) echo ms: 9;; esac"
    result = sh.tfconf(*tune(job, "--minimize", r"ms: (\d)", "--allow", "numerics", profile="deterministic"))
    assert tuned(sh) == {"preload.allocator": "jemalloc"}
    assert "=true" not in result.out
    assert "threads.intra_op=" not in result.out
    assert all("needs `tfconf apply" in text for text in (result.out, (sh.folder / "out.yaml").read_text()))


def test_xla_and_precision_are_tried_only_when_allowed(sh):
    sh.env |= searching_only("runtime.xla")
    sh.gpus("1024")
    job = '[ "$TF_XLA_FLAGS" ] && echo rate: 20 || echo rate: 10'
    result = sh.tfconf(*tune(job))
    assert "screening" not in result.err
    assert "they need --allow numerics" in result.out
    assert tuned(sh) == {}
    result = sh.tfconf(*tune(job, *SCORED, "--allow", "numerics"))
    assert "runtime.precision=mixed_float16" in result.out
    assert "an index that is out of range gives a number" in result.out
    assert tuned(sh) == {"runtime.xla": True}


def test_a_winner_that_has_keras_compile_comes_with_its_risk(sh):
    sh.env |= searching_only("runtime.xla")
    job = 'case $__TFCONF_HANDOFF in *\\"keras\\"*) echo rate: 20;; *) echo rate: 10;; esac'
    result = sh.tfconf(*tune(job, *SCORED, "--allow", "numerics"))
    assert tuned(sh) == {"runtime.xla": "keras"}
    assert "an op that XLA lacks now fails" in result.out


def test_ctrl_c_ends_the_children_and_keeps_the_best_confirmed(sh):
    sh.env |= searching_only("threads.inter_op", "runtime.onednn")
    both = '[ "$TF_NUM_INTEROP_THREADS" = 1 ] && [ "$TF_ENABLE_ONEDNN_OPTS" ] && { sleep 600 & echo $! > fifo; wait; };'
    os.mkfifo(sh.folder / "fifo")
    job = sh.start(
        "tfconf", *tune(f'{both} [ "$TF_ENABLE_ONEDNN_OPTS" ] && echo rate: 15 && exit; {FASTER_ALONE}', *WITH_WRITES)
    )
    child = (sh.folder / "fifo").read_text().strip()
    job.send_signal(signal.SIGINT)
    assert "interrupted" in sh.finish(job, 130).out
    assert tuned(sh) == {"threads.inter_op": 1}
    assert sh.run("cut", "-d", " ", "-f3", f"/proc/{child}/stat", code=None).out in ("", "Z\n")


# Each run leaves a daemon in a session of its own, which has a child in yet another.
DAEMON = "setsid sh -c 'setsid sleep 600 & echo $$ $! > ready; wait' & cat ready >> pids;"


def survivors(sh):
    pids = (sh.folder / "pids").read_text().split()
    assert pids
    alive = [pid for pid in pids if os.path.exists(f"/proc/{pid}")]
    for pid in alive:
        os.kill(int(pid), signal.SIGKILL)
    return alive


@pytest.mark.parametrize(("ending", "code"), [("echo rate: 1", 0), ("exit 3", 1)])
def test_no_daemon_of_the_job_survives(sh, ending, code):
    sh.env |= searching_only()
    os.mkfifo(sh.folder / "ready")
    sh.tfconf(*tune(DAEMON + ending, *WITH_WRITES), code=code)
    assert survivors(sh) == []


def test_no_daemon_survives_a_job_that_must_be_ended_by_force(sh):
    for name in ("ready", "deaf"):
        os.mkfifo(sh.folder / name)
    process = sh.start("tfconf", *tune(f"{DAEMON} trap '' TERM; echo > deaf; sleep 600", *WITH_WRITES))
    (sh.folder / "deaf").read_text()
    process.send_signal(signal.SIGINT)
    sh.finish(process, 130)
    assert survivors(sh) == []


def test_the_job_ends_even_if_tune_is_killed(sh):
    for name in ("ready", "held"):
        os.mkfifo(sh.folder / name)
    process = sh.start("tfconf", *tune("setsid sh -c 'echo > ready; sleep 600' > held & wait", *WITH_WRITES))
    with open(sh.folder / "held") as held:
        (sh.folder / "ready").read_text()
        process.kill()
        assert held.read() == ""  # The read returns once the daemon, its only writer, is gone.


def test_a_child_that_tune_inherited_from_its_shell_is_left_alone(sh):
    shell = 'sleep 600 >&- 2>&- & echo $! > pids; exec tfconf "$@"'
    sh.run("sh", "-c", shell, "sh", *tune("exit 3"), code=1)
    assert len(survivors(sh)) == 1


@pytest.mark.parametrize("flood", ["yes", "cat /dev/zero"], ids=["many lines", "one line"])
def test_memory_stays_flat_however_much_the_job_prints(sh, flood):
    def peak_mib(size):
        arguments = tune(f"echo rate: early; {flood} | head -c {size}")
        return (
            sh.python(f"""
            import resource, subprocess
            errors = subprocess.run({["tfconf", *arguments]}, capture_output=True, text=True).stderr
            assert 'printed "early"' in errors, errors
            tell(kib=resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
        """).seen["kib"]
            / 1024
        )

    assert peak_mib(80_000_000) < peak_mib(1) + 15


@pytest.mark.parametrize("pattern", [r"rate: (\S+)", r"^é (\d+)$", r"(?<=rate: )(\d+)\né", r"(\d+)"])
def test_a_score_is_found_wherever_the_output_is_cut_into_pieces(monkeypatch, pattern):
    monkeypatch.setattr(runner, "_LONGEST_MATCH", 16)
    text = "rate: 1\né 2\n" + "x" * 40 + "rate: 12345\né 678\nxé 90\n" + "y" * 40
    compiled = re.compile(pattern, re.MULTILINE)
    for size in range(1, len(text)):
        monkeypatch.setattr(runner, "_PIECE_BYTES", size)
        assert runner.last_match(io.BytesIO(text.encode()), compiled)[1] == compiled.findall(text)[-1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (tune("echo [bold]oh; exit 4"), "exit code 4, so make it work first; its last output: [bold]oh"),
        (tune("echo other"), r'nothing that matches "rate: (\S+)", so correct the command or the pattern'),
        (tune("true", "--maximize", "rate"), "has no group"),
        (tune("true", "--maximize", "("), "not a regular expression"),
        (tune("sleep 1", *SCORED[:2], "--budget", "2s"), "a budget of 2s is too small"),
        (tune("true", "--budget", "soon"), "--budget takes a duration"),
        (tune("true", output="absent/out.yaml"), "cannot write absent/out.yaml"),
        (tune("true", profile="kept.yaml", output="kept.yaml"), "is the profile to tune"),
        (tune("true", profile="child.yaml", output="kept.yaml"), "one that it extends"),
    ],
)
def test_bad_input_is_reported_and_nothing_is_lost(sh, arguments, cause):
    sh.write("kept.yaml", "# kept")
    sh.write("child.yaml", "extends: kept")
    assert cause in sh.tfconf(*arguments, code=1).err
    assert (sh.folder / "kept.yaml").read_text() == "# kept"
    assert sorted(os.listdir(sh.folder)) == ["child.yaml", "kept.yaml", "watch.py"]


@pytest.mark.parametrize(("name", "text"), [("train.py", "import keras\n"), ("typed.yaml", "threads: {blas: 3}\n")])
def test_a_file_that_tune_did_not_write_is_refused_before_the_first_run(sh, name, text):
    sh.write(name, text)
    errors = sh.tfconf(*tune("touch ran; echo rate: 1", *WITH_WRITES, output=name), code=1).err
    assert f"{name} was not written by `tfconf tune`" in errors
    assert (sh.folder / name).read_text() == text
    assert not (sh.folder / "ran").exists()


def test_an_earlier_winner_stays_unless_there_is_a_new_one(sh):
    sh.env |= searching_only("threads.inter_op", "runtime.onednn")
    sh.tfconf(*tune(FASTER_ALONE))
    earlier = (sh.folder / "out.yaml").read_text()
    assert "Left out.yaml as it was." in sh.tfconf(*tune("echo rate: 1")).out
    assert (sh.folder / "out.yaml").read_text() == earlier
    sh.tfconf(*tune('[ "$TF_ENABLE_ONEDNN_OPTS" ] && echo rate: 20 || echo rate: 10'))
    assert list(tuned(sh)) == ["runtime.onednn"]


def test_the_data_pool_is_searched(sh):
    sh.env |= searching_only("data.threads")
    job = """case $__TFCONF_HANDOFF in *'"data.threads":[8,'*) echo rate: 20;; *) echo rate: 10;; esac"""
    two_cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    sh.run("taskset", "-c", two_cpus, "tfconf", *tune(job))
    assert tuned(sh) == {"data.threads": 8}


def test_a_missing_allocator_is_named_with_the_cause():
    def plan_with(change):
        return plan({"extends": "cpu"} | change)

    _, notes = candidates.choose(context("cpu"), plan_with, allow_numerics=False)
    assert "preload.allocator=mimalloc is not tried: it is not installed" in notes


def test_a_note_is_printed_once_and_stays_out_of_the_profile(sh):
    result = sh.tfconf(*tune("echo rate: 1", profile="deterministic"))
    assert (result.out + result.err).count("not searched") == 1
    assert "not searched" not in (sh.folder / "out.yaml").read_text()


@pytest.mark.parametrize(("env", "extended"), [({}, "default"), ({"TFCONF_PROFILE": "deterministic"}, "deterministic")])
def test_without_a_profile_the_usual_one_is_tuned(sh, env, extended):
    sh.env |= searching_only()
    sh.tfconf("tune", "--output", "out.yaml", *SCORED, "--", "echo", "rate: 1", env=env)
    assert f"\nextends: {extended}\n#" in (sh.folder / "out.yaml").read_text()


def changes_for(profile, environ=None, **machine):
    def plan_with(change):
        return plan({"extends": profile} | change, environ, **machine)

    changes, _ = candidates.choose(context(profile, environ, **machine), plan_with, allow_numerics=False)
    of_some_jobs = {"threads.lite", "runtime.steps_per_execution"}  # Only an interpreter or Keras tries these.
    return [change for change in changes if of_some_jobs.isdisjoint(change)]


@pytest.mark.parametrize(("gpus", "allow_numerics", "is_tried"), [(0, True, True), (0, False, False), (1, True, False)])
def test_keras_is_told_to_compile_only_when_allowed_and_without_a_gpu(gpus, allow_numerics, is_tried):
    changes, _ = candidates.choose(context({}, gpus=gpus), lambda change: plan(change, gpus=gpus), allow_numerics)
    with_keras = [change for change in changes if change.get("runtime.xla") == "keras"]
    assert with_keras == [{"runtime.steps_per_execution": 64, "runtime.xla": "keras"}] * is_tried


@pytest.mark.parametrize("profile", ["default", "cpu"])
def test_few_threads_come_first_on_a_host_with_many_cpus(profile):
    pools = [(change["threads.intra_op"], change["threads.inter_op"]) for change in changes_for(profile, cpus=64)[:3]]
    assert pools == [(2, 2), (8, 2), (1, 1)]


def test_few_threads_are_still_tried_for_the_pool_that_no_variable_fixes():
    assert changes_for("default", {"TF_NUM_INTEROP_THREADS": "4"}, cpus=64)[0] == {"threads.intra_op": 2}
