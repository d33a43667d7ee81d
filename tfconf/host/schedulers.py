"""Reads how many CPUs a batch scheduler has given to this job. Many schedulers count CPUs, but bind none."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from .._text import quoted, whole_number
from . import cpus, launchers, names
from .files import read
from .launchers import Worker

# A scheduler that is not known here may show itself by one of these variables.
_SIGN_OF_A_JOB = r"(?!RAY_|SLURM_)[A-Z]+_JOB_?ID|_CONDOR_SLOT"


class Grant(NamedTuple):
    """A number of CPUs on this host, and the variable that gives it."""

    cpus: int
    variable: str
    is_one_workers: bool = False  # Each of the launcher's workers has this many, so they do not divide it.


class BatchJob(NamedTuple):
    """What the variables say of the batch job that this process is in. Every grant bounds it."""

    grants: tuple[Grant, ...] = ()
    warnings: tuple[str, ...] = ()
    unknown: str | None = None  # This variable shows a job, but nothing gives its CPUs, and it may use the whole host.


def detect(environ: Mapping[str, str], worker: Worker | None, mask: list[int], root: str) -> BatchJob:
    warnings: list[str] = []

    def count(variable: str) -> Grant | None:
        number = whole_number(environ.get(variable, "").strip())
        if environ.get(variable) and not number:
            found = f"{variable}={quoted(environ[variable])}"
            warnings.append(f"{found} is not a number of CPUs, so auto ignores it; correct or unset it")
        return Grant(number, variable) if number else None

    def slots(variable: str, by_host: list[tuple[str, str]]) -> Grant | None:
        number = sum(whole_number(text) or 0 for host, text in by_host if names.is_own(host))
        return Grant(number, variable) if number else None

    def lines_of(variable: str) -> list[list[str]]:
        path = environ.get(variable, "")
        if os.path.exists(path) and not os.path.isfile(path):
            warnings.append(f"{variable}={quoted(path)} is not a plain file, so auto ignores it; correct or unset it")
        return [line.split() for line in read(root, path).splitlines() if line.strip()] if os.path.isabs(path) else []

    # The counts of Grid Engine and LSF cover all the hosts of a job, so the slots on this host are read too.
    grid_engine_hosts = [(line[0], line[1]) for line in lines_of("PE_HOSTFILE") if len(line) > 1]
    lsf_words = environ.get("LSB_MCPU_HOSTS", "").split()
    found = [
        count("NSLOTS"),
        slots("PE_HOSTFILE", grid_engine_hosts),
        count("LSB_DJOB_NUMPROC"),
        slots("LSB_MCPU_HOSTS", list(zip(lsf_words[::2], lsf_words[1::2], strict=False))),
        torque := count("PBS_NUM_PPN"),
    ]
    is_mpi_rank = bool(worker and worker.launcher in launchers.MPI)
    if not torque and environ.get("PBS_JOBID") and (threads := count("NCPUS")):  # Other programs use that name too.
        # PBS lists a host once for each MPI rank that it expects there. NCPUS is then the threads of one rank.
        expected_ranks = sum(names.is_own(line[0]) for line in lines_of("PBS_NODEFILE"))
        found.append(threads._replace(is_one_workers=is_mpi_rank and expected_ranks > 1))
    if environ.get("SLURM_CPU_BIND_TYPE", "none") in ("none", ""):
        found += _of_slurm(count("SLURM_CPUS_PER_TASK"), count("SLURM_CPUS_ON_NODE"), environ, worker)

    grants = tuple(filter(None, found))
    sign = next((name for name in environ if name.endswith(("ID", "SLOT")) and re.fullmatch(_SIGN_OF_A_JOB, name)), "")
    is_unknown = sign and not grants and not warnings and "CI" not in environ  # CI services number their jobs too.
    if is_unknown and len(mask) >= len(cpus.before_binding(root)):
        return BatchJob(unknown=sign)
    return BatchJob(grants, tuple(warnings))


def _of_slurm(
    per_task: Grant | None, on_node: Grant | None, environ: Mapping[str, str], worker: Worker | None
) -> list[Grant | None]:
    if not per_task or not worker:
        return [per_task, on_node]
    is_in_step = "SLURM_STEP_NUM_TASKS" in environ
    if worker.launcher in launchers.MPI and is_in_step:  # The step is that of mpirun's daemon, and counts only it.
        return [per_task._replace(is_one_workers=True)]
    # The workers that a task launches divide its CPUs. Those that a batch script launches stand for its tasks.
    return [per_task._replace(is_one_workers=worker.launcher == launchers.SLURM or not is_in_step), on_node]
