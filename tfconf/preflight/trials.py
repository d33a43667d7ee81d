"""Carries out a plan's trials."""

from __future__ import annotations

import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator

from .. import _environ
from .._errors import Problem, TfconfError
from ..handoff import message
from ..host import interpreter, libraries, mask, names
from ..host.machine import Machine
from ..plan.context import Context
from ..plan.decision import CannotApply, Plan
from ..plan.trials import (
    AddressIsLocal,
    FolderIsWritable,
    LibrariesLoad,
    OpsLoad,
    ProcessStarts,
    ServerAnswers,
    Trial,
    XlaAccepts,
)
from . import child, server


class _Doubt(Exception):
    """A trial has failed, but the job may be sound all the same."""


def run(context: Context, plan: Plan, keys: Iterable[str], done: set[int]) -> list[Problem]:
    """Run the trials of these keys. Raise with every failure, or return the warnings.

    `done` gains the trials that no child on this host need repeat.
    """
    problems: list[Problem] = []
    warnings: list[Problem] = []
    for key in keys:
        for trial in plan.decisions[key].trials:
            mark = message.mark((trial, names.own()))
            try:
                if mark not in done and _try(trial, context, plan):
                    done.add(mark)
            except _Doubt as doubt:
                warnings.append(plan.settings[key].problem(key, str(doubt)).as_warning())
            except CannotApply as refusal:
                problems += [plan.settings[key].problem(key, text) for text in refusal.messages]
    if problems:
        raise TfconfError(*problems)
    return warnings


def check_cpu(context: Context) -> None:
    """Raise an error if the CPU is too old for TensorFlow, whose import would then kill the process in silence."""
    if _lacks_avx(context.machine):
        reply = child.ask(context.machine.python.executable, child.Request(tensorflow=True), context.inherited)
        if reply.ending.signal == signal.SIGILL:
            raise TfconfError(failed_import(reply, context.machine))


def failed_import(reply: child.Reply, machine: Machine) -> str:
    """Say why a child could not import TensorFlow, and how to fix that."""
    from ..host import import_failure

    fix = import_failure.explain(reply.ending.errors, machine.python) or "pip install --force-reinstall tensorflow"
    if reply.ending.signal == signal.SIGILL and _lacks_avx(machine):
        fix = "PyPI's build needs AVX, which this CPU lacks, so install one that was built without it"
    cause = f": {reply.ending.last_error_line}" if reply.ending.last_error_line else ""
    return f"a process that imported TensorFlow {reply.failure}{cause}; {fix}"


def _lacks_avx(machine: Machine) -> bool:
    sets = machine.instruction_sets
    return machine.architecture == "x86_64" and bool(sets) and "avx" not in sets


def library_files(plan: Plan) -> Iterator[tuple[str, str]]:
    """Yield the key and the path of each library, allocator and file of ops that the section `preload` loads."""
    for key, decision in plan.decisions.items():
        yield from ((key, step.library.path) for step in decision.steps if step.library)
        for trial in decision.trials if key.startswith("preload.") else []:
            if isinstance(trial, OpsLoad | ProcessStarts):
                yield from ((key, path) for path in trial.paths)


def check_files(plan: Plan) -> None:
    """Check the header of each library. A dry run does only this, since it runs none of their code."""
    files = library_files(plan)
    if problems := [plan.settings[key].problem(key, fault) for key, path in files for fault in _faults([path])]:
        raise TfconfError(*problems)


def _try(trial: Trial, context: Context, plan: Plan) -> bool:
    """Run one trial, and raise if it fails. Return whether its result holds for child processes too."""
    python = context.machine.python

    def ask(request: child.Request, executable: str = python.executable, **variables: str) -> child.Reply:
        # This process may import from folders that a fresh one would not. No trial needs a GPU.
        variables |= {mask.VARIABLE: "-1", "PYTHONPATH": os.pathsep.join(python.path)}
        return child.ask(executable, request, _environ.overlaid(context.inherited, plan.variables | variables))

    match trial:
        case LibrariesLoad(libraries):
            _check_headers([library.path for library in libraries])
            _refuse_failed_file(ask(child.Request(libraries)))
        case ProcessStarts(variable, paths):
            _check_headers([path for path in paths if os.path.isabs(path) and "$" not in path])
            reply = ask(child.Request(), interpreter.own_executable(), **{variable: os.pathsep.join(paths)})
            _refuse_failed_preload(trial, reply)
        case OpsLoad(paths):
            _check_headers(paths)
            if not _knows_tensorflow(context):
                return False
            _refuse_failed_file(ask(child.Request(plan.libraries, tensorflow=True, ops=paths)))
        case XlaAccepts():
            if not _knows_tensorflow(context):
                return False
            _refuse_failed_flag(trial, ask(child.Request(tensorflow=True, compile=True)))
        case FolderIsWritable(folder):
            _check_writable(folder)
            return False
        case AddressIsLocal(address, rank):
            if not server.is_local(names.in_address(address)):
                raise _Doubt(
                    f"rank {rank} runs on {names.own()}, but its address in the list is {address}, so the others may "
                    "never reach it; list the workers in the order of their ranks, or use mpi or slurm"
                )
        case ServerAnswers(address, seconds):
            if silence := server.wait_for(address, seconds):
                fix = "start the server, check the address, or raise cluster.timeout"
                raise CannotApply(f"no TensorFlow server at {address} within {seconds:g}s: {silence}; {fix}")
            return False
    return True


def _knows_tensorflow(context: Context) -> bool:
    """Return whether it is known which TensorFlow will run. If not, the process that imports it runs the trial."""
    return context.machine.python.certain and bool(context.machine.tensorflow)


def _faults(paths: list[str]) -> list[str]:
    faults = [(path, libraries.elf_fault(path)) for path in paths] if sys.platform == "linux" else []
    return [f"cannot load {path}: {fault}; replace it with a sound copy" for path, fault in faults if fault]


def _check_headers(paths: list[str]) -> None:
    if faults := _faults(paths):
        raise CannotApply(*faults)


def _refuse_failed_file(reply: child.Reply) -> None:
    if not reply.failure:
        return
    if not reply.trying:
        raise CannotApply(f"the process that was to try the files {reply.failure}: {reply.ending.last_error_line}")
    if not reply.error:
        raise CannotApply(f"cannot load {reply.trying}: a process that tried it {reply.failure}; repair or replace it")
    unmet = re.search("cannot open shared object|undefined symbol", reply.error)  # The system loader says this.
    fix = "install what it needs, or list that before it in preload.libraries" if unmet else "repair or replace it"
    if "static TLS block" in reply.error:  # The library is sound, but a running process has no room for its data.
        fix = "it can be loaded only as a process starts, so name it in LD_PRELOAD, which the section env can set"
    raise CannotApply(f"cannot load {reply.trying}: {reply.error.removeprefix(f'{reply.trying}: ')}; {fix}")


def _refuse_failed_preload(trial: ProcessStarts, reply: child.Reply) -> None:
    if reply.failure or "cannot be preloaded" in reply.ending.errors:  # The system loader only warns.
        what, cause = ", ".join(trial.paths), reply.ending.last_error_line or f"it {reply.failure}"
        fix = "repair or replace the library"
        raise CannotApply(f"a process cannot start with {what} in {trial.variable}: {cause}; {fix}")


def _refuse_failed_flag(trial: XlaAccepts, reply: child.Reply) -> None:
    if reply.failure:  # XLA ends the process over a flag that it does not know.
        fatal = re.findall(r"^(?:F[0-9]{4} |.*: F ).*?\] (.*)", reply.ending.errors, re.MULTILINE)
        cause = (fatal[0] if fatal else reply.ending.last_error_line)[:300]
        fix = "correct or remove the flag"
        raise CannotApply(f"TensorFlow {reply.failure} with {trial.flags} in {trial.variable}: {cause}; {fix}")


def _check_writable(folder: str) -> None:
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK | os.X_OK):
        raise CannotApply(f"{folder} is not a folder that this user can write in; choose another")
