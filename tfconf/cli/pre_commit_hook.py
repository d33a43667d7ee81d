"""The pre-commit hook: `tfconf validate` on the changed profiles, and on those that a change reaches by `extends`.

pre-commit passes only changed files that still exist. So the hook runs on every commit, asks git what changed, and
reads pre-commit's configuration to learn which other files the user counts as profiles.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
from typing import Any

import yaml

from .._errors import TfconfError
from ..profile.files import Files
from ..profile.search import SUFFIXES
from . import arguments
from .main import main as tfconf

# As in .pre-commit-hooks.yaml.
_ID = "tfconf-validate"
_FILES = r"(^|/)profiles/.*\.ya?ml$|\.tfconf\.ya?ml$"


def main(argv: list[str]) -> int:
    """`argv` is the user's `args:`, then the changed profiles."""
    given = set(arguments.parse(["validate", *argv, os.devnull]).files[:-1])  # validate itself insists on a file
    others = also_affected(argv, given)
    return tfconf(["validate", *argv, *others]) if given or others else 0


def also_affected(argv: list[str], given: set[str]) -> list[str]:
    changed = set(map(os.path.realpath, [*given, *_changed_files()]))
    others = [file for file in _profiles(argv) if file not in given]
    flag_values = [word.rpartition("=")[2] for word in argv if word not in given]
    if changed.intersection(map(os.path.realpath, flag_values)):  # such as a host file, which bears on every profile
        return [file for file in others if file.lower().endswith((*SUFFIXES, ".json"))]
    return [file for file in others if _depends_on(file, changed)]


def _git_files(command: str, *options: str) -> list[str]:
    listed = subprocess.run(["git", command, "-z", *options], stdout=subprocess.PIPE, check=False).stdout
    return [os.fsdecode(name) for name in listed.split(b"\0") if name]


def _changed_files() -> list[str]:
    """Deleted ones too, and both names of a renamed one."""
    old, new = os.environ.get("PRE_COMMIT_FROM_REF"), os.environ.get("PRE_COMMIT_TO_REF")
    return _git_files("diff", "--name-only", "--no-renames", f"{old}...{new}" if old and new else "--cached", "--")


def _profiles(argv: list[str]) -> list[str]:
    """The tracked files that this use of the hook covers. None, if it is configured under another file's name."""
    try:
        with open(".pre-commit-config.yaml", "rb") as file:
            config = yaml.safe_load(file)
        hooks = [hook for repo in config["repos"] for hook in repo["hooks"] if hook["id"] == _ID]
    except (OSError, yaml.YAMLError, LookupError, TypeError):  # pre-commit has checked the file that it runs from
        return []
    # The hook may be listed several times. Its arguments tell which use this is.
    hooks = [{"files": _FILES, "args": []} | hook for hook in hooks]
    hooks = [hook for hook in hooks if argv[: len(hook["args"])] == hook["args"]]
    ours = [hook for hook in hooks if len(hook["args"]) == max(len(other["args"]) for other in hooks)]
    return [file for file in _git_files("ls-files") if _covers(config, file) and any(_covers(h, file) for h in ours)]


def _covers(filters: dict[str, Any], file: str) -> bool:
    return bool(re.search(filters.get("files", ""), file)) and not re.search(filters.get("exclude", "^$"), file)


def _depends_on(profile: str, changed: set[str]) -> bool:
    files = Files(os.environ, [], allow_unset=True)
    with contextlib.suppress(TfconfError):
        files.read(os.path.abspath(profile))
    consulted = {os.path.realpath(path) for path in files.consulted}
    return bool(changed & (consulted - {os.path.realpath(profile)}))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
