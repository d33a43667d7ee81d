"""Runs each `sh` and `python` block of the manual. `bash` blocks set a machine up, and .ci/run runs the README's."""

import re
import shutil

import pytest

from support.shell import ROOT, SUPPORT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAUNCHERS = {"srun": pytest.mark.slurm, "mpirun": pytest.mark.mpi}


def blocks(page):
    return re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def needs(page):
    return [mark for word, mark in LAUNCHERS.items() if any(text.startswith(word) for _, text in blocks(page))]


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.name, marks=needs(page)) for page in PAGES if blocks(page)]
)
def test_every_block_works(sh, loopback, page):
    sh.import_quickly()
    for folder in ("examples", "docs"):
        shutil.copytree(ROOT / folder, sh.folder / folder)
    sh.env |= dict.fromkeys(
        ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"], "1"
    )
    for language, text in blocks(page):
        if language == "yaml":
            sh.tfconf("validate", sh.write("block.yaml", text))
        elif language == "python":
            sh.run("python", "-c", text)
        else:
            cluster = [SUPPORT / "one-node-slurm", "2"] if text.startswith("srun") else []
            sh.run(*cluster, "bash", "-ec", text, env=loopback)


def test_the_reference_is_current(sh):
    assert sh.run("python", ROOT / "docs/make_reference.py").out == (ROOT / "docs/reference.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#:]+)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
