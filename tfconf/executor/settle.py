"""Settles on a plan: makes it, runs its trials, takes what it asks for, and plans again with what that has shown.

A job must then keep to the cards that it has leased or that Spark has assigned, and must not overbook their memory.
"""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .._boot.hook import CHECKED_MASK
from .._errors import Problem, TfconfError
from .._text import counted, quoted
from .._timeline import Phase
from ..host import cpus, mask, nvml, pools, processes
from ..host.machine import LiveMachine, Machine
from ..host.nvml import Card
from ..locks import leases, lock_files, seats
from ..plan import gpu_choice, trials
from ..plan.context import Context
from ..plan.decision import AddressExchange, LeaseRequest, Plan
from ..plan.gpu_choice import KEY
from ..plan.placement import Lease
from ..plan.planner import make_plan
from ..profile.setting import Setting, Settings, value_of
from ..tf import callers, environment
from . import seating
from .inheritance import Inheritance, warnings_of_rank

_SMALL_SHARE_MIB = 1024


class Settled(NamedTuple):
    """A plan, and the context that it is for."""

    context: Context
    plan: Plan


def settle(context: Context, preparation: Preparation | None = None, in_force: Plan | None = None) -> Settled:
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
    for key, step in list(plan.steps()):
        if isinstance(step.action, LeaseRequest) and (not step.needs_python or context.placement.is_assigned):
            with _leasing(step.action, context, preparation.start) as context:
                plan = make_plan(context)
        elif isinstance(step.action, AddressExchange) and not preparation.is_before_exec:
            from . import mpi_ranks

            assert context.worker
            with _blaming(key, context):
                peers = tuple(mpi_ranks.addresses(context.worker, step.action.seconds))
            context = context.replaced(placement=context.placement._replace(peers=peers))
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
        self._assigned_pid = self._booked_pid = 0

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
        if self._assigned_pid == os.getpid() and not context.awaits_seat and not plan.wants_lease:
            return context
        placement, warning = seating.assign(context, phase)
        self._assigned_pid = os.getpid()
        if warning:
            self.warn_once([seating.as_problem(warning, plan.settings)])
        if placement.assigned_gpus and KEY not in context.settings:  # Whatever the profile, a task keeps to its cards.
            context = context.replaced(settings=context.settings | {KEY: Setting("all", "Spark")})
        has_share = seating.KEY in plan.settings or plan.wants_lease or pools.spark_task()
        return context.replaced(placement=placement) if has_share else context

    def use_cards(self, context: Context, plan: Plan, places: list[int] | None = None) -> None:
        """Check the cards on which devices are about to be made, and book the plan's memory on them.

        `places` has those of the listed GPUs that the program has left visible, if that is known.
        """
        listed = enumerate(context.listed or [])
        in_use = (context.cards or []) if places is None else [card for place, card in listed if place in places]
        _refuse_foreign_cards(in_use, context, self._lost_cards)
        self.warn_once(_lease_conflicts(in_use, context))
        key = _key_to_book(context)
        if key and context.listed and self._booked_pid != os.getpid():
            planned = zip(context.cards or [], plan.gpu_mib or [], strict=False)
            if limits := {card: mib for card, mib in planned if card in in_use}:
                self._booked_pid = os.getpid()
                self.warn_once(_book_memory(key, limits, context))

    def _keep_outer_lease(self, lease: Lease, job: str, context: Context) -> Iterator[Problem]:
        """Hold an ancestor's lease, whose descriptor may not have reached this process. Warn of each lost card."""
        for uuid, why in leases.keep(lease.uuids, job, seating.lease_folder(context)).items():
            if why == leases.LEASED:
                self._lost_cards.add(uuid)
            fix = "keep the job's first process alive until its children end"
            yield Problem(f"the job's lease is lost, and {uuid} {why}; {fix}", KEY).as_warning()

    def warn_once(self, warnings: Iterable[Problem]) -> None:
        """Give each warning that neither this process nor an ancestor has given."""
        for warning in warnings:
            self.warnings[warning] = None
            if (mark := zlib.crc32(ascii((warning.key, warning.message)).encode())) not in self.done:
                self._warn(warning)
                self.done.add(mark)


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
    is_shared = bool(before.job) and not before.lease and not request.per_worker

    def read_cards() -> list[Card]:
        by_uuid = {card.uuid: card for card in nvml.read(context.machine.platform, start.modules).cards or []}
        candidates = [uuid for uuid in request.candidates if uuid in by_uuid]
        leased = [uuid for uuid in candidates if is_shared and lock_files.leased_among([uuid], folder)]
        of_others = leases.leased_by_others(leased, job, folder)
        jobs_own = [uuid for uuid in leased if uuid not in of_others]
        return [by_uuid[uuid] for uuid in (jobs_own if len(jobs_own) >= request.cards else candidates)]

    with lock_files.locked_board(f"job {job}", folder, "leases") if is_shared else contextlib.nullcontext():
        may_join = request.per_worker or is_shared
        uuids = leases.take(read_cards, request.cards, request.wait, folder, job=job, per_worker=may_join)
    return Lease(uuids, context.worker.launcher if context.worker and not is_shared else None)


@contextlib.contextmanager
def _blaming(key: str, context: Context) -> Iterator[None]:
    """Make an error in the block point at where this key was written."""
    try:
        yield
    except TfconfError as error:
        raise TfconfError(context.settings[key].problem(key, str(error))) from None


def set_mask(text: str | None) -> None:
    """Set the mask that the job has asked for, counted within its own cards. Raise if it does not fit there.

    It counts as it would under Slurm. It is rewritten as soon as it is set, so that other libraries and child processes
    get the right cards too.
    """
    start, place = Inheritance(os.environ, cpus.allowed()), callers.variable_places.get(mask.VARIABLE)
    outer = start.outer
    uuids = (outer.lease.uuids if outer.lease else outer.assigned_gpus) if outer else []
    machine = LiveMachine(os.environ, start.cpus, (), start.modules)
    if not uuids or not machine.driver.cards or _hides_all(text):
        environment.put(mask.VARIABLE, text)
        return
    fitted = _within(uuids, text, machine, os.environ)
    environment.put(mask.VARIABLE, fitted or gpu_choice.HIDE_ALL)
    if not fitted:
        cause = f"{place or 'the job'} set {mask.VARIABLE}={quoted(text or '')}"
        own = f"{counted(len(uuids), 'GPU')} that it has {'leased' if outer and outer.lease else 'from Spark'}"
        raise TfconfError(f"{cause}, which does not fit the {own}; count those from 0, or leave the variable alone")


def _hides_all(text: str | None) -> bool:
    return text is not None and not mask.words(text)


def _within(uuids: Sequence[str], text: str | None, machine: Machine, environ: Mapping[str, str]) -> str | None:
    """Return the host's mask for one that counts within these cards, or None if it does not fit."""
    unmasked = {name: value for name, value in environ.items() if name != mask.VARIABLE}
    word_of = {gpu.card: gpu.word for gpu in gpu_choice.allowed(machine, unmasked) or []}
    own = [card for uuid in uuids for card in word_of if card.uuid == uuid]
    if text is None:
        return ",".join(word_of[card] for card in own)
    # A program that deals out the entries of the mask that it was given, as Ray does, uses the host's numbers.
    readings = [mask.allowed(text, own), gpu_choice.allowed(machine, {**environ, mask.VARIABLE: text}) or []]
    for gpus in reversed(readings) if "RAY_RAYLET_PID" in environ else readings:
        if len(gpus) == len(mask.words(text)) and all(gpu.card in own for gpu in gpus):
            return ",".join(word_of[gpu.card] for gpu in gpus)
    return None


def _has_spark_gpus() -> bool:
    task = pools.spark_task()
    return bool(task and task.gpus)


def counts_within(settings: Settings) -> bool:
    """Return whether the present mask chooses among the job's own cards, and so overrides no setting."""
    is_given_cards = value_of(settings, KEY) == "free" or _has_spark_gpus()
    return is_given_cards and not _hides_all(os.environ.get(mask.VARIABLE))


class EarlyMask:
    """A mask that the script has set before the job has cards of its own. It is set aside until the job has them."""

    def __init__(self) -> None:
        self._text: str | None = None
        self._is_too_late = False

    def set_aside(self, inherited: str | None) -> None:
        text = os.environ.get(mask.VARIABLE)
        if text != inherited and CHECKED_MASK not in os.environ and not self._is_too_late:
            self._text = text
            environment.put(mask.VARIABLE, inherited)

    def put_back(self, context: Context, plan: Plan) -> bool:
        """Set the mask if the job has its cards by now, and return whether that was done."""
        if self._text is None or plan.wants_lease or (_has_spark_gpus() and not context.placement.is_assigned):
            return False
        set_mask(self._text)
        self._text, self._is_too_late = None, True
        return True


def _refuse_foreign_cards(cards: list[Card], context: Context, lost: set[str]) -> None:
    """Stop a job that has cards of its own, and is about to use another. It may have gone past `os.environ`."""
    placement = context.placement
    own = placement.lease.uuids if placement.lease else placement.assigned_gpus
    for card in cards:
        if own and card.uuid and (card.uuid not in own or card.uuid in lost):
            outside = "this job's lease" if placement.lease else "what Spark has assigned to this task"
            raise TfconfError(f"card {card.number} is outside {outside}; leave the choice of cards to tfconf")


def _lease_conflicts(cards: list[Card], context: Context) -> Iterator[Problem]:
    """Warn if a job that has no lease is about to use a card that another job has leased."""
    in_use = {card.uuid: card for card in cards if card.uuid}
    if in_use and not context.placement.lease:
        taken = leases.leased_by_others(in_use, context.placement.job, seating.lease_folder(context))
        if facts := [f"card {in_use[uuid].number} is leased by another job" for uuid in taken]:
            yield Problem(f"{', and '.join(facts)}; set {KEY} to free").as_warning()


def _book_memory(key: str, mib_by_card: Mapping[Card, int], context: Context) -> list[Problem]:
    """Show this process's limits to the others, and warn the job once if they are too large or too small.

    This needs no knowledge of pools, so it also covers pools that grow, run side by side, or are not recognised.
    """
    warning = _of_excess(mib_by_card, context) if context.has_locks else None
    warning = warning or _of_small_share(mib_by_card, context)
    if not warning or not seating.is_jobs_first_warning(context):
        return []
    return [context.settings[key].problem(key, warning).as_warning()]


def _of_excess(mib_by_card: Mapping[Card, int], context: Context) -> str | None:
    try:
        excesses = [excess for card, mib in mib_by_card.items() if (excess := _book_card(card, mib, context))]
    except TfconfError as error:
        return f"tfconf cannot check that the limits of all processes fit on their cards: {error}"
    fix = f"set {seating.KEY} to the most processes that use TensorFlow at once, or give each a smaller size"
    return f"{', and '.join(excesses)}, so some may run out of memory; {fix}" if excesses else None


def _of_small_share(mib_by_card: Mapping[Card, int], context: Context) -> str | None:
    card = min(mib_by_card, key=mib_by_card.__getitem__)
    if context.value("memory.limit") != "auto" or mib_by_card[card] >= _SMALL_SHARE_MIB or context.gpu_sharers == 1:
        return None
    return (
        f"{context.gpu_sharers} workers share card {card.number}, so each gets only {mib_by_card[card]} MiB and may "
        f"run out of memory; start fewer, or set {seating.KEY} to the most processes that use the GPU at once"
    )


def _key_to_book(context: Context) -> str | None:
    """Return the key whose limits tfconf works out, from `auto` or a percentage. Plain sizes are the user's own sum."""
    for key in ("memory.limit", "memory.split"):
        value = context.value(key)
        if any(isinstance(size, str) for size in (value if isinstance(value, list) else [value])):
            return key
    return None


def _book_card(card: Card, mib: int, context: Context) -> str | None:
    """Book the limit, and describe the excess if the card is now overbooked."""
    others = seats.book(card.uuid, mib, seating.lease_folder(context))
    booked, total = mib + sum(other.number for other in others), card.total_mib or card.cuda_total_mib
    if not mib or not total or booked <= total:
        return None
    # A parent that runs one subprocess usually waits for it. If the parent really holds the memory, the subprocess
    # warns that its own limit is more than is free.
    if {other.pid for other in others} <= {ancestor.pid for ancestor in processes.ancestors()}:
        return None
    return f"the limits of {len(others) + 1} processes add up to {booked} of the {total} MiB on card {card.number}"
