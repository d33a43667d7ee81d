"""Finds the settings that do not reach a program which tfconf cannot enter, or the workers of a launcher."""

from __future__ import annotations

from .._errors import Problem
from ..host import launch, open_mpi
from .context import Context
from .decision import Decision, IfLate, LeaseRequest, Plan, Status, Step


def unreached_by_command(plan: Plan, context: Context) -> list[Problem]:
    """Return warnings of the settings that COMMAND, or the workers that it launches, will lack."""
    if not context.command:
        return []
    if context.machine.python.links_tensorflow:
        return unreached(plan, through_exec=True)
    warning = (_of_launcher(plan, context) or _of_python(plan, context)) if plan.settings else None
    return [Problem(warning).as_warning()] if warning else []


def _of_python(plan: Plan, context: Context) -> str | None:
    blocker = context.machine.python.hook_blocker
    lost = [key for key, decision in plan.decisions.items() if _is_lost(decision, through_exec=True)]
    if not blocker or not lost:
        return None
    fix = "leave it out" if blocker == "-S" else "leave it out, or install this version of tfconf for that Python"
    return f"{blocker.partition('=')[0]} keeps tfconf out of COMMAND's Python, so it will lack {', '.join(lost)}; {fix}"


def _of_launcher(plan: Plan, context: Context) -> str | None:
    command, environ = context.command, context.environ
    launcher = launch.parse(command)
    is_a_workers_program = context.placement.worker and not launcher
    if not is_a_workers_program and (dropping := launch.drops_variables(command, environ)):
        return f"{dropping[0]} will drop the profile, since {dropping[1]}; {_fix_for(dropping[0])}"
    if not launcher or not context.placement.work_is_elsewhere:
        return None
    if launcher.name in launch.MPIRUN and open_mpi.is_launcher(command[0], environ):
        obstacle = open_mpi.why_no_agent(command, environ)
        return obstacle and f"the profile will not reach other hosts, since {obstacle}; {_fix_for(launcher.name)}"
    lost = [key for key, decision in plan.decisions.items() if _is_lost(decision, through_exec=False)]
    if lost and launch.starts_only_native_code(launcher, context.inherited):
        return f"{launcher.program[0]} is not Python, so it will lack {', '.join(lost)}; {_fix_for(launcher.name)}"
    return None


def _fix_for(launcher: str) -> str:
    if launcher in launch.SPARK:
        return "pass --conf spark.executorEnv.TFCONF_PROFILE=PROFILE"
    if launcher in ("sbatch", "qsub", "bsub"):
        return "put tfconf in the job's script, as in `srun tfconf apply PROFILE -- ...`"
    before = f"{launcher} HOST" if launcher == "ssh" else launcher
    return f"use `{before} tfconf apply PROFILE -- ...`"


def unreached(plan: Plan, *, through_exec: bool) -> list[Problem]:
    """Return a warning for each setting that variables cannot carry. Exec carries affinity and leases as well."""
    what = "a program that is not Python" if through_exec else "a program through variables"
    fix = "set it in the program itself" if through_exec else "use `tfconf apply PROFILE -- COMMAND`"
    return [
        plan.settings[key].problem(key, f"it cannot reach {what}; {fix}, or unset it").as_warning()
        for key, decision in plan.decisions.items()
        if _is_lost(decision, through_exec)
    ]


def _is_lost(decision: Decision, through_exec: bool) -> bool:
    def arrives(step: Step) -> bool:
        if step.variable:
            return step.variable != "PYTHONHASHSEED"  # A seed sets this variable, but only Python reads it.
        return through_exec and not step.needs_python

    if decision.status is Status.PENDING:  # It waits for a Python process, unless it waits for a lease.
        return not any(isinstance(step.action, LeaseRequest) and arrives(step) for step in decision.steps)
    is_needed = any(step.if_late is not IfLate.IGNORE for step in decision.steps)
    return not decision.status and is_needed and not any(map(arrives, decision.steps))
