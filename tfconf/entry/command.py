"""Becoming another program, configured."""

from __future__ import annotations

import errno
import os
import re
import shutil
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from .._errors import Problem, print_problem
from .._timeline import Phase
from ..executor.preparation import Preparation
from ..handoff.inheritance import Inheritance
from ..host import cpus, files
from ..plan import reach
from ..plan.context import Context
from ..plan.decision import IfLate
from ..plan.planner import Plan, make_plan
from ..plan.steps import AddToVariable, SetVariable
from ..profile.settings import Settings


def inheritance() -> Inheritance:
    return Inheritance(_environ_as_given(), cpus.allowed())


def _environ_as_given() -> dict[str, str]:
    """In the C locale Python sets LC_CTYPE for itself, which COMMAND must not inherit."""
    environ = dict(os.environ)
    if given := files.read("/", "/proc/self/environ"):
        environ.pop("LC_CTYPE", None)
        environ.update(re.findall("(?:^|\0)(LC_CTYPE)=([^\0]*)", given))
    return environ


def become(command: Sequence[str], settings: Settings, warnings: list[Problem]) -> NoReturn:
    """Raises OSError, as exec does, if `command` cannot be run."""
    start = inheritance()
    context = start.context(settings, command)
    plan = make_plan(context)
    if not shutil.which(command[0]) and not os.path.exists(command[0]):  # before any wait for a GPU
        raise FileNotFoundError(errno.ENOENT, "command not found")
    _exec(command, start, context, plan, warnings)


def restart_if_needed(settings: Settings, warnings: list[Problem]) -> None:
    """Runs this very command line again, if a setting must hold from process start."""
    start = inheritance()
    context = start.context(settings)
    plan = make_plan(context)
    steps = [
        item.step for _, item in plan.schedule() if item.deadline == Phase.STARTED and item.if_late != IfLate.IGNORE
    ]
    names = [step.name for step in steps if isinstance(step, SetVariable | AddToVariable)]
    if any(os.environ.get(name) != plan.variables[name] for name in names):
        _exec([sys.executable, *sys.orig_argv[1:]], start, context, plan, warnings)


def _exec(
    command: Sequence[str], start: Inheritance, context: Context, plan: Plan, warnings: list[Problem]
) -> NoReturn:
    preparation = Preparation()
    context, plan = preparation.prepare(start, context, plan, plan.decisions, print_problem)
    preparation.warn_once([*warnings, *plan.warnings, *reach.unreached_by_command(plan, context)], print_problem)
    environ = start.environ_under(context, plan, preparation.done, restarted=not context.command)
    if plan.affinity:
        os.sched_setaffinity(0, plan.affinity)  # only this thread lives on
    if sys.platform == "win32":  # its exec would return to the shell while COMMAND still runs
        import subprocess

        sys.exit(subprocess.call(command, env=environ))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and COMMAND would inherit that
        signal.signal(number, signal.SIG_DFL)
    program = shutil.which(command[0], path=environ.get("PATH", os.defpath)) or command[0]
    try:
        os.execvpe(program, list(command), environ)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        os.execve("/bin/sh", ["sh", program, *command[1:]], environ)  # a script with no #! line, as env runs it
