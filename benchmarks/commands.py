"""The CPU time of each command and entry point, in a small repository and in a very large one."""

from __future__ import annotations

import functools
import statistics
import subprocess
import sys
from pathlib import Path

from pairs import TFCONF, paired, ratio_row, row, usage

_PYTHON = sys.executable
_COMMANDS = {
    "`tfconf apply -- true`": [TFCONF, "apply", "job", "--", "true"],
    "`tfconf apply --dry-run`": [TFCONF, "apply", "job", "--dry-run"],
    "`tfconf show`": [TFCONF, "show", "job"],
    "`tfconf env`": [TFCONF, "env", "job"],
    "`tfconf list`": [TFCONF, "list"],
    "`tfconf validate` on every profile": [TFCONF, "validate", "profiles"],
    "The pre-commit hook, after a change to one profile": [
        *(_PYTHON, "-I", "-m", "tfconf.cli.pre_commit_hook", "profiles/team0.yaml")
    ],
    "`tfconf.load`": [_PYTHON, "-c", "import tfconf; tfconf.load('job')"],
    "A Python without TensorFlow, under `TFCONF_PROFILE`": ["TFCONF_PROFILE=job", _PYTHON, "-c", ""],
    "`tfconf capture -- true`": [TFCONF, "capture", "--", "true"],
    "`tfconf host`": [TFCONF, "host"],
    "`tfconf schema`": [TFCONF, "schema"],
    "`tfconf status`": [TFCONF, "status"],
    "`tfconf doctor`": [TFCONF, "doctor", "job"],
}


def _repository(folder: Path, profiles: int, bases: int, variables: int) -> list[str]:
    """Make a repository whose profiles extend a chain of bases. Return the prefix that runs a command in it."""
    (folder / "profiles").mkdir(parents=True)
    texts = {f"base{n}": f"extends: base{n + 1}\nthreads:\n  inter_op: {n + 1}\n" for n in range(bases)}
    texts[f"base{bases}"] = "extends: cpu\n"
    for n in range(profiles):
        texts[f"team{n}"] = f"description: Team {n}.\nextends: base0\nruntime:\n  seed: {n}\nenv:\n  TEAM: t{n}\n"
    texts["job"] = "extends: base0\nenv:\n" + "".join(f"  JOB_OPTION_{n}: value {n}\n" for n in range(variables))
    for name, text in texts.items():
        (folder / "profiles" / f"{name}.yaml").write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for arguments in ["init"], ["add", "."], ["commit", "-m", "Add profiles"]:
        subprocess.run([*git, *arguments], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return ["env", "-C", str(folder), *(f"SERVICE_{n}_PORT={n}" for n in range(variables))]


def every_command(folder: Path, pairs: int) -> None:
    def cpu_seconds(prefix: list[str], label: str) -> float:
        return usage([*prefix, *_COMMANDS[label]]).cpu_seconds

    small = _repository(folder / "small", profiles=3, bases=1, variables=5)
    large = _repository(folder / "large", profiles=1000, bases=10, variables=1000)
    for label in _COMMANDS:
        runs = paired(*(functools.partial(cpu_seconds, prefix, label) for prefix in (large, small)), pairs)
        row(f"{label}: CPU seconds in the small repository", f"{statistics.median(run[1] for run in runs):.2f}", "")
        ratio_row("The same in the large one, over that", "", [one / other for one, other in runs])
