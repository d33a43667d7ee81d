"""Settles on a plan: makes it, runs its trials, takes what it asks for, and plans again with what that has shown."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .._errors import Problem, TfconfError
from .._timeline import Phase
from ..host import nvml, pools
from ..host.nvml import Card
from ..locks import leases, lock_files
from ..locks.bookings import Room, new_line
from ..plan import trials
from ..plan.context import Context
from ..plan.decision import NO_PLAN, LeaseRequest, Plan
from ..plan.gpu_choice import KEY
from ..plan.placement import Lease
from ..plan.planner import make_plan
from ..profile.setting import Setting
from . import bookings, own_cards, seating
from .fork_agent import warnings_of_rank
from .inheritance import Inheritance


class Settled(NamedTuple):
    """A plan, and the context that it is for."""

    context: Context
    plan: Plan


def settle(context: Context, preparation: Preparation | None = None, in_force: Plan = NO_PLAN) -> Settled:
    """Return the plan for a context, or raise an error with every reason why there can be none.

    Without a preparation, this only plans, and changes nothing. With one, it also tries the settings that differ from
    the plan in force, takes the lease and meets the MPI ranks, so that the plan can be carried out.
    """
    plan = make_plan(context)
    if not preparation:
        return Settled(context, plan)
    preparation.warn_once(warnings_of_rank(preparation.start.outer, context))
    preparation.warn_once(trials.run(context, plan, plan.changed_keys(in_force), preparation.done))
    context = _with_job_token(context)
    if plan.exchange and context.worker and not preparation.is_before_exec:
        from . import mpi_ranks

        with _blaming("cluster.workers", context):
            peers = tuple(mpi_ranks.addresses(context.worker, plan.exchange.seconds))
        context = context.replaced(placement=context.placement._replace(peers=peers))
        plan = make_plan(context)
    if plan.lease and (not plan.lease.needs_python or context.placement.is_assigned):
        with _leasing(plan.lease, context, preparation.start) as context:
            plan = make_plan(context)
    return Settled(preparation.keep_or_release_lease(context), plan)


class Preparation:
    """What one process has tried, taken and warned of. `done` is handed down, so that no descendant repeats it."""

    def __init__(self, start: Inheritance, warn: Callable[[Problem], None], *, is_before_exec: bool = False) -> None:
        self.start, self._warn, self.is_before_exec = start, warn, is_before_exec
        self.done = set(start.outer.done if start.outer else [])
        self.warnings: dict[Problem, None] = {}  # This includes those that an ancestor has already printed.
        self._holds_outer_lease = False
        self._lost_cards: set[str] = set()  # Another job has leased these since this job's lease lapsed.
        # A forked child must take its own seat and book its own memory, so these hold the process that has done so.
        self._assigned_pid = 0
        self._booked: set[tuple[int, str]] = set()  # Each entry is a pid and a card's UUID.

    def keep_or_release_lease(self, context: Context) -> Context:
        """Hold an ancestor's lease, which serves the whole job. Release this process's own if no setting wants it."""
        outer = self.start.outer
        if outer and outer.lease and outer.job:
            if context.value("gpus.lease") != "worker" and not self._holds_outer_lease:
                self._holds_outer_lease = True
                self.warn_once(self._keep_outer_lease(outer.lease, outer.job, context))
        elif context.placement.lease and KEY not in context.settings:
            leases.release()
            return context.replaced(placement=context.placement._replace(lease=None))
        return context

    def assign_worker(self, context: Context, plan: Plan, phase: Phase) -> Context:
        """Return the context with this worker's seat. Each process that uses TensorFlow looks for one, once."""
        if self._assigned_pid == os.getpid() and not plan.seat and not plan.lease:
            return context
        placement, warning = seating.assign(context, phase)
        self._assigned_pid = os.getpid()
        if warning:
            self.warn_once([seating.as_problem(warning, plan.settings)])
        if placement.assigned_gpus and KEY not in context.settings:  # Whatever the profile, a task keeps to its cards.
            context = context.replaced(settings=context.settings | {KEY: Setting("all", "Spark")})
        has_share = seating.KEY in plan.settings or plan.lease or pools.spark_task()
        return context.replaced(placement=placement) if has_share else context

    def use_cards(self, context: Context, plan: Plan, places: list[int] | None = None) -> None:
        """Check the cards on which devices are about to be made, and book the plan's memory on them.

        `places` has those of the listed GPUs that the program has left visible, if that is known.
        """
        listed = enumerate(context.listed or [])
        in_use = (context.cards or []) if places is None else [card for place, card in listed if place in places]
        own_cards.refuse_others(in_use, context, self._lost_cards)
        self.warn_once(own_cards.lease_conflicts(in_use, context))
        unbooked = [card for card in in_use if card.uuid and (os.getpid(), card.uuid) not in self._booked]
        planned = zip(context.cards or [], plan.gpu_mib or [], strict=False)
        limits = {card: mib for card, mib in planned if card in unbooked}
        if (lease := context.placement.lease) and lease.room:
            for card in unbooked:
                bookings.refuse_without_limit(card, context, plan)
                bookings.take_room(card, limits[card], lease.room, context, self.start)
                self._booked.add((os.getpid(), card.uuid))
        elif limits and context.listed and (key := bookings.key_to_book(context)):
            self.warn_once(bookings.book(key, limits, context))
            self._booked.update((os.getpid(), card.uuid) for card in limits)

    def _keep_outer_lease(self, lease: Lease, job: str, context: Context) -> Iterator[Problem]:
        """Hold an ancestor's lease, whose descriptor may not have reached this process. Warn of each lost card."""
        cards = (context.machine.driver.cards or []) if lease.room else []
        for uuid, why in leases.keep(lease.uuids, job, seating.lease_folder(context), lease.room, cards).items():
            if not why.startswith(leases.UNCHECKED):
                self._lost_cards.add(uuid)
            fix = "keep the job's first process alive until its children end"
            yield Problem(f"the job's lease is lost, and {uuid} {why}; {fix}", KEY).as_warning()

    def warn_once(self, warnings: Iterable[Problem]) -> None:
        """Give each warning that neither this process nor an ancestor has given."""
        for warning in warnings:
            self.warnings[warning] = None
            if (checksum := zlib.crc32(ascii((warning.key, warning.message)).encode())) not in self.done:
                self._warn(warning)
                self.done.add(checksum)


def _with_job_token(context: Context) -> Context:
    """Give a job a token if its workers lease cards on other hosts. They know each other's leases by it."""
    if not context.placement.work_is_elsewhere or context.value(KEY) != "free" or context.placement.job:
        return context
    return context.replaced(placement=context.placement._replace(job=leases.new_job()))


@contextlib.contextmanager
def _leasing(request: LeaseRequest, context: Context, start: Inheritance) -> Iterator[Context]:
    """Take the lease, and yield the context with it. If the block refuses the leased cards, give them back."""
    before, job = context.placement, context.placement.job or leases.new_job()
    with _blaming(KEY, context):
        lease = _take_lease(request, job, context, start)
    try:
        yield context.replaced(placement=before._replace(lease=lease, job=job))
    except TfconfError:
        if not before.lease:
            leases.release()
        raise


def _take_lease(request: LeaseRequest, job: str, context: Context, start: Inheritance) -> Lease:
    folder = seating.lease_folder(context)
    before = context.placement
    # A job that was launched from elsewhere has no lease here yet. Its first worker takes one, and the others join it.
    is_joint = bool(before.job) and not before.lease and not request.per_worker

    def read_cards() -> list[Card]:
        by_uuid = {card.uuid: card for card in nvml.read(context.machine.platform, start.modules).cards or []}
        candidates = [uuid for uuid in request.candidates if uuid in by_uuid]
        leased = leases.leased_by_others(candidates, None, folder) if is_joint else []
        of_others = leases.leased_by_others(leased, job, folder)
        jobs_own = [uuid for uuid in leased if uuid not in of_others]
        return [by_uuid[uuid] for uuid in (jobs_own if len(jobs_own) >= request.cards else candidates)]

    with lock_files.locked_board(f"job {job}", folder, "leases") if is_joint else contextlib.nullcontext():
        may_join = request.per_worker or is_joint
        room = Room(new_line(), request.share_mib) if request.share_mib else None
        uuids = leases.take(read_cards, request.cards, request.wait, folder, job=job, per_worker=may_join, room=room)
    return Lease(uuids, context.worker.launcher if context.worker and not is_joint else None, room)


@contextlib.contextmanager
def _blaming(key: str, context: Context) -> Iterator[None]:
    """Make an error in the block point at where this key was written."""
    try:
        yield
    except TfconfError as error:
        raise TfconfError(context.settings[key].problem(key, str(error))) from None
