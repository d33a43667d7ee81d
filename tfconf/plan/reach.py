"""Finds the settings that do not reach a program which tfconf cannot enter, or the workers of a launcher."""

import os

from .._errors import Problem
from ..host import interpreter, launch
from .context import Context
from .decision import Decision, IfLate, LeaseRequest, Plan, Status, Step


def unreached_by_command(plan: Plan, context: Context) -> list[Problem]:
    """Return warnings of the settings that COMMAND, or the workers that it launches, will lack."""
    if not context.command or not plan.settings:
        return []
    if context.machine.python.links_tensorflow:
        return unreached(plan, through_exec=True)
    launcher = launch.parse(context.command)
    warning = (_of_launcher(launcher, plan, context) if launcher else _of_script(context)) or _of_python(plan, context)
    return [Problem(warning).as_warning()] if warning else []


def _of_python(plan: Plan, context: Context) -> str | None:
    blocker = context.machine.python.hook_blocker
    lost = [key for key, decision in plan.decisions.items() if _is_lost(decision, through_exec=True)]
    if not blocker or not lost:
        return None
    fix = "leave it out" if blocker == "-S" else "leave it out, or install this version of tfconf for that Python"
    return f"{blocker.partition('=')[0]} keeps tfconf out of COMMAND's Python, so it will lack {', '.join(lost)}; {fix}"


def _of_launcher(launcher: launch.Launch, plan: Plan, context: Context) -> str | None:
    command, environ = context.command, context.environ
    fix, has_own_tfconf = _fix_for(launcher.name), "tfconf" in map(os.path.basename, launcher.program)
    cause = launch.why_variables_are_dropped(launcher, launch.text_of(command, environ), environ)
    if cause and not has_own_tfconf:
        return f"{launcher.name} will drop the profile, since {cause}; {fix}"
    if not context.placement.work_is_elsewhere:
        return None
    if launcher.name in launch.MPIRUN and launch.is_open_mpi(command[0], environ):
        obstacle = None if environ.keys() & launch.JOBS_THAT_PASS_VARIABLES else launch.why_no_agent(command, environ)
        return obstacle and f"the profile will not reach other hosts, since {obstacle}; {fix}"
    lost = [key for key, decision in plan.decisions.items() if _is_lost(decision, through_exec=False)]
    if lost and launcher.program and interpreter.for_command(launcher.program, context.inherited).is_absent:
        return f"{launcher.program[0]} is not Python, so it will lack {', '.join(lost)}; {fix}"
    return None


def _of_script(context: Context) -> str | None:
    """Warn if COMMAND may be a job's script, and a variable makes every srun in it drop the profile."""
    python = context.machine.python
    if context.placement.worker or python.certain or python.is_absent:
        return None
    cause = launch.why_variables_are_dropped(launch.Launch("srun", [], []), "", context.environ)
    return cause and f"an srun that COMMAND starts will drop the profile, since {cause}; {_fix_for('srun')}"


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
