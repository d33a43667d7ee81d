"""The Python that will import TensorFlow."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import children
from .files import absolute

_QUESTION = "import json, sys; print(); print(json.dumps([sys.prefix, sys.path]))"


class Interpreter(NamedTuple):
    """Not `certain` where a command only leads to some Python, as a shell script or a launcher does."""

    executable: str
    prefix: str
    path: list[str]
    certain: bool = True


def running() -> Interpreter:
    return Interpreter(sys.executable, sys.prefix, [folder for folder in sys.path if folder])


def behind(command: Sequence[str], environ: Mapping[str, str]) -> Interpreter:
    def which(word: str) -> str | None:
        return shutil.which(word, path=environ.get("PATH", os.defpath))

    direct = [command[0], *_shebang(which(command[0]))]
    for word in [*direct, *command[1:]]:
        if re.fullmatch(r"python[0-9.]*t?(\.exe)?", os.path.basename(word)) and (executable := which(word)):
            if absolute(executable) == sys.executable:
                return running()._replace(certain=word in direct)
            answer = children.ask([executable, "-c", _QUESTION], environ, 30)
            if not answer.failure and answer.output.rstrip().endswith("]]"):
                prefix, path = json.loads(answer.output.splitlines()[-1])
                return Interpreter(executable, prefix, [folder for folder in path if folder], word in direct)
    return running()._replace(certain=False)


def _shebang(script: str | None) -> list[str]:
    if not script or not os.path.isfile(script):
        return []
    try:
        with open(script, "rb") as file:
            line = file.readline(512)
    except OSError:
        return []
    return os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
