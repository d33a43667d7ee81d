"""Reads CPU and memory limits from cgroups v1 and v2. A parent's limit binds its children, so every level counts."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._text import whole_number
from .files import mount_table, read


class Quota(NamedTuple):
    cpus: float
    file: str


def cpu_quota(root: str) -> Quota | None:
    """Return the tightest CPU quota on this process, if it has one."""
    quotas = []
    for folder in folders_of(root, "cpu"):
        v1 = f"{read(root, f'{folder}/cpu.cfs_quota_us')} {read(root, f'{folder}/cpu.cfs_period_us')}"
        for name, text in (("cpu.max", read(root, f"{folder}/cpu.max")), ("cpu.cfs_quota_us", v1)):
            if match := re.fullmatch(r"([1-9][0-9]*) ([1-9][0-9]*)", text):  # The values "max" and -1 mean no quota.
                quotas.append(Quota(int(match[1]) / int(match[2]), f"{folder}/{name}"))
    return min(quotas, default=None)


def memory_limit_mib(root: str) -> int | None:
    """Return the tightest memory limit on this process, if it has one."""
    # In a container, cgroups v1 shows the limit of the parents that are not mounted only in memory.stat.
    names = ("memory.max", "memory.limit_in_bytes", "memory.stat")
    text = "\n".join(read(root, f"{folder}/{name}") for folder in folders_of(root, "memory") for name in names)
    texts = re.findall(r"^(?:hierarchical_memory_limit )?([0-9]+)$", text, re.MULTILINE)
    # For no limit, cgroups v1 writes a number of 19 digits, which `whole_number` rejects.
    return min((limit >> 20 for limit in map(whole_number, texts) if limit), default=None)


def cpuset(root: str) -> str:
    """Return the CPUs that this cgroup may use, in the kernel's notation, or "" if no cpuset applies."""
    names = ("cpuset.cpus.effective", "cpuset.effective_cpus")
    return next(filter(None, (read(root, f"{at}/{name}") for at in folders_of(root, "cpuset") for name in names)), "")


def folders_of(root: str, controller: str) -> Iterator[str]:
    """Yield the folder of this process's cgroup, and then those of its parents, as far up as they are mounted."""
    own = {}
    for line in read(root, "/proc/self/cgroup").splitlines():
        if match := re.fullmatch(r"[0-9]+:([^:]*):(/.*)", line):
            if not match[1]:
                own["cgroup2"] = match[2]
            elif controller in match[1].split(","):
                own["cgroup"] = match[2]
    for mount in mount_table(root):
        if mount.kind not in own or (mount.kind == "cgroup" and controller not in mount.options):
            continue
        below = posixpath.relpath(own[mount.kind], mount.top).split("/")
        parts = [] if below[0] in (".", "..") else below  # In a container, the mount is the process's own cgroup.
        for depth in range(len(parts), -1, -1):
            yield posixpath.join(mount.point, *parts[:depth])
