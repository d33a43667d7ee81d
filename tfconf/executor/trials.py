"""Checks that come before the first change. What can kill a process is tried in a child, with a time limit."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

from .._errors import Problem, TfconfError
from ..host import children, elf, mask
from ..plan.model import Cannot
from ..plan.planner import Plan
from . import handoff, remote

_LOAD_SECONDS = 60
_TENSORFLOW_SECONDS = 300

# Each prints a file's place in the list before it opens that file.
_LOAD = """
import ctypes, json, os, sys
for place, (path, name) in enumerate(json.loads(sys.argv[1])):
    print("\\ntrying", place, flush=True)
    try:
        ctypes.CDLL(path, ctypes.RTLD_LOCAL if name else ctypes.RTLD_GLOBAL)
    except OSError as error:
        sys.exit(str(error))
    try:
        name and hasattr(os, "RTLD_NOLOAD") and ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        sys.exit("it does not answer to the name " + name + ", so only LD_LIBRARY_PATH can lead TensorFlow to it")
"""
_LOAD_OPS = """
import json, sys, tensorflow as tf
for place, path in enumerate(json.loads(sys.argv[1])):
    print("\\ntrying", place, flush=True)
    try:
        tf.load_op_library(path)
    except tf.errors.OpError as error:
        sys.exit(" ".join(error.message.split()))
"""
_COMPILE = "import tensorflow as tf; tf.function(lambda x: x + 1, jit_compile=True)(tf.ones(1))"


def run(plan: Plan, keys: Iterable[str], done: set[int]) -> None:
    """Raises with every failure. A trial that passes is marked in `done`, so that no descendant repeats it."""
    problems: list[Problem] = []
    for key in keys:
        for name, *arguments in plan.decisions[key].trials:
            if (mark := handoff.mark((name, arguments))) in done:
                continue
            try:
                if TRIALS[name](plan, *arguments):
                    done.add(mark)
            except Cannot as cannot:
                problems += [plan.context.settings[key].problem(key, message) for message in cannot.messages]
    if problems:
        raise TfconfError(*problems)


def check_files(plan: Plan) -> None:
    """For a dry run: what can be told without running any library's code."""
    files = [(key, step.args[0]) for key, step in plan.steps() if step.action in ("load", "ops")]
    files += [(key, step.args[1]) for key, step in plan.steps() if key == "preload.allocator"]
    problems = [
        plan.context.settings[key].problem(key, fault) for key, path in files for fault in _faults(plan, [path])
    ]
    if problems:
        raise TfconfError(*problems)


def _environ(plan: Plan) -> dict[str, str]:
    """This process may import from folders that a fresh one would not. No trial needs a GPU."""
    path = os.pathsep.join(plan.context.host.interpreter.path)
    return handoff.overlaid(plan.context.inherited, plan.variables | {mask.VARIABLE: "-1", "PYTHONPATH": path})


def _faults(plan: Plan, paths: list[str]) -> list[str]:
    faults = [(path, elf.fault(path)) for path in paths] if plan.context.host.platform == "linux" else []
    return [f"cannot load {path}: {fault}; replace it with a sound copy" for path, fault in faults if fault]


def _check_headers(plan: Plan, paths: list[str]) -> None:
    if faults := _faults(plan, paths):
        raise Cannot(*faults)


def _blame(paths: list[str], answer: children.Answer) -> None:
    if not answer.failure:
        return
    tried = re.findall(r"^trying ([0-9]+)$", answer.output, re.MULTILINE)
    if not tried:
        raise Cannot(f"the process that was to try {', '.join(paths)} {answer.failure}: {answer.last_words}")
    path = paths[int(tried[-1])]
    if "exit code" not in answer.failure or not answer.last_words:
        raise Cannot(f"cannot load {path}: a process that tried it {answer.failure}; repair or replace it")
    unmet = re.search("cannot open shared object|undefined symbol", answer.last_words)
    fix = "install what it needs, or list that before it in preload.libraries" if unmet else "repair or replace it"
    raise Cannot(f"cannot load {path}: {answer.last_words.removeprefix(f'{path}: ')}; {fix}")


def _loads(plan: Plan, libraries: list[tuple[str, str | None]]) -> bool:
    paths = [path for path, _ in libraries]
    _check_headers(plan, paths)
    python = plan.context.host.interpreter.executable
    _blame(paths, children.ask([python, "-I", "-S", "-c", _LOAD, json.dumps(libraries)], _environ(plan), _LOAD_SECONDS))
    return True


def _starts(plan: Plan, name: str, paths: list[str]) -> bool:
    """The loader only warns of a library that it cannot preload."""
    _check_headers(plan, [path for path in paths if os.path.isabs(path) and "$" not in path])
    environ = _environ(plan) | {name: os.pathsep.join(paths)}
    answer = children.ask([sys.executable, "-I", "-S", "-c", "pass"], environ, _LOAD_SECONDS)
    if answer.failure or "cannot be preloaded" in answer.errors:
        cause = answer.last_words or f"it {answer.failure}"
        raise Cannot(
            f"a process cannot start with {', '.join(paths)} in {name}: {cause}; repair or replace the library"
        )
    return True


def _with_tensorflow(plan: Plan, *arguments: str) -> children.Answer | None:
    """None where it is not known which TensorFlow will run; the process that imports it then makes the trial."""
    host = plan.context.host
    if not host.interpreter.certain or not host.tensorflow:
        return None
    return children.ask([host.interpreter.executable, "-c", *arguments], _environ(plan), _TENSORFLOW_SECONDS)


def _ops(plan: Plan, paths: list[str]) -> bool:
    _check_headers(plan, paths)
    earlier = [step.args for _, step in plan.steps() if step.action == "load"]
    preamble = f"import ctypes\nfor path, name in {earlier!a}: ctypes.CDLL(path, 0 if name else ctypes.RTLD_GLOBAL)"
    if answer := _with_tensorflow(plan, preamble + _LOAD_OPS, json.dumps(paths)):
        _blame(paths, answer)
    return bool(answer)


def _xla_flags(plan: Plan, name: str, flags: str) -> bool:
    """XLA ends the process over a flag that it does not know."""
    answer = _with_tensorflow(plan, _COMPILE)
    if answer and answer.failure:
        fatal = re.findall(r"^(?:F[0-9]{4} |.*: F ).*?\] (.*)", answer.errors, re.MULTILINE)
        cause = fatal[0] if fatal else answer.last_words
        raise Cannot(f"TensorFlow {answer.failure} with {flags} in {name}: {cause[:300]}; correct or remove the flag")
    return bool(answer)


def _writable(plan: Plan, folder: str) -> bool:
    existing = folder
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if not os.path.isdir(existing) or not os.access(existing, os.W_OK | os.X_OK):
        raise Cannot(f"{existing} is not a folder that this user can write in; choose another")
    return False


def _answers(plan: Plan, server: str, seconds: float) -> bool:
    if silence := remote.wait_for(server, seconds):
        fix = "start the server, check the address, or raise cluster.timeout"
        raise Cannot(f"no TensorFlow server at {server} within {seconds:g}s: {silence}; {fix}")
    return False


# Each returns whether its verdict holds for descendants too.
TRIALS: dict[str, Callable[..., Any]] = {
    "loads": _loads,
    "starts": _starts,
    "ops": _ops,
    "xla_flags": _xla_flags,
    "writable": _writable,
    "answers": _answers,
}
