"""How many threads, and which cores, are this worker's."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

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
    workers = worker.local_size if worker else 1
    mask = machine.cpus
    if isinstance(affinity, list):
        if outside := set(affinity) - set(mask):
            message = f"CPU {as_list(outside)} is outside the allowed mask {as_list(mask)}; choose from it, or use auto"
            raise CannotHold(message, key="threads.affinity")
        mask = affinity
    cpus = own_cpus(machine.topology, place, among) if affinity == "auto" else mask
    threads = len(cpus) if affinity == "auto" else len(mask) // among
    reason = f"{counted(len(mask), 'CPU')} in the affinity mask"
    if worker and workers > 1:
        name = worker.launcher
        reason += f", among {among} local {name} workers" if among > 1 else f", which {name} made this worker's own"
    divided = f", among {workers} local workers" if workers > 1 else ""
    if machine.quota and machine.quota.cpus / workers < threads:
        threads = int(machine.quota.cpus / workers)
        reason = f"a cgroup quota of {machine.quota.cpus:g} CPUs ({machine.quota.file}){divided}"
    if outer_threads and outer_threads // workers < threads:
        threads, reason = outer_threads // workers, f"the launching worker's budget of {outer_threads}{divided}"
    return Budget(max(1, threads), cpus, reason + ("; never below 1" if threads < 1 else ""))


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
