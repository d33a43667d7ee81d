"""Becoming another program, configured."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from .._errors import Problem
from ..host import cpus, files
from ..plan.model import Deadline
from ..plan.planner import Plan, make_plan
from ..profile.settings import Settings
from . import preparation
from .inheritance import Inheritance

Warn = Callable[[Problem], None]


def inheritance() -> Inheritance:
    return Inheritance(_environ_as_given(), cpus.allowed())


def _environ_as_given() -> dict[str, str]:
    """In the C locale Python sets LC_CTYPE for itself, which COMMAND must not inherit."""
    environ = dict(os.environ)
    if given := files.read("/", "/proc/self/environ"):
        environ.pop("LC_CTYPE", None)
        environ.update(entry.split("=", 1) for entry in given.split("\0") if entry.startswith("LC_CTYPE="))
    return environ


def become(command: Sequence[str], settings: Settings, warnings: list[Problem], warn: Warn) -> NoReturn:
    """Raises OSError, as exec does, if `command` cannot be run."""
    start = inheritance()
    plan = make_plan(start.context(settings, command))
    if not shutil.which(command[0]) and not os.path.exists(command[0]):  # before any wait for a GPU
        raise FileNotFoundError(errno.ENOENT, "command not found")
    _exec(command, start, plan, warnings, warn, restarted=False)


def restart_if_needed(settings: Settings, warnings: list[Problem], warn: Warn) -> None:
    """Runs this very command line again, if a setting must hold from process start."""
    start = inheritance()
    plan = make_plan(start.context(settings))
    names = [step.args[0] for _, step in plan.steps() if step.deadline == Deadline.START]
    if any(os.environ.get(name) != plan.variables[name] for name in names):
        _exec([sys.executable, *sys.orig_argv[1:]], start, plan, warnings, warn, restarted=True)


def _exec(
    command: Sequence[str], start: Inheritance, plan: Plan, warnings: list[Problem], warn: Warn, *, restarted: bool
) -> NoReturn:
    done = set(start.outer.done if start.outer else [])
    plan = preparation.prepare(plan, plan.decisions, done)
    preparation.warn_once([*warnings, *plan.warnings], done, warn)
    environ = start.environ_under(plan, done, restarted=restarted)
    if plan.affinity:
        preparation.keep_threads_on(plan.affinity)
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
