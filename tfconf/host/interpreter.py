"""This module finds the Python interpreter that will import TensorFlow."""

import contextlib
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import files, programs
from .files import absolute, read

# This imports only a built-in module, for which no file in the working folder can stand in.
_DESCRIBE_YOURSELF = "import sys; print(); print(ascii([sys.version.split()[0], sys.prefix, sys.path]))"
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
    hook_blocker: str | None = None  # This word of the command keeps tfconf's hook out of the interpreter.


def own_executable() -> str:
    """Return a program that runs this Python, or "". Under uWSGI or another embedder, `sys.executable` is not one."""
    if "python" in os.path.basename(os.path.realpath(sys.executable or os.devnull)).lower():
        return sys.executable
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    prefixes = (sys.exec_prefix, sys.base_exec_prefix)
    places = [os.path.join(prefix, place) for prefix in prefixes for place in (f"bin/{name}", "python.exe")]
    return next(filter(os.path.isfile, places), "")


def running() -> Interpreter:
    """Return this process's interpreter."""
    return Interpreter(own_executable(), sys.prefix, list(filter(None, sys.path)), version=sys.version.split()[0])


def query(executable: str, environ: Mapping[str, str]) -> Interpreter | None:
    """Ask `executable` to describe itself. Return None if it does not answer as Python would."""
    if os.path.normcase(absolute(executable)) == os.path.normcase(sys.executable):
        return running()
    import ast

    # Since Python 3.13, -c itself imports a module, and would take it from the working folder.
    answer = programs.run_child([executable, "-c", _DESCRIBE_YOURSELF], {**environ, "PYTHONSAFEPATH": "1"}, 30)
    with contextlib.suppress(ValueError, TypeError, IndexError, SyntaxError):
        version, prefix, path = ast.literal_eval(answer.output.splitlines()[-1])
        return Interpreter(executable, prefix, list(filter(None, path)), version=version)
    return None


def for_command(command: Sequence[str], environ: Mapping[str, str]) -> Interpreter:
    """Return the interpreter that `command` will run. If none is found, return this one, marked as uncertain."""
    head = files.head(programs.find(command[0], environ) or "", _HEAD_BYTES)
    shebang = head[2:512].partition(b"\n")[0] if head.startswith(b"#!") else b""
    direct = [command[0], *shebang.decode(sys.getfilesystemencoding(), "surrogateescape").split()]
    for word in [*direct, *command[1:]]:
        is_python = re.fullmatch(r"python[0-9.]*t?(\.exe)?", os.path.normcase(os.path.basename(word)))
        executable = programs.find(word, environ) if is_python else None
        found = query(executable, environ) if executable else None
        if found:
            words = direct[1:] if word in direct[1:] else list(command)
            at = words.index(word)
            blocker = _hook_blocker(found, words[:at], words[at + 1 :])
            return found._replace(certain=word in direct, hook_blocker=blocker)
    return _without_visible_python(command, head, environ)


def _without_visible_python(command: Sequence[str], head: bytes, environ: Mapping[str, str]) -> Interpreter:
    """Return this interpreter, with what the program's first bytes and its arguments say about its use of Python."""
    name = os.path.basename(command[0])
    is_native = head.startswith(b"\x7fELF") and not re.search(b"libpython|Py_Initialize", head)
    links_tensorflow = is_native and (b"libtensorflow" in head or "tensorflow" in name)
    starts_others = re.fullmatch(_RUNNERS, name) or any(
        word.endswith(".py") or programs.find(word, environ) for word in command[1:]
    )
    is_absent = links_tensorflow or (is_native and not starts_others)
    return running()._replace(certain=False, is_absent=is_absent, links_tensorflow=links_tensorflow)


def _hook_blocker(python: Interpreter, before: Sequence[str], after: Sequence[str]) -> str | None:
    """Return the option or assignment that keeps the hook out of a Python, given the words around its name."""
    flags = _flags(after)
    if "S" in flags:
        return "-S"
    blockers = [f"-{flag}" for flag in "IE" if flag in flags]
    blockers += [word for word in before if word.startswith("PYTHONPATH=") and "_boot" not in word]
    if not blockers:
        return None
    # PYTHONPATH does not get there, but an installed hook needs none. Those of releases before 2.0 stay asleep.
    folders = [folder for folder in python.path if folder.startswith(python.prefix) or not flags & {"I", "s"}]
    has_own_hook = any("tfconf._boot" in read("/", os.path.join(folder, "tfconf.pth")) for folder in folders)
    return None if has_own_hook else blockers[0]


def _flags(arguments: Sequence[str]) -> set[str]:
    """Return the letters of the switches that are for Python itself, and not for its program."""
    flags: set[str] = set()
    words = iter(arguments)
    while parts := re.fullmatch(r"-(?=[^-])([^cmWX]*)(.?)(.*)", next(words, ""), re.DOTALL):
        switches, option, value = parts.groups()
        flags.update(switches)
        if option in ("c", "m"):
            break
        if option and not value:
            next(words, "")
    return flags
