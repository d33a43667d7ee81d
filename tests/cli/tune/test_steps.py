"""These tests run `tune --stop-early` on stand-in jobs, which write the step log themselves with made-up times."""

import itertools
import json
import os
import re
import signal

import pytest

from tfconf.cli.tune import step_log
from tfconf.cli.tune.step_log import Calls, Function, StepLog

from support.searches import searching_only

pytestmark = pytest.mark.two_cpus

# `steps COUNT SECONDS` logs that many calls, and `$seconds` is half as long with one inter-op thread.
STAND_IN = """
    flock -n 9 || { touch overlapped; exit 9; }
    steps() {
        awk -v count=$1 -v gap=$2 'BEGIN {
            print "uses \\"graph\\""; print "function [\\"train\\", \\"\\", \\"job.py:7\\"]"
            for (step = 1; step <= count; step++) printf "%.6f [\\"train\\", \\"\\"]\\n", step * gap
        }' > "$__TFCONF_STEP_FOLDER/${3:-main}"
    }
    [ "$TF_NUM_INTEROP_THREADS" = 1 ] && seconds=0.05 || seconds=0.1
"""
WRITES = "--allow", "writes"
FOR_HOURS = "steps 2000 $seconds; sleep 600"


def tune(script, *flags):
    return ["tune", *flags, "--", "sh", "-c", f"exec 9> lock; {STAND_IN}{script}"]


@pytest.fixture(autouse=True)
def few_candidates(sh):
    sh.env |= searching_only("threads.inter_op", "runtime.onednn", "data.threads")


def test_a_job_that_runs_for_hours_is_tuned_and_nothing_is_written(sh):
    result = sh.tfconf(*tune(FOR_HOURS, "--budget", "3m"))
    assert result.out.endswith("\nthreads:\n  inter_op: 1\n")
    assert result.out.splitlines()[1].split()[:3] == ["1", "threads.inter_op=1", "20"]
    assert "data.threads is not searched: the job made no dataset" in result.out
    assert "data.threads" not in result.err
    assert re.search(r"The score is the rate of steps \d+ to \d+ of train, called from job.py:7", result.err)
    assert re.search(r"the budget fits \d+ more runs", result.err)
    assert sorted(os.listdir(sh.folder)) == ["watch.py"]


@pytest.mark.parametrize(
    ("seconds", "outcome"),
    [("0.001", "=64: "), ("0.03", "=8: "), ("0.2", " is not searched: a step takes 0.2s")],
)
def test_a_keras_job_first_tries_as_many_batches_as_fit_a_quarter_of_a_second(sh, seconds, outcome):
    del sh.env["TFCONF_RUNTIME_STEPS_PER_EXECUTION"]
    script = f"""echo 'uses "keras"' > "$__TFCONF_STEP_FOLDER/other"; steps 20000 {seconds}; sleep 600"""
    result = sh.tfconf(*tune(script, "--stop-early"))
    assert f"runtime.steps_per_execution{outcome}" in (result.err.split("screening")[1] + result.out)


def test_a_run_that_is_clearly_losing_is_ended(sh):
    stalls_under_onednn = '[ "$TF_ENABLE_ONEDNN_OPTS" ] && { steps 35 1; sleep 600; }; steps 2000 0.1; sleep 600'
    result = sh.tfconf(*tune(stalls_under_onednn, "--stop-early"))
    assert re.search(r"runtime.onednn=\w+: 1 \(cut short\)", result.err)
    assert "Nothing beat your profile." in result.out


def test_a_job_that_resumes_until_it_has_no_steps_left_is_named_and_the_best_is_kept(sh):
    # The job runs out of steps once the search has confirmed one gain and goes on to add another.
    script = f"""
        [ "$TF_ENABLE_ONEDNN_OPTS" ] && [ "$TF_NUM_INTEROP_THREADS" = 1 ] && touch trained
        [ -e trained ] && {{ steps 5 0.1; exit; }}
        [ "$TF_ENABLE_ONEDNN_OPTS" ] && seconds=0.07; {FOR_HOURS}
    """
    result = sh.tfconf(*tune(script, "--stop-early", *WRITES, "--output", "out.yaml"), code=1)
    assert "if it resumes from a checkpoint" in result.err
    assert "extends: default\nthreads:\n  inter_op: 1\n#" in (sh.folder / "out.yaml").read_text()


def test_a_job_that_may_write_and_has_nothing_left_to_train_is_not_ranked(sh):
    script = "[ -e trained ] && { steps 0 1; exit; }; steps 500 0.001; touch trained"
    result = sh.tfconf(*tune(script, *WRITES), code=1)
    assert "ended after 0 of 500 steps" in result.err
    assert "leave out --allow writes" in result.err
    assert result.out == ""


CLEAN_EXIT = 'echo ended null >> "$__TFCONF_STEP_FOLDER/main"'


@pytest.mark.parametrize(
    ("work", "flags", "verdict"),
    [
        (f"steps 0 1; {CLEAN_EXIT}", [], "ended after 0 of 500 steps"),
        (f"steps 400 0.001; {CLEAN_EXIT}", [], "ended after 400 of 500 steps"),
        (f"steps 100 0.001; {CLEAN_EXIT}", ["--minimize", r"seconds: (\d)"], "ended after 100 of 500 steps"),
        ("steps 500 0.001", [], "crashed, though its exit code was 0"),
    ],
    ids=["no steps", "fewer steps", "far fewer steps with a pattern", "killed after its steps"],
)
def test_a_candidate_that_does_less_of_the_job_has_failed(sh, work, flags, verdict):
    sh.env |= searching_only("threads.inter_op")
    candidate = f'[ "$TF_NUM_INTEROP_THREADS" ] && {{ {work}; echo seconds: 1; exit; }};'
    result = sh.tfconf(*tune(f"{candidate} steps 500 0.001; {CLEAN_EXIT}; echo seconds: 9", "--budget", "1h", *flags))
    assert re.search(f"threads.inter_op=1 .* {verdict}", result.out)
    assert "Nothing beat your profile." in result.out


def test_a_short_job_is_timed_whole_and_each_run_trains(sh):
    script = "[ -e trained ] && exit 3; steps 500 0.001; touch trained"
    result = sh.tfconf(*tune(script, "--budget", "1h"), env=searching_only())
    assert "SECONDS" in result.out
    assert "The score is wall time" in result.err
    assert "exit code" not in result.err


def test_ctrl_c_prints_the_best_so_far(sh):
    os.mkfifo(sh.folder / "fifo")
    both = '[ "$TF_ENABLE_ONEDNN_OPTS" ] && [ "$TF_NUM_INTEROP_THREADS" = 1 ] && { echo $$ > fifo; exec sleep 600; };'
    process = sh.start(
        "tfconf", *tune(f'{both} [ "$TF_ENABLE_ONEDNN_OPTS" ] && seconds=0.07; {FOR_HOURS}', "--stop-early", *WRITES)
    )
    job = (sh.folder / "fifo").read_text().strip()
    process.send_signal(signal.SIGINT)
    assert sh.finish(process, 130).out.endswith("\nthreads:\n  inter_op: 1\n")
    assert not os.path.exists(f"/proc/{job}")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("steps 0 1", "the job repeated no step before it ended"),
        ("steps 7 1", "the job called train only 7 times before it ended"),
        ("steps 20 0.1 other; " + FOR_HOURS, "2 processes of the job run steps"),
        ("true", "no Python of the job imported TensorFlow on this host before it ended"),
    ],
)
def test_a_job_that_cannot_be_counted_is_told_to_use_a_pattern(sh, script, cause):
    errors = sh.tfconf(*tune(script, "--stop-early", "--output", "out.yaml"), code=1).err
    assert cause in errors
    assert "--maximize" in errors
    assert not (sh.folder / "out.yaml").exists()


def test_a_job_that_fails_shows_its_output(sh):
    errors = sh.tfconf(*tune("steps 20 0.1; echo out of memory; exit 3", "--stop-early"), code=1).err
    assert "exit code 3, so make it work first; its last output: out of memory" in errors


def test_without_a_terminal_a_long_job_that_may_write_is_refused_and_the_flag_is_named(sh):
    errors = sh.tfconf(*tune(FOR_HOURS, "--budget", "3s", *WRITES), code=1, stdin="y\n").err
    assert "a budget of 3s is too small" in errors
    assert "--stop-early" in errors


@pytest.mark.parametrize("answer", ["y\n", "\n"], ids=["yes", "no"])
def test_on_a_terminal_a_long_job_that_may_write_is_ended_early_only_with_consent(sh, answer):
    shown = sh.on_terminal("tfconf", *tune("sleep 600", "--budget", "3s", *WRITES), typed=answer, code=1)
    shown = " ".join(shown.split())
    assert "checkpoints and logs. End each run early? [y/N]" in shown
    assert ("--stop-early, to time" in shown) == (answer == "\n")
    assert ("its steps cannot be timed" in shown) == (answer == "y\n")


def test_the_output_fits_80_columns_and_has_no_colour(sh):
    sh.gpus("1024")
    script = f"""case $__TFCONF_HANDOFF in *mixed_bfloat16*) seconds=0.02;; *mixed_*) exit 3;; esac; {FOR_HOURS}"""
    shown = sh.on_terminal("tfconf", *tune(script, "--stop-early", "--allow", "numerics"))
    assert not re.search(r"\x1b\[[0-9;]*[349]\d(;[0-9;]*)?m", shown)
    lines = re.split(r"[\r\n]", re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown))
    assert max(map(len, lines)) <= 80
    assert any(re.match(r"1 +runtime.precision=mixed_bfloat16 +50 .* 5.00 +winner:", line) for line in lines), shown


def calls(name, gaps):
    times = list(itertools.accumulate(gaps))
    return Calls(Function(name, ""), times=times, gaps=gaps)


def test_the_step_is_where_the_time_goes_and_not_a_slow_trace_or_many_short_calls():
    training = calls("train", [0.1] * 20)
    others = [calls("validate", [0.001] * 200), calls("traced", [30, 0.01, 0.01, 0.01]), calls("once", [60])]
    assert step_log.main_step([*others, training]) is training


@pytest.mark.parametrize("count", [11, 12, 19, 50, 5000])
@pytest.mark.parametrize("gap", [0, 0.001, 0.1, 20])
def test_the_window_follows_a_warm_up_and_lies_within_the_steps_seen(count, gap):
    step = calls("train", [gap] * count)
    window = step_log.choose_window(step, 2)
    assert window.warm_up_steps >= 3
    assert window.last_step <= count
    assert len(window.block_rates(step.times)) == 8


def test_the_rate_leaves_out_the_warm_up_and_a_pause():
    gaps = [1.0] * 10 + [0.1] * 80
    gaps[45] = 30
    rates = step_log.Window(warm_up_steps=10, block_steps=10).block_rates(calls("train", gaps).times)
    assert step_log.typical_rate(rates)[0] == pytest.approx(10)


def test_half_a_line_waits_for_its_end(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    log, text = StepLog(str(folder)), "".join(f"{time} {json.dumps(['é f', '1:1'])}\n" for time in (1.5, 2.5))
    for end in range(len(text) + 1):
        (folder / "process").write_text(text[:end])
        log.update()
    assert [(one.function.name, one.times) for one in log.all_calls()] == [("é f", [1.5, 2.5])]
