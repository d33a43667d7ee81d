"""Makes the environment that a process hands down to its children: the plan's variables, the hook and the hand-off."""

import contextlib
import os
from collections.abc import Iterable, Mapping

from .. import on_path
from .._boot import CHECKED_MASK, NO_MASK
from .._errors import TfconfError
from ..host import launchers, mask
from ..plan import lists
from ..plan.context import Context
from ..plan.decision import CannotApply, Plan
from ..plan.placement import Share
from ..tf import environment
from . import fork_agent, message
from .inheritance import Inheritance


def with_hook(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the environment in which each Python loads this copy of tfconf as it starts."""
    [folder] = on_path.__path__
    if os.pathsep in folder:
        raise TfconfError(f'PYTHONPATH cannot carry the "{os.pathsep}" in {folder}; install tfconf elsewhere')
    return {**environ, "PYTHONPATH": lists.added("PYTHONPATH", environ.get("PYTHONPATH", ""), folder, first=True)}


def environ_under(
    start: Inheritance, context: Context, plan: Plan, done: Iterable[int], *, restarted: bool = False
) -> dict[str, str]:
    """Return the whole environment once `plan` is applied, including the hook and the hand-off."""
    placement = context.placement
    environ = with_hook(environment.overlaid(context.inherited, plan.variables))
    if placement.lease or placement.assigned_gpus:
        environ[CHECKED_MASK] = environ.get(mask.VARIABLE, NO_MASK)
    share = _workers_share(context)
    # The mask is noted even if it stays, so that a child can tell whether the script has changed it since.
    masks = {mask.VARIABLE: (context.inherited.get(mask.VARIABLE), environ.get(mask.VARIABLE))}
    record = message.Handoff(
        settings=plan.settings,
        inputs=message.inputs_in(start.users_environ),
        variables=environment.changes(context.inherited, environ) | masks,
        cpus=(context.machine.cpus, plan.affinity) if plan.affinity else None,
        worker=placement.worker if share else None,
        share=share or Share(),
        within=placement.within,
        lease=placement.lease,
        modules=start.modules,
        done=sorted(done),
        restarted=restarted,
        job=placement.job,
        entered_at=placement.entered_at,
        seats=tuple(seat for seat in placement.seats if seat.is_inherited),
        blas_limit=placement.blas_limit,
        host=launchers.own_host(),
        assigned_gpus=placement.assigned_gpus,
        scripts_mask=placement.scripts_mask,
    )
    encoded = message.encode(record)
    return environ | {message.VARIABLE: encoded} | fork_agent.variables(context, encoded)


def _workers_share(context: Context) -> Share | None:
    """Return what this worker was given, or None if this process is no worker."""
    with contextlib.suppress(TfconfError, CannotApply):  # Bad launcher variables stop only the settings that use them.
        if (context.worker or context.placement.seats) and not context.placement.work_is_elsewhere:
            uses_gpus = context.settings.keys() & {"gpus.visible", "memory.limit"}
            return Share(context.budget.threads, context.gpu_sharers if uses_gpus else 1)
    return None
