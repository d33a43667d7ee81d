"""Runs a plan's trials before anything changes, and holds the checks that need a child or serve several sections."""

import os
import re
import signal
import sys
import zlib
from collections.abc import Callable, Iterable
from typing import Concatenate, ParamSpec

from .._errors import Problem, TfconfError
from ..host import launchers, mask, programs, trial_child
from ..host.libraries import elf_fault
from ..host.machine import Machine
from ..host.trial_child import Library, Reply, Request
from ..tf import environment
from .context import Context
from .decision import Call, CannotApply, Plan

Arguments = ParamSpec("Arguments")


class Doubt(Exception):
    """A trial has failed, but the job may be sound all the same."""


def trial(
    check: Callable[Concatenate[Context, Plan, Arguments], bool], *arguments: Arguments.args, **unused: Arguments.kwargs
) -> Call:
    """Return the trial that calls this check with the context, the plan and these positional arguments.

    A check raises if it fails. It returns whether it has passed for good, so that no child on this host repeats it.
    """
    return Call(check, arguments)


def run(context: Context, plan: Plan, keys: Iterable[str], done: set[int]) -> list[Problem]:
    """Run the trials of these keys. Raise with every failure, or return the warnings.

    `done` gains the trials that no child on this host need repeat.
    """
    problems: list[Problem] = []
    warnings: list[Problem] = []
    for key in keys:
        for check, arguments in plan.decisions[key].trials:
            checksum = zlib.crc32(ascii((check.__name__, arguments, launchers.own_host())).encode())
            try:
                if checksum not in done and check(context, plan, *arguments):
                    done.add(checksum)
            except Doubt as doubt:
                warnings.append(plan.settings[key].problem(key, str(doubt)).as_warning())
            except CannotApply as refusal:
                problems += [plan.settings[key].problem(key, text) for text in refusal.messages]
    if problems:
        raise TfconfError(*problems)
    return warnings


def check_cpu(context: Context) -> None:
    """Raise an error if the CPU is too old for TensorFlow, whose import would then kill the process in silence."""
    if _lacks_avx(context.machine):
        reply = trial_child.ask(context.machine.python.executable, Request(tensorflow=True), context.inherited)
        if reply.ending.signal == signal.SIGILL:
            raise TfconfError(failed_import(reply, context.machine))


def failed_import(reply: Reply, machine: Machine) -> str:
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


def check_files(plan: Plan) -> None:
    """Check the header of each library. A dry run does only this, since it runs none of their code."""
    files = plan.library_files()
    if problems := [plan.settings[key].problem(key, fault) for key, path in files for fault in _faults([path])]:
        raise TfconfError(*problems)


def libraries_load(context: Context, plan: Plan, libraries: list[Library]) -> bool:
    _check_headers([library.path for library in libraries])
    _refuse_failed_file(_ask(Request(libraries), context, plan.variables))
    return True


def ops_load(context: Context, plan: Plan, paths: list[str]) -> bool:
    _check_headers(paths)
    if not _knows_tensorflow(context):
        return False
    _refuse_failed_file(_ask(Request(plan.libraries, tensorflow=True, ops=paths), context, plan.variables))
    return True


def process_starts(context: Context, plan: Plan, variable: str, paths: list[str]) -> bool:
    """Check that a process can start with these libraries in LD_PRELOAD, or in the like variable of macOS."""
    _check_headers([path for path in paths if os.path.isabs(path) and "$" not in path])
    reply = _ask(Request(), context, plan.variables | {variable: os.pathsep.join(paths)}, programs.own_python())
    if reply.failure or "cannot be preloaded" in reply.ending.errors:  # The system loader only warns.
        cause, fix = reply.ending.last_error_line or f"it {reply.failure}", "repair or replace the library"
        raise CannotApply(f"a process cannot start with {', '.join(paths)} in {variable}: {cause}; {fix}")
    return True


def xla_accepts(context: Context, plan: Plan, variable: str, flags: str) -> bool:
    if not _knows_tensorflow(context):
        return False
    reply = _ask(Request(tensorflow=True, compile=True), context, plan.variables)
    if reply.failure:  # XLA ends the process over a flag that it does not know.
        fix = "correct or remove the flag"
        raise CannotApply(f"TensorFlow {reply.failure} with {flags} in {variable}: {reply.cause}; {fix}")
    return True


def folder_is_writable(context: Context, plan: Plan, folder: str) -> bool:
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK | os.X_OK):
        raise CannotApply(f"{folder} is not a folder that this user can write in; choose another")
    return False


def _ask(request: Request, context: Context, variables: dict[str, str | None], executable: str | None = None) -> Reply:
    """Run a request with these variables, in the job's Python unless another is named."""
    python = context.machine.python
    # This process may import from folders that a fresh one would not. No trial needs a GPU.
    variables = variables | {mask.VARIABLE: "-1", "PYTHONPATH": os.pathsep.join(python.path)}
    return trial_child.ask(executable or python.executable, request, environment.overlaid(context.inherited, variables))


def _knows_tensorflow(context: Context) -> bool:
    """Return whether it is known which TensorFlow will run. If not, the process that imports it runs the trial."""
    return context.machine.python.certain and bool(context.machine.tensorflow)


def _faults(paths: list[str]) -> list[str]:
    faults = [(path, elf_fault(path)) for path in paths] if sys.platform == "linux" else []
    return [f"cannot load {path}: {fault}; replace it with a sound copy" for path, fault in faults if fault]


def _check_headers(paths: list[str]) -> None:
    if faults := _faults(paths):
        raise CannotApply(*faults)


def _refuse_failed_file(reply: Reply) -> None:
    if not reply.failure:
        return
    if not reply.trying:
        cause = f"the process that was to try the files {reply.failure}: {reply.ending.last_error_line}"
        raise CannotApply(f"{cause}; run `tfconf doctor` with this profile to find out why")
    if not reply.error:
        raise CannotApply(f"cannot load {reply.trying}: a process that tried it {reply.failure}; repair or replace it")
    unmet = re.search("cannot open shared object|undefined symbol", reply.error)  # The system loader says this.
    fix = "install what it needs, or list that before it in preload.libraries" if unmet else "repair or replace it"
    if "static TLS block" in reply.error:  # The library is sound, but a running process has no room for its data.
        fix = "it can be loaded only as a process starts, so name it in LD_PRELOAD, which the section env can set"
    raise CannotApply(f"cannot load {reply.trying}: {reply.error.removeprefix(f'{reply.trying}: ')}; {fix}")
