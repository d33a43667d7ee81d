"""Runs each `sh` and `python` block of the manual, and checks the `text` block after it against what it prints.

test_samples.py checks the other samples. test_installing.py, test_recipes.py and .ci/run run the main `bash` blocks.
"""

import json
import re
import shutil

import pytest

from support import build, manual
from support.manual import PAGES
from support.searches import searching_only
from support.shell import ROOT, SUPPORT

LAUNCHERS = {"srun": pytest.mark.slurm, "mpirun": pytest.mark.mpi}
WITH_THEIR_OWN_TESTS = ("walkthrough.md", "install.md")
# test_samples.py sets up the busy server that this command's sample shows.
NEEDS_JOBS = "tfconf status\n"
IS_AS_IN_THE_MANUAL = not build.is_before(2, 22)  # Under an older TensorFlow, the report has more to say.


def page_to_run(page):
    commands = manual.texts(page.read_text(), "sh")
    marks = [mark for word, mark in LAUNCHERS.items() if any(text.startswith(word) for text in commands)]
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "page",
    [page_to_run(page) for page in PAGES if manual.blocks(page.read_text()) and page.name not in WITH_THEIR_OWN_TESTS],
)
def test_every_block_works_and_prints_what_the_page_shows(sh, loopback, page):
    sh.import_quickly()
    for folder in ("examples", "docs"):
        shutil.copytree(ROOT / folder, sh.folder / folder)
    sh.env |= dict.fromkeys(
        ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"], "1"
    )
    blocks = manual.blocks(page.read_text())
    for (language, text), following in zip(blocks, [*blocks[1:], None], strict=True):
        if language == "yaml" and not text.startswith("repos:"):  # test_installing.py runs pre-commit's file.
            sh.tfconf("validate", sh.write("block.yaml", text))
        elif language == "python":
            sh.forked(text, {"TF_CPP_MIN_LOG_LEVEL": "1"})  # A built-in's level would come too late in a fork.
        elif language == "sh":
            cluster = [SUPPORT / "one-node-slurm", "2"] if text.startswith("srun") else []
            result = sh.run(*cluster, "bash", "-ec", text, env=loopback)
            if following and following.language == "text" and text != NEEDS_JOBS and IS_AS_IN_THE_MANUAL:
                manual.assert_shows(following.text, result.err + result.out)


# TensorFlow logs a warning at the first of these calls, and NumPy has sized its pool as it was imported.
PROBE = """
import numpy, tensorflow as tf, threadpoolctl
tf.test.is_gpu_available()
tell(blas=[pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"])
"""
WARNING = "is_gpu_available (from tensorflow.python.framework.test_util) is deprecated"


@pytest.mark.installs
@pytest.mark.tensorflow
@pytest.mark.two_cpus
def test_the_walkthrough_leads_from_a_snippet_to_a_strict_job(sh, repository, hook_cache):
    sh.import_quickly()
    page = manual.section("walkthrough.md")
    nothing_to_search = " ".join(f"{name}={value}" for name, value in searching_only().items())
    script = "".join(manual.texts(page, "sh"))
    script = script.replace("tfconf tune", f"{nothing_to_search} tfconf tune")
    script = script.replace("tfconf capture", manual.without_keras_home("tfconf capture", sh.folder))
    result = sh.run("bash", "-ec", script, cwd=repository, env={"PRE_COMMIT_HOME": str(hook_cache)})

    team = repository / "team"
    for sample in manual.texts(page, "text"):
        manual.assert_shows(sample, result.out)
    assert "threading" not in (team / "train.py").read_text()
    assert re.search(r"tfconf validate\.+Passed", result.out)

    [record] = (json.loads(path.read_text()) for path in team.glob("runs/*.json"))
    of_the_snippet = {"logging.level": "error", "threads.blas": 1, "threads.intra_op": 2, "threads.inter_op": 1}
    for key, value in of_the_snippet.items():
        assert record["state"]["settings"][key] == value
        assert record["settings"][key]["origin"].startswith("profiles/team.yaml:")
    assert record["settings"]["runtime.strict"]["actual"] is True
    assert record["problems"] == []

    # The two lines that came too late in the snippet now have their effect, which `default` alone does not give.
    before, after = (
        sh.tfconf("apply", profile, "--", "python", sh.script(PROBE), cwd=team) for profile in ("default", "team")
    )
    assert (WARNING in before.err, WARNING in after.err) == (True, False)
    assert max(before.seen["blas"]) > max(after.seen["blas"]) == 1


def test_each_profile_that_replaces_a_snippet_is_valid(sh):
    rows = re.findall(r"^\| `.*", manual.section("replace-snippets.md", "Translate a snippet by hand"), re.MULTILINE)
    files = [sh.write(f"{number}.yaml", row.split(" | ")[1].strip("`")) for number, row in enumerate(rows)]
    assert sh.tfconf("validate", *files).out == f"{len(rows)} profiles valid\n"


def test_the_table_of_built_ins_has_each_one():
    table = manual.section("write-profiles.md", "Choose a built-in to start with")
    built_ins = [path.stem for path in ROOT.glob("tfconf/profile/builtin/*.yaml")]
    assert sorted(re.findall(r"\| `([\w-]+)` \|", table)) == sorted(built_ins)


@pytest.mark.parametrize("page", ["reference", "footprint"])
def test_a_page_that_is_made_from_the_code_is_current(sh, page):
    assert sh.run("python", ROOT / f"docs/make_{page}.py").out == (ROOT / f"docs/{page}.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#:]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors
