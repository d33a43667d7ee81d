"""The package outside the checkout: as a wheel, from git, and as a pre-commit hook."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.shell import ROOT

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree, uncommitted changes included."""
    folder = tmp_path_factory.mktemp("repository")
    for entry in ROOT.iterdir():
        if entry.is_file() and entry.name != ".git":
            shutil.copy(entry, folder)
        elif entry.name in ("tfconf", "schemas"):
            shutil.copytree(entry, folder / entry.name)
    for command in (["init"], ["add", "."], ["commit", "-m", "Everything"], ["tag", "under-test"]):
        subprocess.run([*GIT, *command], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.installs
@pytest.mark.tensorflow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_all_four_ways_work_once_installed(sh, repository, source):
    sh.run(sys.executable, "-m", "venv", "venv")
    sh.env["PATH"] = f"{sh.folder}/venv/bin:{sh.env['PATH']}"
    if source == "wheel":
        sh.run(sys.executable, "-m", "build", "--outdir", "dist", repository)  # by way of the sdist
    sh.run("pip", "install", *(sh.folder.glob("dist/*.whl") if source == "wheel" else [f"git+file://{repository}"]))

    assert "pip install 'tfconf[tensorflow]'" in sh.tfconf("apply", code=1).err
    assert "TensorFlow is not installed" in sh.tfconf("doctor", code=1).out
    [site] = sh.folder.glob("venv/lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():  # TensorFlow, without another download
        if "tfconf" not in entry.name and not (site / entry.name).exists():
            (site / entry.name).symlink_to(entry)

    assert sh.tfconf("schema").json["title"] == "tfconf profile"
    sh.write("p.yaml", "extends: deterministic")
    assert sh.tfconf("apply", "p.yaml", "--json").json["settings"]["runtime.seed"]["status"] == "observed"
    script = """
        import random, sys, tensorflow
        tell(seeded=random.random() == random.Random(0).random(), ours=sys.modules["tfconf"].__file__)
    """
    for way in ("command", "variable", "python"):
        assert sh.under("extends: deterministic", script, way).seen == {
            "seeded": True,
            "ours": f"{site}/tfconf/__init__.py",
        }


@pytest.mark.installs
def test_the_pre_commit_hook(sh, repository):
    sh.env["PRE_COMMIT_HOME"] = str(sh.folder / "cache")
    config = f"repos: [{{repo: {repository}, rev: under-test, hooks: [{{id: tfconf-validate}}]}}]"
    sh.write("project/.pre-commit-config.yaml", config)
    taken = ["profiles/a.yaml", "deep/profiles/b.yml", "job.tfconf.yaml"]
    for name in [*taken, "compose.yaml", "myprofiles/c.yaml"]:
        sh.write(f"project/{name}", "services: {}")
    options = {"cwd": sh.folder / "project"}
    sh.run(*GIT, "init", **options)
    sh.run(*GIT, "add", ".", **options)

    lines = sh.run("pre-commit", "run", "--all-files", code=1, **options).out.splitlines()
    assert sorted(line.split(":")[0] for line in lines if "unknown key" in line) == sorted(taken)
    for name in taken:
        sh.write(f"project/{name}", "extends: gpu-prod")
    assert "Passed" in sh.run("pre-commit", "run", "--all-files", **options).out
    [site] = sh.folder.glob("cache/*/py_env*/lib/*/site-packages")
    assert not (site / "tensorflow").exists()


def test_the_schema_works_unaided(sh):
    schema = ROOT / "schemas/profile.schema.json"
    sh.run("check-jsonschema", "--check-metaschema", schema)
    profiles = [*ROOT.glob("examples/*.yaml"), *ROOT.glob("tfconf/profile/builtin/*.yaml")]
    sh.run("check-jsonschema", "--schemafile", schema, *profiles)
    bad = sh.write("bad.yaml", "threads: {intraop: 1}\nmemory: {limit: 8}")
    complaints = sh.run("check-jsonschema", "--schemafile", schema, bad, code=1).out
    assert "intraop" in complaints
    assert "memory.limit" in complaints
