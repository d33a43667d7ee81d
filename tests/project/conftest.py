import shutil
import subprocess

import pytest

from support import manual
from support.shell import GIT, ROOT


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """Return a new git repository that holds the working tree, with its uncommitted changes."""
    folder = tmp_path_factory.mktemp("repository")
    for entry in ROOT.iterdir():
        if entry.is_file() and entry.name != ".git":
            shutil.copy(entry, folder)
        elif entry.name in ("tfconf", "schemas", "examples"):
            shutil.copytree(entry, folder / entry.name)
    for command in (["init"], ["add", "."], ["commit", "-m", "Everything"], ["tag", manual.TAG]):
        subprocess.run([*GIT, *command], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="session")
def hook_cache(tmp_path_factory):
    """All tests share pre-commit's cache, so that the hook is installed once."""
    return tmp_path_factory.mktemp("pre-commit")
