"""The project's own .pre-commit-config.yaml, and the test shell's guard against tracebacks."""

import shutil

import pytest

from support.shell import GIT, ROOT, Result, checked


@pytest.mark.linter
def test_the_hooks_pass_the_examples_and_stop_each_kind_of_fault(sh):
    project = sh.folder / "project"
    shutil.copytree(ROOT / "examples", project / "examples")
    for name in (".pre-commit-config.yaml", "pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, project)
    sh.env["PRE_COMMIT_HOME"] = str(sh.folder / "cache")

    def check(code):
        sh.run(*GIT, "add", ".", cwd=project)
        return sh.run("pre-commit", "run", "--verbose", cwd=project, code=code).out

    sh.run(*GIT, "init", cwd=project)
    assert f"{len(list(ROOT.glob('examples/*.yaml')))} profiles valid" in check(0)

    sh.write("project/examples/bad.yaml", "threads: {intraop: 1}")
    sh.write("project/examples/bad.py", "import os\nx=1")
    output = check(1)
    assert "examples/bad.yaml:1:11: threads.intraop: unknown key" in output
    assert "imported but unused" in output
    assert "1 file reformatted" in output


def traceback_through(file):
    return Result(1, "", f'Traceback (most recent call last):\n  File "{file}", line 1, in <module>\nKeyError')


def test_a_traceback_through_any_of_our_modules_fails_a_test():
    for file in ROOT.glob("tfconf/**/*.py"):
        with pytest.raises(AssertionError, match="KeyError"):
            checked(traceback_through(file), "job", 1)


@pytest.mark.parametrize("file", ["examples/train.py", ".venv/lib/python3.11/site-packages/keras/api.py"])
def test_a_scripts_traceback_passes_in_a_checkout_named_tfconf(file):
    result = traceback_through(f"/src/tfconf/{file}")
    assert checked(result, "job", 1) == result
