"""How many threads, and which cores, are this worker's."""

from __future__ import annotations

import math
from typing import TypeVar

from .._records import NamedTuple
from .._text import counted
from ..host.cpus import Node, as_list
from ..host.machine import Machine
from .decision import CannotHold
from .placement import Placement

Item = TypeVar("Item")


class Budget(NamedTuple):
    threads: int
    cpus: list[int]
    reason: str


def budget(machine: Machine, placement: Placement, affinity: list[int] | str | None) -> Budget:
    worker, outer_threads = placement.checked_worker(), placement.within.threads
    place, among = placement.cpu_share
    seats, workers = () if placement.within.own_cpus else placement.seats, placement.local_workers()
    mask = machine.cpus
    if isinstance(affinity, list):
        if outside := set(affinity) - set(mask):
            message = f"CPU {as_list(outside)} is outside the allowed mask {as_list(mask)}; choose from it, or use auto"
            raise CannotHold(message, key="threads.affinity")
        mask = affinity
    cpus, sharers = mask, among * math.prod(seat.among for seat in seats)
    if affinity == "auto":
        cpus, sharers = own_cpus(machine.topology, place, among), 1
        for seat in seats:
            if seat.place is None:
                sharers *= seat.among
            else:
                cpus = own_cpus(_restricted(machine.topology, cpus), seat.place, seat.among)
    threads, reason = len(cpus) // sharers, f"{counted(len(mask), 'CPU')} in the affinity mask"
    if worker and worker.local_size > 1:
        name = worker.launcher
        reason += f", among {among} local {name} workers" if among > 1 else f", which {name} made this worker's own"
    reason += "".join(f", among {seat.among} {seat.pool} workers" for seat in seats)
    divided = f", among {workers} local workers" if workers > 1 else ""
    if machine.quota and machine.quota.cpus / workers < threads:
        threads = int(machine.quota.cpus / workers)
        reason = f"a cgroup quota of {machine.quota.cpus:g} CPUs ({machine.quota.file}){divided}"
    if outer_threads and outer_threads // workers < threads:
        threads, reason = outer_threads // workers, f"an outer budget of {outer_threads}{divided}"
    return Budget(max(1, threads), cpus, reason + ("; never below 1" if threads < 1 else ""))


def _restricted(nodes: list[Node], cpus: list[int]) -> list[Node]:
    kept = set(cpus)
    cores = [[[cpu for cpu in core if cpu in kept] for core in node] for node in nodes]
    return [list(filter(None, node)) for node in cores if any(node)]


def own_cpus(nodes: list[Node], place: int, among: int) -> list[int]:
    """One worker's part: whole nodes if there are enough, else whole cores of one node, else single CPUs."""
    if among < len(nodes):
        return sorted(cpu for node in _part(nodes, place, among) for core in node for cpu in core)
    sizes = [sum(map(len, node)) for node in nodes]
    workers = [0] * len(nodes)
    for _ in range(among):  # each goes where it gets the most
        workers[max(range(len(nodes)), key=lambda node: sizes[node] / (workers[node] + 1))] += 1
    home, place = [(node, seat) for node, seats in enumerate(workers) for seat in range(seats)][place]
    cores, among = nodes[home], workers[home]
    if among <= len(cores):
        return sorted(cpu for core in _part(cores, place, among) for cpu in core)
    cpus = [cpu for core in cores for cpu in core]
    return sorted(_part(cpus, place, among)) if among <= len(cpus) else [cpus[place % len(cpus)]]


def _part(items: list[Item], place: int, among: int) -> list[Item]:
    return items[place * len(items) // among : (place + 1) * len(items) // among]
