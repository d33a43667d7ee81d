"""Carries out a plan's trials."""

from __future__ import annotations

import os
import re
import signal
import sys
from collections.abc import Iterable

from .._errors import Problem, TfconfError
from ..handoff import message
from ..host import elf, mask
from ..host.machine import Machine
from ..plan.context import Context
from ..plan.decision import CannotHold
from ..plan.planner import Plan
from ..plan.steps import AddToVariable, LoadLibrary, LoadOps, Step
from ..plan.trials import FolderIsWritable, LibrariesLoad, OpsLoad, ProcessStarts, ServerAnswers, Trial, XlaAccepts
from . import child, server


def run(context: Context, plan: Plan, keys: Iterable[str], done: set[int]) -> None:
    """Raises with every failure. A verdict that holds for descendants too is marked in `done`."""
    problems: list[Problem] = []
    for key in keys:
        for trial in plan.decisions[key].trials:
            try:
                if message.mark(trial) not in done and _try(trial, context, plan):
                    done.add(message.mark(trial))
            except CannotHold as refusal:
                problems += [plan.settings[key].problem(key, text) for text in refusal.messages]
    if problems:
        raise TfconfError(*problems)


def check_cpu(context: Context) -> None:
    """Before this process imports TensorFlow. On a CPU that is too old, that would kill it without a word."""
    if _lacks_avx(context.machine):
        reply = child.ask(context.machine.python.executable, child.Request(tensorflow=True), context.inherited)
        if reply.ending.signal == signal.SIGILL:
            raise TfconfError(failed_import(reply, context.machine))


def failed_import(reply: child.Reply, machine: Machine) -> str:
    fix = "pip install --force-reinstall tensorflow"
    if reply.ending.signal == signal.SIGILL and _lacks_avx(machine):
        fix = "PyPI's build needs AVX, which this CPU lacks, so install one that was built without it"
    cause = f": {reply.ending.last_words}" if reply.ending.last_words else ""
    return f"a process that imported TensorFlow {reply.failure}{cause}; {fix}"


def _lacks_avx(machine: Machine) -> bool:
    sets = machine.instruction_sets
    return machine.architecture == "x86_64" and bool(sets) and "avx" not in sets


def file_of(key: str, step: Step) -> str | None:
    """The library that a step loads."""
    if isinstance(step, LoadLibrary | LoadOps):
        return step.path
    return step.item if key == "preload.allocator" and isinstance(step, AddToVariable) else None


def check_files(plan: Plan) -> None:
    """For a dry run: what can be told without running any library's code."""
    files = [(key, path) for key, item in plan.schedule() if (path := file_of(key, item.step))]
    if problems := [plan.settings[key].problem(key, fault) for key, path in files for fault in _faults([path])]:
        raise TfconfError(*problems)


def _try(trial: Trial, context: Context, plan: Plan) -> bool:
    """Raises if it fails. Returns whether descendants need not repeat it."""
    python = context.machine.python

    def ask(request: child.Request, executable: str = python.executable, **variables: str) -> child.Reply:
        # This process may import from folders that a fresh one would not. No trial needs a GPU.
        variables |= {mask.VARIABLE: "-1", "PYTHONPATH": os.pathsep.join(python.path)}
        return child.ask(executable, request, message.overlaid(context.inherited, plan.variables | variables))

    match trial:
        case LibrariesLoad(libraries):
            _check_headers([library.path for library in libraries])
            _blame_file(ask(child.Request(libraries)))
        case ProcessStarts(variable, paths):
            _check_headers([path for path in paths if os.path.isabs(path) and "$" not in path])
            _blame_preload(trial, ask(child.Request(), sys.executable, **{variable: os.pathsep.join(paths)}))
        case OpsLoad(paths):
            _check_headers(paths)
            if not _knows_tensorflow(context):
                return False
            _blame_file(ask(child.Request(plan.steps(LoadLibrary), tensorflow=True, ops=paths)))
        case XlaAccepts():
            if not _knows_tensorflow(context):
                return False
            _blame_flag(trial, ask(child.Request(tensorflow=True, compile=True)))
        case FolderIsWritable(folder):
            _check_writable(folder)
            return False
        case ServerAnswers(address, seconds):
            if silence := server.wait_for(address, seconds):
                fix = "start the server, check the address, or raise cluster.timeout"
                raise CannotHold(f"no TensorFlow server at {address} within {seconds:g}s: {silence}; {fix}")
            return False
    return True


def _knows_tensorflow(context: Context) -> bool:
    """Where it is not known which TensorFlow will run, the process that imports it makes the trial."""
    return context.machine.python.certain and bool(context.machine.tensorflow)


def _faults(paths: list[str]) -> list[str]:
    faults = [(path, elf.fault(path)) for path in paths] if sys.platform == "linux" else []
    return [f"cannot load {path}: {fault}; replace it with a sound copy" for path, fault in faults if fault]


def _check_headers(paths: list[str]) -> None:
    if faults := _faults(paths):
        raise CannotHold(*faults)


def _blame_file(reply: child.Reply) -> None:
    if not reply.failure:
        return
    if not reply.trying:
        raise CannotHold(f"the process that was to try the files {reply.failure}: {reply.ending.last_words}")
    if not reply.error:
        raise CannotHold(f"cannot load {reply.trying}: a process that tried it {reply.failure}; repair or replace it")
    unmet = re.search("cannot open shared object|undefined symbol", reply.error)  # the system loader's words
    fix = "install what it needs, or list that before it in preload.libraries" if unmet else "repair or replace it"
    raise CannotHold(f"cannot load {reply.trying}: {reply.error.removeprefix(f'{reply.trying}: ')}; {fix}")


def _blame_preload(trial: ProcessStarts, reply: child.Reply) -> None:
    if reply.failure or "cannot be preloaded" in reply.ending.errors:  # the system loader only warns
        what, cause = ", ".join(trial.preloaded), reply.ending.last_words or f"it {reply.failure}"
        fix = "repair or replace the library"
        raise CannotHold(f"a process cannot start with {what} in {trial.variable}: {cause}; {fix}")


def _blame_flag(trial: XlaAccepts, reply: child.Reply) -> None:
    if reply.failure:  # XLA ends the process over a flag that it does not know
        fatal = re.findall(r"^(?:F[0-9]{4} |.*: F ).*?\] (.*)", reply.ending.errors, re.MULTILINE)
        cause = (fatal[0] if fatal else reply.ending.last_words)[:300]
        fix = "correct or remove the flag"
        raise CannotHold(f"TensorFlow {reply.failure} with {trial.flags} in {trial.variable}: {cause}; {fix}")


def _check_writable(folder: str) -> None:
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK | os.X_OK):
        raise CannotHold(f"{folder} is not a folder that this user can write in; choose another")
