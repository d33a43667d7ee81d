"""The Python that will import TensorFlow."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence

from .._records import NamedTuple
from . import children
from .files import absolute

_QUESTION = "import json, sys; print(); print(json.dumps([sys.version.split()[0], sys.prefix, sys.path]))"
# Native programs that run others, whose names they may not show.
_RUNNERS = r"(ba|da|z|k|c|tc|fi|a)?sh|busybox|g?make|ninja|uvx?|pixi|(micro)?mamba|bazel|node|perl|ruby|java|sbatch"
_HEAD_BYTES = 1 << 20  # an executable names its libraries near its start


class Interpreter(NamedTuple):
    executable: str
    prefix: str
    path: list[str]
    certain: bool = True  # not where a command only leads to some Python, as a shell script or a launcher does
    version: str = ""
    is_absent: bool = False  # the command is plainly not Python, and starts no other
    links_tensorflow: bool = False  # and it uses TensorFlow's C library


def running() -> Interpreter:
    return Interpreter(sys.executable, sys.prefix, list(filter(None, sys.path)), version=sys.version.split()[0])


def asked(executable: str, environ: Mapping[str, str]) -> Interpreter | None:
    """None if it does not answer as a Python does."""
    if absolute(executable) == sys.executable:
        return running()
    answer = children.ask([executable, "-c", _QUESTION], environ, 30)
    with contextlib.suppress(ValueError, TypeError, IndexError):
        version, prefix, path = json.loads(answer.output.splitlines()[-1])
        return Interpreter(executable, prefix, list(filter(None, path)), version=version)
    return None


def behind(command: Sequence[str], environ: Mapping[str, str]) -> Interpreter:
    def which(word: str) -> str | None:
        return shutil.which(word, path=environ.get("PATH", os.defpath))

    head = _head(which(command[0]))
    direct = [command[0], *(os.fsdecode(head[2:512].partition(b"\n")[0]).split() if head.startswith(b"#!") else [])]
    for word in [*direct, *command[1:]]:
        is_python = re.fullmatch(r"python[0-9.]*t?(\.exe)?", os.path.basename(word))
        if is_python and (executable := which(word)) and (found := asked(executable, environ)):
            return found._replace(certain=word in direct)
    name = os.path.basename(command[0])
    is_native = head.startswith(b"\x7fELF") and not re.search(b"libpython|Py_Initialize", head)
    links = is_native and (b"libtensorflow" in head or "tensorflow" in name)
    starts_others = re.fullmatch(_RUNNERS, name) or any(word.endswith(".py") or which(word) for word in command[1:])
    return running()._replace(
        certain=False, is_absent=links or (is_native and not starts_others), links_tensorflow=links
    )


def _head(program: str | None) -> bytes:
    if program and os.path.isfile(program):
        with contextlib.suppress(OSError), open(program, "rb") as file:
            return file.read(_HEAD_BYTES)
    return b""
