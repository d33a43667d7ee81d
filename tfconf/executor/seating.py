"""Finds the siblings of a worker that no launcher numbers, and gives the worker its seat among them."""

import math
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._boot import foreign
from .._errors import Problem, TfconfError
from .._timeline import Phase
from ..host import mask, pools, processes
from ..host.pools import Pool, Task
from ..locks import seats
from ..plan import gpu_choice
from ..plan.context import Context
from ..plan.placement import Placement, Seat
from ..profile import variables
from ..profile.setting import Settings, value_of
from ..tf import environment
from ..tf.patching import wrap

KEY = "workers.count"
_FORK_EARLIER = "use TensorFlow only in the workers (importing it earlier is fine), or start them with spawn"
_FORKED_AFTER_START = (
    "the parent had started TensorFlow before the fork, which its threads do not survive, so ops may hang, and no "
    f"worker can get a share; {_FORK_EARLIER}"
)
_FORKED_AFTER_LISTING = (
    "the parent had listed devices before the fork, which starts CUDA, so GPU ops may hang, and no worker can get GPUs "
    f"of its own; {_FORK_EARLIER}"
)
_RAY_DOES_NOT_TELL = "this process cannot ask Ray for its share of the GPU, so it takes all; give memory.limit a size"


class Seating(NamedTuple):
    """A worker's placement, and the warning that it should give about it."""

    placement: Placement
    warning: str | None = None


def variables_of_ray(settings: Settings) -> list[str]:
    """Return the variables that Ray sets for each task. They are the task's share, and not the script's choice."""
    if not pools.ray_task(os.environ):
        return []
    if value_of(settings, KEY) == "auto":
        return [variables.MASK, *variables.BLAS]
    return list(variables.BLAS) if value_of(settings, "threads.blas") == "auto" else []


def assign(context: Context, phase: Phase) -> Seating:
    """Place a process that is about to use TensorFlow. `phase` is past the listing of devices only after a fork."""
    count, pool = context.value(KEY), pools.detect()
    inherited = tuple(seat for seat in context.placement.seats if seat.is_inherited)
    placement = context.placement._replace(seats=inherited, is_assigned=True)
    is_entry_point = placement.entered_at == processes.identity(os.getpid())
    ancestor = None if is_entry_point else placement.entered_at
    if context.value("gpus.lease") == "worker" and not placement.job:
        placement = placement._replace(job=ancestor or (pool.group if pool else placement.entered_at))

    task = pools.spark_task()
    if task and not (task.is_inherited and (inherited or placement.assigned_gpus)):  # An ancestor may have the share.
        placement = _within_task(placement, task, context)
        if not pool:  # A pool inside the task divides the task's share, as any other pool does.
            return _as_spark_task(placement, task, ancestor, context, phase)
    if pools.is_fork_server():  # Its workers would all inherit one seat, so they take their own.
        return Seating(placement)
    if pools.is_tuners_chief(context.environ):
        return Seating(placement._replace(why_no_seat="KerasTuner's chief runs no trials, so it needs no seat"))
    if count is None:
        if not pool or pool.size == 1:
            return Seating(placement)
        cause = f"several {pool.name} workers use TensorFlow, and the profile gives them no seats"
        return Seating(placement, _warning_of_siblings(pool.group, cause, f"set {KEY} to auto", context))
    if count == "auto":
        if pool:
            return _seat_in_pools(placement, context, phase)
        return _outside_known_pools(placement, ancestor, context)
    return _seat_by_count(placement, pool, ancestor, context, phase)


def _seat_by_count(
    placement: Placement, pool: Pool | None, ancestor: str | None, context: Context, phase: Phase
) -> Seating:
    """Take one of as many seats as the profile names, among the descendants of `ancestor` or in the pool."""
    count = context.value(KEY)
    if count == 1 or placement.seats:  # A number divides only once, and an ancestor with a seat has done that.
        return Seating(placement)
    if ancestor or pool:
        group = pool.group if pool and not ancestor else f"{ancestor}, for {placement.worker}"
        return _take_seat(placement, Seat(pool.name if pool else "sibling", group, count, None), context, phase)
    warning = (
        "no ancestor of this process has the profile, so its siblings cannot be found. It takes a part of the threads "
        "and memory, but no cores or cards of its own; put `tfconf apply` before what starts them"
    )
    return Seating(placement._replace(seats=(Seat("sibling", "", count, None),)), warning)


def _seat_in_pools(placement: Placement, context: Context, phase: Phase) -> Seating:
    """Take a seat in this worker's pool, and its ancestors' seats in the pools around that if they have taken none."""
    nested = pools.nested()
    workers = [processes.identity(os.getpid()), *(pool.parent for pool in nested)]
    first_warning = None
    for pool, worker in reversed(list(zip(nested, workers, strict=False))):
        if pool.group in [seat.group for seat in placement.seats]:
            continue
        if pool.size:
            seat = Seat(pool.name, pool.group, pool.size, None)
            placement, warning = _take_seat(placement, seat, context, phase, owner=worker)
        else:
            reason = f"this {pool.name} hides its size, so each worker takes all; give {KEY} as a number"
            placement, warning = placement._replace(why_no_seat=reason), _once(reason, nested[-1].group, context)
        first_warning = first_warning or warning
    return Seating(placement, first_warning)


def _outside_known_pools(placement: Placement, ancestor: str | None, context: Context) -> Seating:
    """Use Ray's share. Any other process takes all, and warns if another descendant of `ancestor` does so too."""
    if task := pools.ray_task(context.environ):
        takes_all = task.gpu_amount is None and context.value("memory.limit") == "auto" and context.cards
        return Seating(_within_task(placement, task, context), _RAY_DOES_NOT_TELL if takes_all else None)
    placement = placement._replace(why_no_seat="this process is in no known pool")
    ancestor = ancestor or (processes.identity(os.getppid()) if pools.is_worker() else None)
    if not ancestor:
        return Seating(placement)
    group = f"descendants of {ancestor}, for {placement.worker} on {context.machine.cpus}"
    cause = "several processes use TensorFlow at once, and tfconf does not know their pool"
    return Seating(placement, _warning_of_siblings(group, cause, f"set {KEY} to their number", context))


def _within_task(placement: Placement, task: Task, context: Context) -> Placement:
    """Return the placement with the task's CPUs and cards, which stand in for a seat."""
    within = placement.within
    if task.cpus:
        within = within._replace(threads=max(1, int(task.cpus)))
    if task.gpu_amount and task.gpu_amount < 1:
        within = within._replace(gpu_sharers=math.ceil(round(1 / task.gpu_amount, 2)))
    placement = placement._replace(within=within, why_no_seat=str(task))
    if not task.gpus:
        return placement
    workers_mask = {mask.VARIABLE: task.workers_mask} if task.is_inherited else {}
    gpus = gpu_choice.allowed(context.machine, environment.overlaid(context.environ, workers_mask)) or []
    assigned = placement.assigned_gpus or _uuids_at(task.gpus, gpus)
    if len(assigned) < len(gpus):
        _end_with_spark_task()
    return placement._replace(assigned_gpus=assigned)


def _uuids_at(addresses: tuple[str, ...], gpus: list[mask.Gpu]) -> tuple[str, ...]:
    """Return the UUID of the GPU at each of Spark's addresses, or else the address. An index counts within the mask."""
    cards = [gpu.card for gpu in gpus]
    if sorted(addresses) == sorted(gpu.word for gpu in gpus):  # The cluster has made the mask from these addresses.
        return tuple(card.uuid for card in cards)
    found = {address: mask.allowed(address, cards) for address in addresses}
    return tuple(matches[0].card.uuid if matches else address for address, matches in found.items())


def _end_with_spark_task() -> None:
    """Keep Spark from reusing this worker. TensorFlow cannot change its cards, and the next task may have others."""

    def write_int(original: Callable[..., None], value: int, stream: object) -> None:
        if value == worker.SpecialLengths.END_OF_STREAM:  # The task has succeeded, and the worker offers to stay.
            original(worker.SpecialLengths.END_OF_DATA_SECTION, stream)  # This is how Spark's own worker declines.
            sys.exit(-1)
        original(value, stream)

    worker: Any = sys.modules.get("pyspark.worker")
    if worker:  # A task's subprocess has none.
        with foreign.ANSWER_SPARK.barrier():
            wrap(foreign.ANSWER_SPARK, write_int)


def _as_spark_task(placement: Placement, task: Task, ancestor: str | None, context: Context, phase: Phase) -> Seating:
    """Use what Spark has assigned in place of a seat. Tasks need seats only for cards that Spark does not schedule."""
    count, within = context.value(KEY), placement.within
    group = f"Spark tasks on {context.machine.cpus}"
    if isinstance(count, int) and task.gpus:  # Spark does not tell a task how many others it has given the same card.
        sharers = math.ceil(count * len(task.gpus) / max(1, len(context.allowed_gpus or [])))
        return Seating(placement._replace(within=within._replace(gpu_sharers=sharers)))
    if isinstance(count, int) and count > 1:
        threads = int(task.cpus or 1) * count  # The seats divide it again.
        placement = placement._replace(within=within._replace(threads=threads))
        return _take_seat(placement, Seat("Spark", ancestor or group, count, None), context, phase)
    divides_cards = context.value("gpus.visible") == "rank" or context.value("memory.limit") == "auto"
    if count == 1 or task.gpus or not divides_cards or not context.cards:
        return Seating(placement)
    cause = "several Spark tasks use TensorFlow at once, and Spark has assigned them no GPU"
    fix = f"set spark.task.resource.gpu.amount, set {KEY} to their number"
    return Seating(placement, _warning_of_siblings(group, cause, fix, context))


def fork_warnings(context: Context, phase_at_fork: Phase) -> list[Problem]:
    """Warn a fork that is about to use TensorFlow if its ops may hang, unless its seat has brought that warning."""
    placement = context.placement
    if placement.why_no_seat == _FORKED_AFTER_START or not all(seat.can_choose_gpus for seat in placement.seats):
        return []
    # A plug-in's devices are listed by TensorFlow's import, and that starts no CUDA.
    has_cuda = any(not card.is_from_plug_in for card in context.cards or [])
    if phase_at_fork < (Phase.LISTED if has_cuda else Phase.DEVICES_MADE):
        return []
    warning = _FORKED_AFTER_START if phase_at_fork >= Phase.DEVICES_MADE else _FORKED_AFTER_LISTING
    siblings = f"forks of {processes.identity(os.getppid())}"
    return [Problem(warning).as_warning()] if seats.is_first_to_say(siblings, warning, lease_folder(context)) else []


def _warning_of_siblings(group: str, cause: str, fix: str, context: Context) -> str | None:
    """Warn one worker of a group without seats, if a seat would divide a key and a live sibling uses TensorFlow too."""
    keys = context.dividing_keys
    if not keys or not seats.meets_sibling(group, lease_folder(context)):
        return None
    effect = f"under {keys[0]} each takes all"
    return _once(f"{cause}, so {effect}; {fix}, or set {KEY} to 1 to keep this", group, context)


def _take_seat(placement: Placement, seat: Seat, context: Context, phase: Phase, owner: str | None = None) -> Seating:
    """Fill in the place of `seat`, and add it to the placement."""
    if phase >= Phase.DEVICES_MADE:
        placement = placement._replace(why_no_seat=_FORKED_AFTER_START)
        return Seating(placement, _once(_FORKED_AFTER_START, seat.group, context))
    warning = None
    try:
        if context.has_locks:  # Otherwise the plan has said that a seat has no place.
            seat = seat._replace(place=seats.take(seat.group, seat.among, lease_folder(context), owner))
    except TfconfError as error:
        warning = f"this worker takes a part of the threads and memory, but no cores or cards of its own: {error}"
    if seat.place is not None and phase >= Phase.LISTED and not context.uses_tensorflows_list:
        seat, warning = seat._replace(can_choose_gpus=False), _once(_FORKED_AFTER_LISTING, seat.group, context)
    return Seating(placement._replace(seats=(*placement.seats, seat)), warning)


def lease_folder(context: Context) -> str | None:
    return context.environ.get("TFCONF_LEASE_DIR")


def is_jobs_first_warning(context: Context) -> bool:
    """Note that this job is being warned of how its workers share the host, and return whether that is news."""
    return seats.is_first_to_say(processes.shell_job(), "a warning about sharing", lease_folder(context))


def _once(warning: str, group: str, context: Context) -> str | None:
    """Return the warning to the first worker of a group, and None to the others."""
    is_jobs_first_warning(context)  # This warning names a cause, so one about overbooked cards would add nothing.
    return warning if seats.is_first_to_say(group, warning, lease_folder(context)) else None


def as_problem(warning: str, settings: Settings) -> Problem:
    return (settings[KEY].problem(KEY, warning) if KEY in settings else Problem(warning)).as_warning()
