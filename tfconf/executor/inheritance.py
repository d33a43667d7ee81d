"""Works out what a process has inherited: from its launcher, its scheduler and an outer tfconf."""

import sys
from collections.abc import Mapping, Sequence

from .._boot import CHECKED_MASK
from .._errors import TfconfError
from .._text import whole_number
from ..host import installed, launch, launchers, mask, nvml, pools, processes
from ..host.launchers import Worker
from ..host.machine import LiveMachine
from ..host.programs import Interpreter
from ..plan.context import Context, environ_with
from ..plan.placement import Placement, Share
from ..profile import variables
from ..profile.setting import Settings, value_of
from ..tf import environment
from . import message
from .nesting import Nesting, nesting_under

_BLAS_LIMITS = (*variables.BLAS, "GOTO_NUM_THREADS")  # OpenBLAS reads the last one too.


def _for_this_host(outer: message.Handoff | None) -> message.Handoff | None:
    """Return the hand-off. If a launcher has carried it from another host, drop that host's masks, shares and lease."""
    if not outer or outer.host in (None, launchers.own_host()):
        return outer
    return outer._replace(cpus=None, worker=None, share=Share(), within=Share(), lease=None, seats=(), assigned_gpus=())


class Inheritance:
    """The environment and CPU mask that a process started with, and the hand-off of an outer tfconf in them."""

    def __init__(self, environ: Mapping[str, str], cpus: list[int]) -> None:
        self.outer = _for_this_host(message.decode(environ))
        self.environ, self.cpus = environ, cpus
        self._cpus_before_outer = self.outer.cpus[0] if self.outer and self.outer.cpus else cpus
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

        The planner sees the variables and the CPUs as they were before an outer tfconf changed them, except for the
        masks within which this process works. `by_variable` is whether the profile came with the environment, and not
        from a command line or a call.
        """
        worker, fault = self._launchers_worker(settings)
        nesting = nesting_under(self.outer, settings, worker, self.cpus) if self.outer else Nesting()
        inherited = self._inherited_variables(settings, nesting)
        may_follow_script = by_variable and value_of(settings, "gpus.visible") == "rank"
        jobs_mask, scripts_mask = self._masks(settings, worker, nesting) if may_follow_script else (None, None)
        if scripts_mask:
            inherited = environment.overlaid(inherited, {mask.VARIABLE: jobs_mask})
        cpus = self._cpus_before_outer if nesting.undo_cpu_mask else self.cpus
        machine = LiveMachine(environ_with(settings, inherited), cpus, command, self.modules, python)
        entered_at = _first_given_profile(settings, self.outer, by_variable)
        placement = Placement(worker, within=nesting.within, seats=nesting.seats, entered_at=entered_at, fault=fault)
        placement = placement._replace(scripts_mask=scripts_mask)
        return self._within_inherited_limits(Context(settings, machine, placement, inherited, command))

    def counts_within_share(self, settings: Settings) -> bool:
        """Return whether the present mask, if the script has set it, chooses among this worker's cards under `rank`."""
        is_by_rank = value_of(settings, "gpus.visible") == "rank" and value_of(settings, "gpus.scope") != "tensorflow"
        names_cards = mask.words(self.environ.get(mask.VARIABLE, ""))
        return bool(is_by_rank and names_cards and nvml.read(sys.platform, self.modules).cards)

    def _masks(self, settings: Settings, worker: Worker | None, nesting: Nesting) -> tuple[str | None, str | None]:
        """Return the mask that the job was given and the one that its script has set in an ancestor, if it has."""
        outer, present = self.outer, self.environ.get(mask.VARIABLE)
        if outer and nesting.undo_gpu_mask and outer.host == launchers.own_host():
            jobs_mask, handed_down = outer.variables.get(mask.VARIABLE, (present, present))
            if present == handed_down:
                return jobs_mask, outer.scripts_mask
            is_same_worker = (outer.worker or outer.seats) and worker in (None, outer.worker)
            if is_same_worker and self.counts_within_share(settings):
                return jobs_mask, present
        # A pool's parent may have set the mask without ever importing TensorFlow.
        if present and (pool := pools.detect()):
            at_start = processes.variables_at_exec(pool.parent.partition("/")[0], only_intact=True)
            if at_start and at_start.get(mask.VARIABLE) != present and self.counts_within_share(settings):
                return at_start.get(mask.VARIABLE), present
        return None, None

    def _launchers_worker(self, settings: Settings) -> tuple[Worker | None, str | None]:
        """Return the worker that a launcher's variables describe, or else why they make no sense."""
        try:
            return launchers.detect(environ_with(settings, self.environ)), None
        except TfconfError as error:
            return None, str(error)

    def _inherited_variables(self, settings: Settings, nesting: Nesting) -> dict[str, str]:
        """Return the environment without the outer tfconf's changes, except those within which this process works."""
        outer = self.outer
        is_from_other_host = outer and outer.host not in (None, launchers.own_host())
        kept = [] if nesting.undo_gpu_mask or is_from_other_host else [mask.VARIABLE, mask.ORDER]
        if outer and value_of(outer.settings, "cluster.workers") == value_of(settings, "cluster.workers") == "mpi":
            kept.append("TF_CONFIG")  # A rank can start MPI only once, so its children keep what it has written.
        inherited = environment.undone(self.environ, self._changed, keep=kept)
        return environment.overlaid(inherited, {message.VARIABLE: None, CHECKED_MASK: None})

    def _within_inherited_limits(self, context: Context) -> Context:
        """Add to the placement what the launcher, the scheduler and the outer tfconf have given this process."""
        outer, placement, environ = self.outer, context.placement, context.environ
        worker = placement.worker or (outer.worker if outer else None)
        blas_limit, blas_variable = _inherited_blas_limit(context.inherited, worker, outer)
        placement = placement._replace(
            worker=worker,
            blas_limit=blas_limit,
            blas_variable=blas_variable,
            # A mask that an outer tfconf has narrowed is no sign that the scheduler binds its jobs.
            batch_job=launchers.batch_job(environ, worker, self._cpus_before_outer, "/"),
            work_is_elsewhere=launch.may_run_elsewhere(context.command, environ),
        )
        if outer:
            lease = None if context.value("gpus.lease") == "worker" else outer.lease
            placement = placement._replace(lease=lease, job=outer.job, assigned_gpus=outer.assigned_gpus)
        if worker and not placement.within.own_cpus:
            placement = placement._replace(cpu_share=launchers.cpu_share(worker, environ, context.machine.cpus, "/"))
        return context.replaced(placement=placement)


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
