"""Reads how many CPUs a batch scheduler has given to this job. Many schedulers count CPUs, but bind none."""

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
_CPU_LIST = r"[0-9]{1,4}(?:[-,][0-9]{1,4})*"


class Grant(NamedTuple):
    """A number of CPUs on this host, and the variable that gives it."""

    cpus: int
    variable: str
    is_one_workers: bool = False  # Each of the launcher's workers has this many, so they do not divide it.


class BatchJob(NamedTuple):
    """What the variables say of the batch job that this process is in. Every grant bounds it."""

    grants: tuple[Grant, ...] = ()
    warnings: tuple[str, ...] = ()


def detect(environ: Mapping[str, str], worker: Worker | None, mask: list[int], root: str) -> BatchJob:
    """Return the job's grants, unless the kernel has bound it. An ambiguous variable is read in the job's favour."""
    job = _Reader(environ, root, worker)
    of_htcondor = job.count("PYTHON_CPU_COUNT") if "_CONDOR_SLOT" in environ else None
    grants = tuple(filter(None, [job.grid_engine(), job.lsf(), job.pbs(), of_htcondor, *job.slurm()]))
    sign = next((name for name in environ if name.endswith(("ID", "SLOT")) and re.fullmatch(_SIGN_OF_A_JOB, name)), "")
    if sign and not grants and not job.warnings and "CI" not in environ:  # CI services number their jobs too.
        cause = f"{sign} shows a batch job whose count of CPUs tfconf cannot find"
        job.warnings.append(f"{cause}, so auto uses the whole host; if the job has less, set NSLOTS to its CPUs")
    if grants or job.warnings:
        jobs_cpus = cpus.before_binding(root) if job.is_mpi_rank else mask  # mpirun binds ranks in an unbound job too.
        online = cpus.parse_list(read(root, "/sys/devices/system/cpu/online"))
        if len(jobs_cpus) < len(online) or cpus.quota(root):
            return BatchJob()
    return BatchJob(grants, tuple(job.warnings))


class _Reader:
    """Reads each scheduler's grant on this host, and keeps a warning for each variable or file that it ignores."""

    def __init__(self, environ: Mapping[str, str], root: str, worker: Worker | None) -> None:
        self.environ, self.root, self.worker = environ, root, worker
        self.is_mpi_rank = bool(worker and worker.launcher in launchers.MPI)
        self.warnings: list[str] = []

    def grid_engine(self) -> Grant | None:
        slots = sum(map(int, self._own_lines("PE_HOSTFILE", "[0-9]{1,6}")))
        return Grant(slots, "PE_HOSTFILE") if slots else self._total("NSLOTS", hosts="NHOSTS")

    def lsf(self) -> Grant | None:
        """A slot may be several cores, so the lists of CPUs come before the slots."""
        lists = ",".join(self._own_lines("LSB_AFFINITY_HOSTFILE", _CPU_LIST))
        text = lists or self.environ.get("LSB_BIND_CPU_LIST", "")
        if re.fullmatch(_CPU_LIST, text) and (listed := cpus.parse_list(text)):
            return Grant(len(listed), "LSB_AFFINITY_HOSTFILE" if lists else "LSB_BIND_CPU_LIST")
        by_host = re.findall(r"(\S+) ([0-9]{1,6})\b", self.environ.get("LSB_MCPU_HOSTS", ""))
        slots = sum(int(count) for host, count in by_host if names.is_own(host))
        return Grant(slots, "LSB_MCPU_HOSTS") if slots else self.count("LSB_DJOB_NUMPROC")

    def pbs(self) -> Grant | None:
        """A line of the node file is one CPU under Torque. Under PBS Pro it is a process, with at most NCPUS."""
        lines = len(self._own_lines("PBS_NODEFILE", ".*"))
        if "PBS_JOBID" in self.environ and (each := self.count("NCPUS")):  # Other programs use that name too.
            return Grant(each.cpus * lines, "NCPUS") if lines else each._replace(is_one_workers=self.is_mpi_rank)
        if lines and "PBS_NUM_PPN" in self.environ:  # Only Torque sets this, and to the first host's count.
            return Grant(lines, "PBS_NODEFILE")
        return self._total("PBS_NP", hosts="PBS_NUM_NODES") or self.count("PBS_NUM_PPN")

    def slurm(self) -> list[Grant | None]:
        per_task, on_node = self.count("SLURM_CPUS_PER_TASK"), self.count("SLURM_CPUS_ON_NODE")
        if not per_task or not launchers.is_in_slurm_step(self.environ):
            return [on_node or per_task]  # A batch script has all of its tasks' CPUs.
        if self.is_mpi_rank:  # The step is that of mpirun's daemon, and counts only it.
            return [per_task._replace(is_one_workers=True)]
        is_task = bool(self.worker and self.worker.launcher == launchers.SLURM)  # A task's own workers divide its CPUs.
        return [per_task._replace(is_one_workers=is_task), on_node]

    def count(self, variable: str) -> Grant | None:
        number = whole_number(self.environ.get(variable, "").strip())
        if self.environ.get(variable) and not number:
            self._ignore(variable, "is not a number of CPUs")
        return Grant(number, variable) if number else None

    def _total(self, variable: str, hosts: str) -> Grant | None:
        """Return a count that covers all of the job's hosts, and warn if the variable `hosts` shows several."""
        total = self.count(variable)
        if total and self.environ.get(hosts, "1") != "1" and not self.warnings:
            cause = f"{variable} counts the CPUs of all the job's hosts, and no node file gives this host's"
            self.warnings.append(f"{cause}, so auto may use too many; give the threads as numbers")
        return total

    def _own_lines(self, variable: str, field: str) -> list[str]:
        """Return the field after the name on each of this host's lines. A later host need not have the file."""
        path = os.path.join(self.root, self.environ.get(variable, "").lstrip("/"))
        if not self.environ.get(variable) or not os.path.exists(path):
            return []
        lines = [[*line.split(), "", ""] for line in read(self.root, self.environ[variable], 1 << 22).splitlines()]
        own = [words[1] for words in lines if names.is_own(words[0])]
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            self._ignore(variable, "is not a plain file that can be read")
        elif lines and not (own and all(re.fullmatch(field, value) for value in own)):
            self._ignore(variable, "does not list this host in the scheduler's format")
            return []
        return own

    def _ignore(self, variable: str, why: str) -> None:
        found = f"{variable}={quoted(self.environ[variable])}"
        self.warnings.append(f"{found} {why}, so auto ignores it; correct or unset it")
