"""Works out how many threads and which CPUs a worker gets."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from .._text import counted
from ..host.cpus import Node, format_list
from ..host.machine import Machine
from .decision import CannotApply
from .placement import Placement

Item = TypeVar("Item")


class Budget(NamedTuple):
    threads: int
    cpus: list[int]
    reason: str
    scheduler_variable: str | None = None  # This variable of a batch scheduler is the tightest limit.


def budget(machine: Machine, placement: Placement, affinity: list[int] | str | None) -> Budget:
    """Return the worker's share of the tightest limit: its mask, a quota, a scheduler's count or an outer budget."""
    own = _share_of_mask(machine, placement, affinity)
    for cpus, users, limit, variable in _limits(machine, placement):
        if cpus / users < own.threads and not (variable and own.threads <= 1):
            divided = f", among {users} local workers" if users > 1 else ""
            own = Budget(int(cpus / users), own.cpus, limit + divided, variable)
    return own if own.threads else own._replace(threads=1, reason=f"{own.reason}; never below 1")


def _share_of_mask(machine: Machine, placement: Placement, affinity: list[int] | str | None) -> Budget:
    worker, (place, among) = placement.checked_worker(), placement.cpu_share
    seats = () if placement.within.own_cpus else placement.seats
    mask = affinity if isinstance(affinity, list) else machine.cpus
    if outside := set(mask) - set(machine.cpus):
        cause = f"CPU {format_list(outside)} is outside the allowed mask {format_list(machine.cpus)}"
        raise CannotApply(f"{cause}; choose from it, or use auto", key="threads.affinity")
    cpus, sharers = mask, among * math.prod(seat.among for seat in seats)
    if affinity == "auto":
        cpus, sharers = own_cpus(machine.topology, place, among), 1
        for seat in seats:
            if seat.place is None:
                sharers *= seat.among
            else:
                cpus = own_cpus(_restricted(machine.topology, cpus), seat.place, seat.among)
    reason = f"{counted(len(mask), 'CPU')} in the affinity mask"
    if worker and worker.local_size > 1:
        name = worker.launcher
        reason += f", among {among} local {name} workers" if among > 1 else f", which {name} made this worker's own"
    reason += "".join(f", among {seat.among} {seat.pool} workers" for seat in seats)
    return Budget(len(cpus) // sharers, cpus, reason)


def _limits(machine: Machine, placement: Placement) -> Iterator[tuple[float, int, str, str | None]]:
    """Yield each limit beside the mask: its CPUs, the workers that divide it, its name, and a scheduler's variable."""
    worker, workers = placement.worker, placement.local_workers()
    if quota := machine.quota:
        yield quota.cpus, workers, f"a cgroup quota of {quota.cpus:g} CPUs ({quota.file})", None
    if outer_threads := placement.within.threads:
        yield outer_threads, workers, f"an outer budget of {outer_threads}", None
    for grant in placement.batch_job.grants:
        users = workers // worker.local_size if worker and grant.is_one_workers else workers
        yield grant.cpus, users, f"the batch job's {counted(grant.cpus, 'CPU')} ({grant.variable})", grant.variable


def _restricted(nodes: list[Node], cpus: list[int]) -> list[Node]:
    """Return the topology with only these CPUs in it."""
    kept = set(cpus)
    cores = [[[cpu for cpu in core if cpu in kept] for core in node] for node in nodes]
    return [list(filter(None, node)) for node in cores if any(node)]


def own_cpus(nodes: list[Node], place: int, among: int) -> list[int]:
    """Return one worker's CPUs: whole NUMA nodes if possible, else whole cores of one node, else single CPUs."""
    if among < len(nodes):
        return sorted(cpu for node in _part(nodes, place, among) for core in node for cpu in core)
    sizes = [sum(map(len, node)) for node in nodes]
    workers = [among * size // sum(sizes) for size in sizes]  # Each node gets workers in proportion to its CPUs.
    for _ in range(among - sum(workers)):  # Each worker left over by rounding goes where it gets the most CPUs.
        workers[max(range(len(nodes)), key=lambda node: sizes[node] / (workers[node] + 1))] += 1
    home = 0
    while place >= workers[home]:  # Find the worker's node, and its place among the workers there.
        place -= workers[home]
        home += 1
    cores, among = nodes[home], workers[home]
    if among <= len(cores):
        return sorted(cpu for core in _part(cores, place, among) for cpu in core)
    cpus = [cpu for core in cores for cpu in core]
    return sorted(_part(cpus, place, among)) if among <= len(cpus) else [cpus[place % len(cpus)]]


def _part(items: list[Item], place: int, among: int) -> list[Item]:
    """Cut the items into `among` runs of nearly equal length, and return the run at `place`."""
    return items[place * len(items) // among : (place + 1) * len(items) // among]
