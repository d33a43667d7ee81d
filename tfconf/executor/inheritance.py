"""Works out what a process inherits from an outer tfconf, and what it hands down to its own children.

The ranks that Open MPI starts on other hosts inherit only the variables whose names start with OMPI_. One of those can
name a fork agent, which then starts every rank. Only those that start with OMPI_MCA_ show on ssh's command line, so the
profile is in none of them.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .._boot import on_path
from .._boot.hook import CHECKED_MASK, NO_MASK
from .._errors import Problem, TfconfError
from .._text import whole_number
from ..host import installed, launch, launchers, mask, processes
from ..host.launchers import Worker
from ..host.machine import LiveMachine
from ..host.programs import Interpreter
from ..locks.lock_files import leased_among
from ..plan import lists
from ..plan.context import Context, environ_with
from ..plan.decision import CannotApply, Plan
from ..plan.placement import Allotment, Placement, Seat
from ..profile import variables
from ..profile.setting import Settings, value_of
from ..tf import environment
from . import message

_GPU_KEYS = ("gpus.visible", "gpus.count", "gpus.on_shortage", "gpus.lease", "gpus.scope")
_BLAS_LIMITS = (*variables.BLAS, "GOTO_NUM_THREADS")  # OpenBLAS reads the last one too.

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


def _for_this_host(outer: message.Handoff | None) -> message.Handoff | None:
    """Return the hand-off. If a launcher has carried it from another host, drop that host's masks, shares and lease."""
    if not outer or outer.host in (None, launchers.own_host()):
        return outer
    return outer._replace(
        cpus=None, worker=None, allotment=Allotment(), within=Allotment(), lease=None, seats=(), assigned_gpus=()
    )


def with_hook(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the environment in which each Python loads this copy of tfconf as it starts."""
    [folder] = on_path.__path__
    if os.pathsep in folder:
        raise TfconfError(f'PYTHONPATH cannot carry the "{os.pathsep}" in {folder}; install tfconf elsewhere')
    return {**environ, "PYTHONPATH": lists.added("PYTHONPATH", environ.get("PYTHONPATH", ""), folder, first=True)}


class Inheritance:
    """The environment and CPU mask that a process started with, and the hand-off of an outer tfconf in them."""

    def __init__(self, environ: Mapping[str, str], cpus: list[int]) -> None:
        self.outer = _for_this_host(message.decode(environ))
        self.environ, self.cpus = environ, cpus
        self._changed = self.outer.variables if self.outer else {}
        self.users_environ = environment.undone(environ, self._changed)
        self.modules = installed.locate_dependencies(self.outer.modules if self.outer else {})

    def handed_down(self) -> message.Handoff | None:
        """Return the hand-off, unless TFCONF_PROFILE has since named another profile."""
        named = self.users_environ.get("TFCONF_PROFILE")
        return self.outer if self.outer and (not named or named == self.outer.inputs.get("TFCONF_PROFILE")) else None

    def context(
        self,
        settings: Settings,
        command: Sequence[str] = (),
        *,
        by_variable: bool = False,
        python: Interpreter | None = None,
    ) -> Context:
        """Return this machine and this process's place on it, for the planner.

        `by_variable` is whether the profile came with the environment, and not from a command line or a call.
        """
        outer = self.outer
        worker, fault = None, None
        try:
            worker = launchers.detect(environ_with(settings, self.environ))
        except TfconfError as error:
            fault = str(error)
        nested = nesting_under(outer, settings, worker, self.cpus) if outer else Nesting()
        inherited = self._inherited_variables(settings, nested)
        cpus = outer.cpus[0] if outer and outer.cpus and nested.undo_cpu_mask else self.cpus

        environ = environ_with(settings, inherited)
        worker = worker or (outer.worker if outer else None)
        placement = self._placement(worker, nested, settings, inherited, cpus)._replace(
            fault=fault,
            entered_at=_first_given_profile(settings, outer, by_variable),
            work_is_elsewhere=launch.may_run_elsewhere(command, environ),
        )
        machine = LiveMachine(environ, cpus, command, self.modules, python, leased_among)
        return Context(settings, machine, placement, inherited, command)

    def _inherited_variables(self, settings: Settings, nested: Nesting) -> dict[str, str]:
        """Return the environment without the outer tfconf's changes, except those within which this process works."""
        outer = self.outer
        is_from_other_host = outer and outer.host not in (None, launchers.own_host())
        kept = [] if nested.undo_gpu_mask or is_from_other_host else [mask.VARIABLE, mask.ORDER]
        if outer and value_of(outer.settings, "cluster.workers") == value_of(settings, "cluster.workers") == "mpi":
            kept.append("TF_CONFIG")  # A rank can start MPI only once, so its children keep what it has written.
        inherited = environment.undone(self.environ, self._changed, keep=kept)
        inherited.pop(message.VARIABLE, None)
        inherited.pop(CHECKED_MASK, None)
        return inherited

    def _placement(
        self, worker: Worker | None, nested: Nesting, settings: Settings, inherited: Mapping[str, str], cpus: list[int]
    ) -> Placement:
        """Return what the launcher, the scheduler and the outer tfconf have given this process."""
        outer, environ = self.outer, environ_with(settings, inherited)
        blas_limit, blas_variable = _inherited_blas_limit(inherited, worker, outer)
        placement = Placement(
            worker,
            within=nested.within,
            seats=nested.seats,
            blas_limit=blas_limit,
            blas_variable=blas_variable,
            # A mask that an outer tfconf has narrowed is no sign that the scheduler binds its jobs.
            batch_job=launchers.batch_job(environ, worker, outer.cpus[0] if outer and outer.cpus else cpus, "/"),
            assigned_gpus=outer.assigned_gpus if outer else (),
        )
        if outer:
            own_lease = value_of(settings, "gpus.lease") == "worker"
            placement = placement._replace(lease=None if own_lease else outer.lease, job=outer.job)
        if worker and not nested.within.own_cpus:
            placement = placement._replace(cpu_share=launchers.cpu_share(worker, environ, cpus, "/"))
        return placement

    def environ_under(
        self, context: Context, plan: Plan, done: Iterable[int], *, restarted: bool = False
    ) -> dict[str, str]:
        """Return the whole environment once `plan` is applied, including the hook and the hand-off."""
        environ = with_hook(environment.overlaid(context.inherited, plan.variables))
        if context.placement.lease or context.placement.assigned_gpus:
            environ[CHECKED_MASK] = environ.get(mask.VARIABLE, NO_MASK)
        allotment = _allotment(context)
        record = message.Handoff(
            settings=plan.settings,
            inputs=message.inputs_in(self.users_environ),
            variables=environment.changes(context.inherited, environ),
            cpus=(context.machine.cpus, plan.affinity) if plan.affinity else None,
            worker=context.placement.worker if allotment else None,
            allotment=allotment or Allotment(),
            within=context.placement.within,
            lease=context.placement.lease,
            modules=self.modules,
            done=sorted(done),
            restarted=restarted,
            job=context.placement.job,
            entered_at=context.placement.entered_at,
            seats=tuple(seat for seat in context.placement.seats if seat.is_inherited),
            blas_limit=context.placement.blas_limit,
            host=launchers.own_host(),
            assigned_gpus=context.placement.assigned_gpus,
        )
        encoded = message.encode(record)
        return environ | {message.VARIABLE: encoded} | _fork_agent_variables(context, encoded)


def _allotment(context: Context) -> Allotment | None:
    """Return what this worker was given, or None if this process is no worker."""
    with contextlib.suppress(TfconfError, CannotApply):  # Bad launcher variables stop only the settings that use them.
        if (context.worker or context.placement.seats) and not context.placement.work_is_elsewhere:
            uses_gpus = context.settings.keys() & {"gpus.visible", "memory.limit"}
            return Allotment(context.budget.threads, context.gpu_sharers if uses_gpus else 1)
    return None


def _first_given_profile(settings: Settings, outer: message.Handoff | None, by_variable: bool) -> str | None:
    """Return the process that was first given the profile, if a setting needs it. Its descendants are siblings."""
    count = value_of(settings, "workers.count")
    if count in (None, 1) and value_of(settings, "gpus.lease") != "worker":
        return None
    if outer and outer.entered_at and count == value_of(outer.settings, "workers.count"):
        return outer.entered_at
    giving_it = ["TFCONF_PROFILE", "TFCONF_WORKERS_COUNT"] if by_variable else []
    return processes.identity(processes.outermost_with_variables(giving_it))


def _inherited_blas_limit(
    inherited: Mapping[str, str], worker: Worker | None, outer: message.Handoff | None
) -> tuple[int | None, str | None]:
    """Return the lowest limit on BLAS threads and its variable. `inherited` has none of tfconf's own values."""
    # OpenMP takes a list, whose first number is for the outermost level.
    limits = {name: whole_number(inherited.get(name, "").partition(",")[0].strip()) for name in _BLAS_LIMITS}
    is_one_of_several_in_torchrun = worker and worker.launcher == "torchrun" and worker.local_size > 1
    was_set_before_torchrun = outer and outer.blas_limit == 1
    if limits["OMP_NUM_THREADS"] == 1 and is_one_of_several_in_torchrun and not was_set_before_torchrun:
        del limits["OMP_NUM_THREADS"]  # This is torchrun's default, and nobody's choice.
    found = [(limit, name) for name, limit in limits.items() if limit]
    return min(found, key=lambda pair: pair[0]) if found else (None, None)


class Nesting(NamedTuple):
    """Where a process stands under an outer tfconf, which may already have narrowed its CPU and GPU masks.

    An outer mask is undone only to make the same choice again, as a worker's own child does, since dividing the
    narrowed mask would divide twice. Any other choice is made inside the outer mask.
    """

    within: Allotment = Allotment()
    undo_gpu_mask: bool = False
    undo_cpu_mask: bool = False
    seats: tuple[Seat, ...] = ()  # A worker's children have its seats.


def nesting_under(outer: message.Handoff, settings: Settings, worker: Worker | None, cpus: list[int]) -> Nesting:
    """Compare a process with the outer one. `worker` and `cpus` are its launcher's numbers and its mask now."""

    def is_same(*keys: str) -> bool:
        return all(value_of(settings, key) == value_of(outer.settings, key) for key in keys)

    has_outer_cpu_mask = bool(outer.cpus and outer.cpus[1] == cpus)
    same_gpus = is_same(*_GPU_KEYS)
    same_cpus = is_same("threads.affinity") and has_outer_cpu_mask
    if not outer.worker and not outer.seats:
        return Nesting(outer.within, same_gpus, same_cpus)

    divided_gpus = value_of(outer.settings, "gpus.visible") == "rank"
    divided_cpus = value_of(outer.settings, "threads.affinity") == "auto"
    if worker and (not outer.worker or worker.launcher != outer.worker.launcher):
        # The outer worker has launched workers of its own, which divide its share.
        return Nesting(outer.allotment, same_gpus and not divided_gpus, same_cpus and not divided_cpus)

    # This is still the outer worker. A share that is not undone is its own, and must not be divided by its rank again.
    within = outer.within
    if divided_cpus and not same_cpus:
        within = within._replace(own_cpus=True)
    if divided_gpus and not same_gpus:
        within = within._replace(own_gpus=True, gpu_sharers=outer.allotment.gpu_sharers)
    return Nesting(within, same_gpus, same_cpus, outer.seats)


def _fork_agent_variables(context: Context, handoff: str) -> dict[str, str]:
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
    named = os.path.basename(environ.get("TFCONF_PROFILE", ""))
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
