"""Carries the profile to the ranks that Open MPI starts on other hosts.

They inherit only the variables whose names start with OMPI_. One of those can name a fork agent, which then starts
every rank. Only those that start with OMPI_MCA_ show on ssh's command line, so the profile is in none of them.
"""

import os
import re
from collections.abc import Iterator

from .._errors import Problem
from ..host import launch, launchers
from ..plan.context import Context
from . import message

_HANDOFF, _HAS_RUN = "OMPI_TFCONF_HANDOFF", "OMPI_TFCONF_AGENT_HAS_RUN"
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# A bare Python runs this with the rank's command as its arguments, after lines that set `package` and `planned_on`.
# It is text, and not a module, so that it can tell the user of a host that lacks the package.
_SCRIPT = rf"""
import os, signal, sys

def fail(message, code):
    print("tfconf: error:", message, file=sys.stderr)
    sys.exit(code)

def find(program):  # mpirun looks in its --path and in the working folder too.
    folders = [*filter(None, [os.environ.get("OMPI_exec_path")]), os.environ.get("PATH", os.defpath), "."]
    paths = [] if "/" in program else [os.path.join(folder, program) for folder in ":".join(folders).split(":")]
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), program)

with open("/proc/self/environ", "rb") as file:  # Python itself may have added to os.environ.
    environ = dict(os.fsdecode(entry).split("=", 1) for entry in file.read().split(b"\0") if b"=" in entry[1:])
environ["{_HAS_RUN}"] = "1"
host, command, program = os.uname().nodename, sys.argv[1:], find(sys.argv[1])
if host != planned_on:
    environ["{message.VARIABLE}"] = environ["{_HANDOFF}"]
if host != planned_on and os.path.basename(program) != "tfconf":
    if not os.path.isdir(package):
        fix = "install it there at that path, or use `mpirun tfconf apply PROFILE -- ...`"
        fail(host + " has no tfconf at " + package + "; " + fix, 127)
    start = "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]]; "
    start += "from tfconf.executor.command import start_rank; start_rank(sys.argv[2:])"
    command = [sys.executable, "-c", start, os.path.dirname(package), program, *command[1:]]
    program = sys.executable
for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the rank would inherit that.
    signal.signal(number, signal.SIG_DFL)
try:
    os.execve(program, command, environ)
except OSError as error:
    code = 127 if isinstance(error, FileNotFoundError) else 126
    fail("cannot run " + program + " on " + host + ": " + error.strerror, code)
"""


def variables(context: Context, handoff: str) -> dict[str, str]:
    """Return the variables by which an mpirun under this process starts its ranks through tfconf."""
    if not _may_start_mpirun(context) or launch.why_no_agent(context.command, context.environ):
        return {_HANDOFF: handoff} if _HANDOFF in context.inherited else {}  # An outer tfconf's copy must not go stale.
    # The ranks on a host for which a plan has been made inherit all that they need.
    planned_on = "" if context.placement.work_is_elsewhere else launchers.own_host()
    script = f"package = {_PACKAGE!a}\nplanned_on = {planned_on!a}{_SCRIPT}"
    return {launch.AGENT_VARIABLE: launch.AGENT, launch.SCRIPT_VARIABLE: script, _HANDOFF: handoff}


def _may_start_mpirun(context: Context) -> bool:
    """Return whether COMMAND may start mpirun. A Python program gets no further variables unless it names mpirun."""
    worker = context.placement.worker
    if not context.command or (worker and worker.launcher in launchers.MPI):
        return False
    python = context.machine.python
    if python.certain:
        return bool(re.search("|".join(launch.MPIRUN), launch.text_of(context.command, context.environ)))
    return bool(launch.parse(context.command)) or not python.is_absent


def warnings_of_rank(outer: message.Handoff | None, context: Context) -> Iterator[Problem]:
    """Warn in the first rank of an Open MPI job whose other hosts were not given the profile that this one has."""
    worker, environ = context.placement.worker, context.environ
    if not worker or worker.launcher != launchers.OPEN_MPI or worker.local_rank or worker.local_size == worker.size:
        return
    if _HAS_RUN in environ or (outer and outer.worker):
        return
    named = os.path.basename(environ.get("TFCONF_PROFILE", "").rpartition(",")[2].strip())  # It may be A,B.
    if outer:
        variable, fix = message.VARIABLE, "use `mpirun tfconf apply PROFILE -- ...`"
    elif named and (not context.command or any(named in setting.source for setting in context.settings.values())):
        variable, fix = "TFCONF_PROFILE", "pass -x TFCONF_PROFILE to mpirun"
    else:
        return
    if launch.keeps_to_this_host(variable, environ):
        others = worker.size - worker.local_size
        here = launchers.own_host()
        cause = f"mpirun gives the profile only to the ranks on {here}, and not to the {others} on other hosts"
        yield Problem(f"{cause}, so the job may hang; {fix}").as_warning()
