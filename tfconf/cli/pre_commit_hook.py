"""The pre-commit hook runs `tfconf validate` on the changed profiles, and on those that extend a changed file.

pre-commit passes only changed files that still exist. So the hook runs on every commit, asks git what changed, and
reads pre-commit's configuration to learn which other files the user counts as profiles.
"""

import contextlib
import os
import re
import subprocess
import sys
from typing import Any

import yaml

from .._errors import TfconfError
from ..host.files import read
from ..profile.paths import SUFFIXES
from ..profile.reader import ProfileReader, SeenFiles
from . import output
from .main import main as tfconf
from .main import parse

# These two must match .pre-commit-hooks.yaml.
_ID = "tfconf-validate"
_FILES = r"(^|/)profiles/.*\.ya?ml$|\.tfconf\.ya?ml$"


def main(argv: list[str]) -> int:
    """Run the hook. `argv` holds the user's `args:`, followed by the changed profiles."""
    parsed = parse(["validate", *argv, os.devnull])  # The parser needs a file, and there may be none.
    given = set(parsed.files[:-1])
    try:
        others = also_affected(argv, given)
    except TfconfError as error:
        output.print_problems(error.problems, as_json=parsed.json)
        return 1
    return tfconf(["validate", *argv, *others]) if given or others else 0


def also_affected(argv: list[str], given: set[str]) -> list[str]:
    """Return the profiles that the change affects, apart from those that pre-commit has `given` to the hook."""
    changed = set(map(os.path.realpath, [*given, *_changed_files()]))
    others = [file for file in _profiles(argv) if file not in given]
    flag_files = {os.path.realpath(word.rpartition("=")[2]) for word in argv if word not in given}
    if changed & flag_files:  # A flag's file, such as a host file, affects them all.
        return [file for file in others if file.lower().endswith((*SUFFIXES, ".json"))]
    seen = SeenFiles()
    return [file for file in others if _depends_on(file, changed, seen)]


def _git_files(command: str, *options: str) -> list[str]:
    """Return the files that a git command lists. If git fails, raise an error that quotes its complaint."""
    failure = "cannot tell which profiles the change affects"
    try:
        git = subprocess.run(["git", command, "-z", *options], capture_output=True, check=False)
    except OSError as error:
        raise TfconfError(f"{failure}, since git cannot be run: {error.strerror}; install it, or check PATH") from None
    if git.returncode:
        lines = git.stderr.decode(errors="replace").splitlines()
        complaints = [line for line in lines if line.startswith(("fatal:", "error:"))] or lines[:1]
        cause = " ".join(complaints) or f"exit code {git.returncode}"
        fix = "repair that (a shallow clone may need more history), or use `pre-commit run --all-files`"
        raise TfconfError(f"{failure}, since `git {command}` failed: {cause}; {fix}")
    return [os.fsdecode(name) for name in git.stdout.split(b"\0") if name]


def _changed_files() -> list[str]:
    """Return the files that have changed, including deleted files and both names of a renamed file."""
    old, new = os.environ.get("PRE_COMMIT_FROM_REF"), os.environ.get("PRE_COMMIT_TO_REF")
    diff = ("diff", "--name-only", "--no-renames")
    if not (old and new):
        return _git_files(*diff, "--cached", "--")
    try:
        return _git_files(*diff, f"{old}...{new}", "--")
    except TfconfError:  # The refs have no merge base, as in a shallow clone. pre-commit then compares the two as well.
        return _git_files(*diff, f"{old}..{new}", "--")


def _configuration() -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return pre-commit's configuration and its uses of this hook. Only its command line tells of a `--config`."""
    named = re.findall(r"\0(?:--config|-c)[\0=]?([^\0]+)", read("/", f"/proc/{os.getppid()}/cmdline"))
    for path in [*named[-1:], ".pre-commit-config.yaml"]:
        with contextlib.suppress(OSError, yaml.YAMLError, LookupError, TypeError), open(path, "rb") as file:
            config = yaml.safe_load(file)
            if hooks := [hook for repo in config["repos"] for hook in repo["hooks"] if hook["id"] == _ID]:
                return config, hooks
    return {}, [{}]  # The hook's defaults hold, as under `pre-commit try-repo`.


def _profiles(argv: list[str]) -> list[str]:
    """Return the tracked files that this use of the hook covers."""
    config, hooks = _configuration()
    # The hook may be listed several times. Its arguments tell which use this is.
    hooks = [{"files": _FILES, "args": []} | hook for hook in hooks]
    hooks = [hook for hook in hooks if argv[: len(hook["args"])] == hook["args"]]
    most_arguments = max((len(hook["args"]) for hook in hooks), default=0)
    ours = [hook for hook in hooks if len(hook["args"]) == most_arguments]
    return [file for file in _git_files("ls-files") if _covers(config, file) and any(_covers(h, file) for h in ours)]


def _covers(filters: dict[str, Any], file: str) -> bool:
    return bool(re.search(filters.get("files", ""), file)) and not re.search(filters.get("exclude", "^$"), file)


def _depends_on(profile: str, changed: set[str], seen: SeenFiles) -> bool:
    """Return whether loading the profile reads, or looks for, another file that has changed."""
    files = ProfileReader(os.environ, [], allow_unset=True, seen=seen)
    with contextlib.suppress(TfconfError):
        files.read(os.path.abspath(profile))
    consulted = set(map(seen.real_path, files.consulted))
    return bool(changed & (consulted - {seen.real_path(profile)}))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
