"""Who else has this worker's CPU or GPU mask. Without the launcher's evidence of binding, every local worker does."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from .._records import NamedTuple
from .._text import whole_number
from . import cpus
from .launchers import MPICH, OPEN_MPI, SLURM, Worker


class Share(NamedTuple):
    """This worker's place among those that have the same mask."""

    place: int
    among: int


def of_cpus(worker: Worker, environ: Mapping[str, str], mask: list[int], root: str) -> Share:
    rank, size = worker.local_rank, worker.local_size
    if worker.launcher == SLURM and environ.get("SLURM_CPU_BIND_TYPE", "none") not in ("none", ""):
        listed = environ.get("SLURM_CPU_BIND_LIST", "").split(",")
        if listed == [""]:
            return Share(0, 1)
        masks = [listed[task % len(listed)] for task in range(size)]  # Slurm reuses a short list
        return Share(masks[:rank].count(masks[rank]), masks.count(masks[rank]))
    masks_on_host = len(cpus.before_binding(root)) // len(mask)
    if worker.launcher == MPICH and environ.get("I_MPI_PIN_INFO"):  # Intel MPI, which pins by default
        return _round_robin(worker, masks_on_host) if masks_on_host > 1 else Share(0, 1)
    if masks_on_host < 2:
        return Share(rank, size)
    if worker.launcher == MPICH and environ.get("HYDRA_USER_PROVIDED_BINDING") == "1":
        return _round_robin(worker, masks_on_host)
    if worker.launcher == OPEN_MPI and environ.get("OMPI_MCA_orte_bound_at_launch") == "1":
        return _by_open_mpi_4(worker, environ, sum(map(len, cpus.topology(root, mask))), masks_on_host)
    # Open MPI 5 binds by default, and leaves no variable to say so. Its own daemon keeps the whole mask.
    if worker.launcher == OPEN_MPI and cpus.of_ancestor(root, ("prterun", "prted")) not in (None, mask):
        return _mask_by_mask(worker, math.ceil(size / masks_on_host))
    return Share(rank, size)


def _by_open_mpi_4(worker: Worker, environ: Mapping[str, str], cores: int, masks_on_host: int) -> Share:
    policy = environ.get("OMPI_MCA_rmaps_base_mapping_policy", "core" if worker.size <= 2 else "socket").lower()
    if "pe=" in policy:
        return Share(0, 1)
    if per_resource := re.match(r"ppr:([1-9][0-9]{0,5}):(?!node)", policy):
        return _mask_by_mask(worker, min(int(per_resource[1]), cores))
    if policy.startswith(("core", "slot", "hwthread", "node", "ppr")):
        return _mask_by_mask(worker, cores)
    return _round_robin(worker, masks_on_host)


def _mask_by_mask(worker: Worker, room: int) -> Share:
    """Each mask takes `room` workers before the next one takes any."""
    return Share(worker.local_rank % room, min(room, worker.local_size - worker.local_rank // room * room))


def _round_robin(worker: Worker, masks: int) -> Share:
    """Each worker goes to the next mask, round and round."""
    return Share(worker.local_rank // masks, len(range(worker.local_rank % masks, worker.local_size, masks)))


def gpu_sharers(worker: Worker, environ: Mapping[str, str], visible: int) -> int | None:
    """How many tasks Slurm bound to this worker's GPUs; None if the mask is the whole job's."""
    if worker.launcher != SLURM:
        return None
    bind = re.search(r"gpu:(?:verbose,)?([a-z_]+)(?::([0-9]{1,6}))?", environ.get("SLURMD_TRES_BIND", ""))
    if bind and bind[1] in ("single", "per_task"):
        return max(1, int(bind[2] or 1)) if bind[1] == "single" else 1
    on_node = whole_number(environ.get("SLURM_GPUS_ON_NODE", ""))
    if on_node and on_node > visible:
        return max(1, math.ceil(worker.local_size * visible / on_node))
    return 1 if bind and bind[1] != "none" and not on_node else None
