"""From a plan to one that may be carried out: tried, leased and its warnings given. Only the lease is a change."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable

from .._errors import Problem, TfconfError
from ..host import nvml
from ..locks import leases
from ..plan.context import Context
from ..plan.gpu_choice import KEY, Lease
from ..plan.planner import Plan, make_plan
from . import handoff, trials


def prepare(plan: Plan, keys: Iterable[str], done: set[int]) -> Plan:
    """`keys` are the settings to try."""
    trials.run(plan, keys, done)
    if not any(step.action == "lease" for _, step in plan.steps()):
        return plan
    old = plan.context
    try:
        return make_plan(old.replaced(lease=_lease(old)))
    except TfconfError:
        if not old.lease:
            leases.release()
        raise


def _lease(context: Context) -> Lease:
    host = context.host
    allowed = [card.uuid for card in context.gpus.to_lease or []]

    def read_cards() -> list[nvml.Card]:
        cards = {card.uuid: card for card in nvml.read(host.platform, host.modules).cards or []}
        return [cards[uuid] for uuid in allowed if uuid in cards]

    count, wait = context.value("gpus.count", 1), context.value("gpus.wait", 0)
    try:
        uuids = leases.take(read_cards, count, wait, host.environ.get("TFCONF_LEASE_DIR"))
    except TfconfError as error:
        raise TfconfError(context.settings[KEY].problem(KEY, str(error))) from None
    return Lease(uuids, host.worker.launcher if host.worker else None)


def warn_once(warnings: Iterable[Problem], done: set[int], warn: Callable[[Problem], None]) -> None:
    """Once for a whole job: `done` is handed down."""
    for warning in warnings:
        if (mark := handoff.mark((warning.key, warning.message))) not in done:
            warn(warning)
            done.add(mark)


def keep_threads_on(cpus: list[int]) -> None:
    """Affinity is each thread's own, and NumPy has often started some."""
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cpus)
