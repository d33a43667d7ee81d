"""This module finds the Python interpreter that will import TensorFlow."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import children, programs
from .files import absolute

_DESCRIBE_YOURSELF = "import json, sys; print(); print(json.dumps([sys.version.split()[0], sys.prefix, sys.path]))"
# These native programs may start other programs that their command line does not name.
_RUNNERS = r"(ba|da|z|k|c|tc|fi|a)?sh|busybox|g?make|ninja|uvx?|pixi|(micro)?mamba|bazel|node|perl|ruby|java|sbatch"
_HEAD_BYTES = 1 << 20  # An executable names its libraries near its start.


class Interpreter(NamedTuple):
    executable: str
    prefix: str
    path: list[str]
    certain: bool = True  # This is False if the command starts Python indirectly, as a script or a launcher does.
    version: str = ""
    is_absent: bool = False  # The command is plainly not Python, and starts no other program.
    links_tensorflow: bool = False  # The command is a native program that uses TensorFlow's C library.


def running() -> Interpreter:
    """Return this process's interpreter."""
    return Interpreter(sys.executable, sys.prefix, list(filter(None, sys.path)), version=sys.version.split()[0])


def query(executable: str, environ: Mapping[str, str]) -> Interpreter | None:
    """Ask `executable` to describe itself. Return None if it does not answer as Python would."""
    if os.path.normcase(absolute(executable)) == os.path.normcase(sys.executable):
        return running()
    answer = children.run([executable, "-c", _DESCRIBE_YOURSELF], environ, 30)
    with contextlib.suppress(ValueError, TypeError, IndexError):
        version, prefix, path = json.loads(answer.output.splitlines()[-1])
        return Interpreter(executable, prefix, list(filter(None, path)), version=version)
    return None


def for_command(command: Sequence[str], environ: Mapping[str, str]) -> Interpreter:
    """Return the interpreter that `command` will run. If none is found, return this one, marked as uncertain."""

    def which(word: str) -> str | None:
        return programs.find(word, environ)

    head = _head(which(command[0]))
    shebang = head[2:512].partition(b"\n")[0] if head.startswith(b"#!") else b""
    direct = [command[0], *shebang.decode(sys.getfilesystemencoding(), "surrogateescape").split()]
    for word in [*direct, *command[1:]]:
        is_python = re.fullmatch(r"python[0-9.]*t?(\.exe)?", os.path.normcase(os.path.basename(word)))
        executable = which(word) if is_python else None
        found = query(executable, environ) if executable else None
        if found:
            return found._replace(certain=word in direct)
    name = os.path.basename(command[0])
    is_native = head.startswith(b"\x7fELF") and not re.search(b"libpython|Py_Initialize", head)
    links_tensorflow = is_native and (b"libtensorflow" in head or "tensorflow" in name)
    starts_others = re.fullmatch(_RUNNERS, name) or any(word.endswith(".py") or which(word) for word in command[1:])
    is_absent = links_tensorflow or (is_native and not starts_others)
    return running()._replace(certain=False, is_absent=is_absent, links_tensorflow=links_tensorflow)


def _head(program: str | None) -> bytes:
    """Return the first bytes of a program, or none if it cannot be read."""
    if program and os.path.isfile(program):
        with contextlib.suppress(OSError), open(program, "rb") as file:
            return file.read(_HEAD_BYTES)
    return b""
