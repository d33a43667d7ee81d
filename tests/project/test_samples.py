"""The manual's samples that need more than the command before them are still what tfconf prints."""

import json
import re
import shutil

import pytest

from tfconf.cli.tune.scoring import CountedSteps

from support import build, manual, surroundings
from support.searches import searching_only
from support.shell import ROOT

pytestmark = build.since(2, 22, reason="is not the one that the samples come from")


def sample(page, heading=None, language="text"):
    return manual.texts(manual.section(page, heading), language)[0]


@pytest.mark.tensorflow
def test_the_readme_s_first_run(sh):
    sh.import_quickly()
    shutil.copytree(ROOT / "examples", sh.folder / "examples")
    command, shown, *_ = manual.blocks((ROOT / "README.md").read_text())
    capture = command.text.rpartition("&&")[2]
    profile = sh.run("bash", "-ec", manual.without_keras_home(capture, sh.folder)).out
    # `capture` also lists the variables that this host needs for its processor.
    lines = [line for line in profile.splitlines() if not any(name in line for name in surroundings.PROCESSOR)]
    manual.assert_shows(shown.text, "\n".join(lines))


def leaves(data, path=""):
    if not isinstance(data, dict):
        return {path: data}
    return {name: leaf for key, item in data.items() for name, leaf in leaves(item, f"{path}/{key}").items()}


@pytest.mark.tensorflow
def test_the_record(sh):
    sh.import_quickly()
    shutil.copytree(ROOT / "examples", sh.folder / "examples")
    commands = sample("record-runs.md", language="sh")
    output = sh.run("bash", "-ec", commands, env={"CUDA_VISIBLE_DEVICES": "-1"}).out
    record = json.loads(output[output.index("{") :])
    real, shown = leaves(record), leaves(json.loads(sample("record-runs.md", language="json")))
    varies = re.compile(r"/(started|versions/.*|cpu|usage/(.*seconds|peak_ram))")
    for path, value in shown.items():
        assert type(real[path]) is type(value) if varies.fullmatch(path) else real[path] == value, path

    page = manual.section("record-runs.md")
    assert [field for field in [*record, *record["usage"]] if not re.search(rf"\n\| [^|]*`{field}[`.]", page)] == []


@pytest.mark.gpu
def test_the_note_on_a_memory_limit_that_would_fit(sh):
    sh.gpus("2048")
    job = "import numpy, tensorflow as tf; kept = tf.identity(tf.constant(numpy.zeros(300 << 18, 'float32')))"
    captured = sh.tfconf("capture", "--", "python", sh.script(job))
    manual.assert_shows(sample("replace-snippets.md", "Choose a memory limit"), captured.out)


@pytest.mark.gpu
def test_the_note_on_running_out_of_memory(sh):
    sh.gpus("2048")
    job = """
        import numpy, tensorflow as tf
        run_out_at_once()
        kept = tf.identity(tf.constant(numpy.zeros(64 << 18, "float32")))
        tf.fill([1 << 28], 1.0)
    """
    result = sh.under("memory: {limit: 256MiB}", job, code=1)
    manual.assert_shows(sample("record-runs.md", "What a job used"), result.err)


def test_the_status_of_a_busy_server(sh):
    sh.gpus("24576,24576,24576:22000")
    sh.write("train.py", "print(flush=True); input()")
    whole, shared = (
        sh.write(name, sample("share-gpus.md", heading, "yaml"))
        for name, heading in (("whole.yaml", "Lease whole cards"), ("shared.yaml", "Share a card"))
    )
    for profile, *arguments in ([whole], [shared, "--fold", "1"], [shared, "--fold", "2"]):
        job = sh.start("tfconf", "apply", profile, "--", "python", "train.py", *arguments)
        assert job.stdout.readline(), job.stderr.read()
    assert "waiting up to" in sh.start("tfconf", "apply", whole, "--", "true").stderr.readline()

    any_process = re.sub(r"\w+ +\d+ +\d+s ", "... ", sample("share-gpus.md", "See who has the cards"))
    manual.assert_shows(any_process, sh.tfconf("status").out)


def wording(output):
    """Returns the lines of tune's result, without the candidates and the figures, which depend on the machine."""
    without_candidates = re.sub(r"\S+=\S+", "", output)
    return {" ".join(re.findall(r"[A-Za-z/]+", line)) for line in without_candidates.splitlines()} - {""}


@pytest.mark.two_cpus
def test_the_table_of_tune(sh):
    """A real search takes minutes, so this job only prints a score. It too has one winner, and others that are not."""
    job = '[ "$TF_NUM_INTRAOP_THREADS,$TF_NUM_INTEROP_THREADS" = 2,1 ] && echo rate: 15 || echo rate: 10'
    flags = ["--output", "fast.yaml", "--maximize", r"rate: (\d+)", "--allow", "writes"]
    result = sh.tfconf("tune", *flags, "--", "sh", "-c", job, env=searching_only("threads.inter_op", "runtime.onednn"))
    printed = result.out.replace("SCORE", CountedSteps.unit)
    assert wording(sample("tune-a-job.md")) - wording(printed) == set()
