"""Reads which CPUs a process may use and for how much of the time, and how they form cores and NUMA nodes."""

import itertools
import os
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .files import cgroup_folders, entries, process_status, read

Core = list[int]
Node = list[Core]


def parse_list(text: str) -> list[int]:
    """Parse a CPU list in the kernel's form, such as 0-3,8."""
    spans = re.findall(r"([0-9]+)(?:-([0-9]+))?", text)
    return sorted({cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)})


def format_list(cpus: Iterable[int]) -> str:
    """Format CPU numbers in the kernel's form, such as 0-3,8."""
    # Within a run of consecutive CPUs, a CPU's number minus its position stays the same.
    runs = itertools.groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0])
    spans = [[cpu for _, cpu in run] for _, run in runs]
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def allowed() -> list[int]:
    """Return the CPUs on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def before_binding(root: str) -> list[int]:
    """Return the CPUs that a launcher could hand out: those of the cgroup, or else all that are online."""
    names = ("cpuset.cpus.effective", "cpuset.effective_cpus")
    cpusets = [f"{folder}/{name}" for folder in cgroup_folders(root, "cpuset") for name in names]
    texts = (read(root, file) for file in [*cpusets, "/sys/devices/system/cpu/online"])
    return parse_list(next(filter(None, texts), ""))


class Quota(NamedTuple):
    cpus: float
    file: str


def quota(root: str) -> Quota | None:
    """Return the tightest CPU quota on this process, if it has one."""
    quotas = []
    for folder in cgroup_folders(root, "cpu"):
        v1 = f"{read(root, f'{folder}/cpu.cfs_quota_us')} {read(root, f'{folder}/cpu.cfs_period_us')}"
        for name, text in (("cpu.max", read(root, f"{folder}/cpu.max")), ("cpu.cfs_quota_us", v1)):
            if match := re.fullmatch(r"([1-9][0-9]*) ([1-9][0-9]*)", text):  # The values "max" and -1 mean no quota.
                quotas.append(Quota(int(match[1]) / int(match[2]), f"{folder}/{name}"))
    return min(quotas, default=None)


def of_ancestor(root: str, names: Collection[str]) -> list[int] | None:
    """Return the CPUs allowed to the nearest ancestor process that has one of these names."""
    process = "self"
    while status := process_status(root, process):
        if status.get("Name") in names:
            return parse_list(status.get("Cpus_allowed_list", "")) or None
        process = status.get("PPid", "0")
    return None


def topology(root: str, cpus: list[int]) -> list[Node]:
    """Return `cpus` grouped by NUMA node, and then by physical core."""
    node_of = {
        cpu: name
        for name in entries(os.path.join(root, "sys/devices/system/node"))
        for cpu in parse_list(read(root, f"/sys/devices/system/node/{name}/cpulist"))
    }
    nodes: dict[str | None, dict[int, Core]] = {}
    for cpu in cpus:
        siblings = parse_list(read(root, f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
        nodes.setdefault(node_of.get(cpu), {}).setdefault(min(siblings, default=cpu), []).append(cpu)
    return [list(cores.values()) for cores in nodes.values()]


def instruction_sets(root: str) -> frozenset[str]:
    first_cpu = read(root, "/proc/cpuinfo", 8192)  # The kernel is slow to produce the whole file on a large host.
    match = re.search(r"^(?:flags|Features)\s*:(.*)", first_cpu, re.MULTILINE)
    return frozenset(match[1].split() if match else ())


def model(root: str) -> str | None:
    """Return the name of the CPU's model, or None where the system does not say. An Arm CPU has only numbers."""
    first_cpu = read(root, "/proc/cpuinfo", 8192).partition("\n\n")[0]
    fields = dict(re.findall(r"^(.+?)[ \t]*:[ \t]*(.*)", first_cpu, re.MULTILINE))
    if "CPU part" in fields:
        return f"implementer {fields.get('CPU implementer')}, part {fields['CPU part']}"
    return fields.get("model name") or fields.get("cpu") or os.environ.get("PROCESSOR_IDENTIFIER")
