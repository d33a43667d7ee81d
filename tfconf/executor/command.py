"""The command's path: resolve, settle, exec.

The command line resolves the settings. This module settles on a plan for them, and execs COMMAND with the plan's
variables, affinity and lease. The hand-off and the finder go with it, and job.py goes on from there.
"""

import errno
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from .. import _environ
from .._errors import Problem, TfconfError, print_problem
from .._timeline import Phase
from ..host import cpus, launchers, processes, programs
from ..plan import reach
from ..plan.context import Context
from ..plan.decision import IfLate
from ..profile.setting import Settings
from .inheritance import Inheritance
from .resolve import resolve
from .settle import Preparation, settle


def inheritance() -> Inheritance:
    return Inheritance(_environ_as_given(), cpus.allowed())


def _environ_as_given() -> dict[str, str]:
    """Return the environment without the LC_CTYPE that Python sets for itself in the C locale."""
    environ = dict(os.environ)
    if given := processes.variables_at_exec():
        environ.pop("LC_CTYPE", None)
        if "LC_CTYPE" in given:
            environ["LC_CTYPE"] = given["LC_CTYPE"]
    return environ


def become(command: Sequence[str], settings: Settings, warnings: list[Problem]) -> NoReturn:
    """Run the command in place of this process. Raise OSError, as exec does, if it cannot be run."""
    start = inheritance()
    context = start.context(settings, command)
    plan = settle(context).plan
    programs.check(command, _environ.overlaid(context.inherited, plan.variables))  # Do this before waiting for a GPU.
    _settle_and_exec(command, start, context, warnings)


def start_rank(command: Sequence[str]) -> NoReturn:
    """Become an MPI rank's command, under the profile that was handed down. Open MPI's fork agent calls this."""
    try:
        start = inheritance()
        become(command, *resolve(start.users_environ, base=start.handed_down()))
    except TfconfError as error:
        problems, code = error.problems, 1
    except OSError as error:
        problem, code = programs.cannot_run(command[0], error)
        problems = [problem]
    for problem in problems:
        print_problem(problem._replace(message=f"{problem.message} (on {launchers.own_host()})"))
    sys.exit(code)


def restart_if_needed(settings: Settings, warnings: list[Problem]) -> None:
    """Run this same command line again, if a setting must be in effect from the start of the process."""
    start = inheritance()
    context = start.context(settings)
    plan = settle(context).plan
    needed_at_start = [step for _, step in plan.steps() if step.deadline == Phase.STARTED]
    variables = [step.variable for step in needed_at_start if step.variable and step.if_late is not IfLate.IGNORE]
    if any(os.environ.get(name) != plan.variables[name] for name in variables):
        _settle_and_exec([sys.executable, *sys.orig_argv[1:]], start, context, warnings)


def _settle_and_exec(command: Sequence[str], start: Inheritance, context: Context, warnings: list[Problem]) -> NoReturn:
    """Do the steps that need no Python, and replace this process with the command."""
    preparation = Preparation(start, print_problem, is_before_exec=True)
    context, plan = settle(context, preparation)
    preparation.warn_once([*warnings, *plan.warnings, *reach.unreached_by_command(plan, context)])
    if context.command and context.machine.python.links_tensorflow:  # A Python would do this as it makes its devices.
        preparation.use_cards(context, plan)
    environ = start.environ_under(context, plan, preparation.done, restarted=not context.command)
    if plan.affinity:
        os.sched_setaffinity(0, plan.affinity)  # Only this thread survives exec.
    _exec(command, environ)


def _exec(command: Sequence[str], environ: dict[str, str]) -> NoReturn:
    if sys.platform == "win32":  # Its exec would return to the shell while COMMAND still runs.
        from ..host import windows

        sys.exit(windows.run_in_our_place(programs.windows_command_line(command, environ), environ))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and COMMAND would inherit that.
        signal.signal(number, signal.SIG_DFL)
    program = programs.find(command[0], environ) or command[0]
    try:
        os.execvpe(program, list(command), environ)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        os.execve("/bin/sh", ["sh", program, *command[1:]], environ)  # `env` runs a script with no #! line this way.
