"""From a plan to one that may be carried out: tried, leased and its warnings given. Only the lease is a change."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from .._errors import Problem, TfconfError
from ..handoff import message
from ..handoff.inheritance import Inheritance
from ..host import nvml
from ..plan.context import Context
from ..plan.gpu_choice import KEY
from ..plan.placement import Lease
from ..plan.planner import Plan, make_plan
from ..plan.steps import TakeLease
from ..preflight import trials

Warn = Callable[[Problem], None]


class Preparation:
    """`done` marks the warnings given and the trials passed. It is handed down, so each happens once in a job."""

    def __init__(self) -> None:
        self.done: set[int] = set()
        self.warnings: dict[Problem, None] = {}  # all that concern this process, whoever gave them
        self._holds_outer_lease = False

    def prepare(
        self, start: Inheritance, context: Context, plan: Plan, keys: Iterable[str], warn: Warn
    ) -> tuple[Context, Plan]:
        """`keys` are the settings to try."""
        self.done.update(start.outer.done if start.outer else [])
        trials.run(context, plan, keys, self.done)
        for _, item in list(plan.schedule()):
            if isinstance(item.step, TakeLease) and (not item.needs_python or context.placement.is_settled):
                context, plan = _with_lease(item.step, start, context)
        if (
            start.outer
            and start.outer.lease
            and context.value("gpus.lease") != "worker"
            and not self._holds_outer_lease
        ):
            self._holds_outer_lease = True
            self.warn_once(_keep(start.outer.lease, start.outer.job, context), warn)
        return context, plan

    def give_up_lease(self, start: Inheritance, context: Context) -> Context:
        """One that this process took. An ancestor's is the whole job's."""
        if not context.placement.lease or (start.outer and start.outer.lease):
            return context
        from ..locks import leases

        leases.release()
        return context.replaced(placement=context.placement._replace(lease=None))

    def warn_once(self, warnings: Iterable[Problem], warn: Warn) -> None:
        for warning in warnings:
            self.warnings[warning] = None
            if (mark := message.mark((warning.key, warning.message))) not in self.done:
                warn(warning)
                self.done.add(mark)


def _with_lease(request: TakeLease, start: Inheritance, context: Context) -> tuple[Context, Plan]:
    from ..locks import leases

    def read_cards() -> list[nvml.Card]:
        cards = {card.uuid: card for card in nvml.read(context.machine.platform, start.modules).cards or []}
        return [cards[uuid] for uuid in request.candidates if uuid in cards]

    folder = context.environ.get("TFCONF_LEASE_DIR")
    before, job = context.placement, context.placement.job or leases.new_job()
    try:
        uuids = leases.take(read_cards, request.cards, request.wait, folder, job=job, per_worker=request.per_worker)
    except TfconfError as error:
        raise TfconfError(context.settings[KEY].problem(KEY, str(error))) from None
    lease = Lease(uuids, context.worker.launcher if context.worker else None)
    context = context.replaced(placement=before._replace(lease=lease, job=job))
    try:
        return context, make_plan(context)
    except TfconfError:
        if not before.lease:
            leases.release()
        raise


def _keep(lease: Lease, job: str | None, context: Context) -> Iterator[Problem]:
    """The descriptor that holds an ancestor's lease may not have reached this process."""
    from ..locks import leases

    for uuid, why in leases.keep(lease.uuids, job, context.environ.get("TFCONF_LEASE_DIR")).items():
        fix = "keep the job's first process alive until its children end"
        yield Problem(f"the job's lease is lost, and {uuid} {why}; {fix}", KEY).as_warning()
