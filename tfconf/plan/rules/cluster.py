from __future__ import annotations

import json

from ..._text import counted, quoted, whole_number
from ..._timeline import Phase
from ...host import launchers, slurm
from .. import tf_config
from ..context import Context
from ..decision import CannotHold, Decision, Scheduled, set_variable, skipped
from ..outcome import Status
from ..probes import ReadServer
from ..steps import Connect
from ..trials import ServerAnswers

_TIMEOUT_SECONDS = 30
# Below Linux's range for outgoing connections. Each step gets a block, so that jobs on one node seldom meet.
_FIRST_PORT, _PORTS = 20000, 12000


def connect(value: str, context: Context) -> Decision:
    step = Scheduled(Connect(value), f"run ops on {value}", Phase.KERAS_IMPORTED)
    trial = ServerAnswers(value, context.value("cluster.timeout", _TIMEOUT_SECONDS))
    return Decision(value, "", [step], ReadServer(value), [] if context.command else [trial])  # COMMAND may start it


def timeout(value: float, context: Context) -> Decision:
    if "cluster.connect" not in context.settings:
        return skipped("it counts only with cluster.connect")
    return Decision(value, "see cluster.connect")


def workers(value: list[str] | str, context: Context) -> Decision:
    if inherited := context.inherited.get(tf_config.VARIABLE):
        if fault := tf_config.fault(inherited):
            raise CannotHold(fault)
        return skipped(f"the inherited {tf_config.VARIABLE} is sound, and is kept")
    worker = context.worker
    if context.may_launch_workers and (value == "slurm" or len(value) > 1):
        return Decision(value, "each Python worker writes its own, once it has a rank", status=Status.PENDING)
    addresses = value if isinstance(value, list) else _from_slurm(context)
    rank, size = (worker.rank, worker.size) if worker else (0, 1)
    if size != len(addresses):
        started = f"{worker.launcher} started {size}" if worker else "no launcher gave this process a rank"
        fix = f"start {len(addresses)} with mpirun or srun, or list one address for each"
        raise CannotHold(f"{counted(len(addresses), 'worker')} listed, but {started}; {fix}")
    text = json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}})
    return Decision(addresses, f"this is worker {rank} of {size}", [set_variable(tf_config.VARIABLE, text)])


def _from_slurm(context: Context) -> list[str]:
    environ, worker = context.environ, context.worker
    if not worker or worker.launcher != launchers.SLURM:
        raise CannotHold("this process is not a task of a Slurm step; start it with srun, or list the addresses")
    nodes, tasks = environ.get("SLURM_STEP_NODELIST", ""), environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    hosts, counts = slurm.host_names(nodes) or [], slurm.task_counts(tasks) or []
    if len(hosts) != len(counts) or sum(counts) != worker.size:
        found = f"SLURM_STEP_NODELIST={quoted(nodes)} and SLURM_STEP_TASKS_PER_NODE={quoted(tasks)}"
        raise CannotHold(f"{found} do not describe {counted(worker.size, 'task')}; list the addresses instead")
    node, job, step = (whole_number(environ.get(f"SLURM_{name}", "")) or 0 for name in ("NODEID", "JOB_ID", "STEP_ID"))
    if sum(counts[:node]) + worker.local_rank != worker.rank:
        raise CannotHold(f"rank {worker.rank} is not where a block distribution puts it; use srun --distribution=block")
    first = _FIRST_PORT + (job * 7 + step) * 32 % _PORTS
    hosts = ["localhost"] if len(hosts) == 1 else hosts  # a node's name in Slurm need not resolve
    return [f"{host}:{first + task}" for host, count in zip(hosts, counts, strict=True) for task in range(count)]


RULES = (connect, timeout, workers)
