"""Who else has this worker's CPU or GPU mask. Without the launcher's evidence of binding, every local worker does."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from .launchers import OPEN_MPI, SLURM, Worker


class Share(NamedTuple):
    """This worker's place among those that have the same mask."""

    place: int
    among: int


def of_cpus(worker: Worker, environ: Mapping[str, str], cores: int, masks_on_host: int) -> Share:
    """`cores` is the physical cores in the mask; `masks_on_host`, how many masks of that size the host holds."""
    rank, size = worker.local_rank, worker.local_size
    if worker.launcher == SLURM and environ.get("SLURM_CPU_BIND_TYPE", "none") not in ("none", ""):
        listed = environ.get("SLURM_CPU_BIND_LIST", "").split(",")
        if listed == [""]:
            return Share(0, 1)
        masks = [listed[task % len(listed)] for task in range(size)]  # Slurm reuses a short list
        return Share(masks[:rank].count(masks[rank]), masks.count(masks[rank]))
    if worker.launcher == OPEN_MPI and environ.get("OMPI_MCA_orte_bound_at_launch") == "1" and masks_on_host > 1:
        policy = environ.get("OMPI_MCA_rmaps_base_mapping_policy", "core" if worker.size <= 2 else "socket").lower()
        if "pe=" in policy:
            return Share(0, 1)
        per_resource = re.match(r"ppr:([1-9][0-9]*):(?!node)", policy)
        if per_resource or policy.startswith(
            ("core", "slot", "hwthread", "node", "ppr")
        ):  # each mask is filled in turn
            room = min(int(per_resource[1]), cores) if per_resource else cores
            return Share(rank % room, min(room, size - rank // room * room))
        return Share(rank // masks_on_host, len(range(rank % masks_on_host, size, masks_on_host)))
    return Share(rank, size)


def gpu_sharers(worker: Worker, environ: Mapping[str, str], visible: int) -> int | None:
    """How many tasks Slurm bound to this worker's GPUs; None if the mask is the whole job's."""
    if worker.launcher != SLURM:
        return None
    bind = re.search(r"gpu:(?:verbose,)?([a-z_]+)(?::([0-9]{1,6}))?", environ.get("SLURMD_TRES_BIND", ""))
    if bind and bind[1] in ("single", "per_task"):
        return max(1, int(bind[2] or 1)) if bind[1] == "single" else 1
    on_node = environ.get("SLURM_GPUS_ON_NODE", "")
    if on_node.isdecimal() and int(on_node) > visible:
        return max(1, math.ceil(worker.local_size * visible / int(on_node)))
    return 1 if bind and bind[1] != "none" and not on_node else None
