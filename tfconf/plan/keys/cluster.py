"""The section `cluster`: running ops on a TensorFlow server, and writing or checking a group's TF_CONFIG."""

import contextlib
import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from ..._errors import Problem, TfconfError
from ..._text import counted, quoted, whole_number
from ..._timeline import Phase
from ...host import ending, launchers
from ...profile import variables
from ...tf.state import TensorFlowState
from ...tf.watcher import StartKind
from ..context import Context
from ..decision import (
    AddressExchange,
    CannotApply,
    Decision,
    Lifetime,
    Plan,
    Reading,
    Status,
    Step,
    set_variable,
    skipped,
)
from ..trials import Doubt, trial
from . import JobState, Key, call, seen

_CONNECT_SECONDS = 30
_LEAST_SECONDS = 5  # A wait that succeeds at its last moment leaves the next stage this long.
_MPI_SECONDS = 300  # Each rank may have work of its own to do before it imports TensorFlow.
_REMOTE_DEVICE = "/job:worker/replica:0/task:0"
# These ports lie below Linux's range for outgoing connections. Each Slurm step gets a block of them, so that two jobs
# on one node seldom meet.
_FIRST_PORT, _PORTS = 20000, 12000
# This is HTTP/2's preface and an empty SETTINGS frame. A gRPC server answers with its own SETTINGS frame.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_SETTINGS_TYPE = b"\x04"

# The wait for each server counts towards its timeout. The time from then until it is joined is the program's own.
_seconds_waited: dict[str, float] = {}


def connect(value: str, context: Context) -> Decision:
    step = Step(
        f"run ops on {value}",
        call(connect_to_server, value),
        Phase.KERAS_IMPORTED,
        lifetime=Lifetime.PERMANENT,
        starts_runtime=True,
    )
    # Before exec the server is not tried, since COMMAND itself may start it. Behind a proxy, only gRPC knows the way.
    is_tried = not context.command and not _proxy_advice([_host_of(value)], context.environ)
    trials = [trial(server_answers, value, context.value("cluster.timeout", _CONNECT_SECONDS))] if is_tried else []
    # TensorFlow drops the remote ops that are still queued when a job ends. Waiting only then would hang a job whose
    # server has died, so each op is waited for.
    name = variables.QUEUES_REMOTE_OPS
    user_has_chosen = name in context.inherited or f"env.{name}" in context.settings
    steps = [step] if user_has_chosen else [set_variable(name, "false"), step]
    return Decision(value, "", steps, trials, reader=lambda state: _read_server(state, value))


def server_answers(context: Context, plan: Plan, server: str, seconds: float) -> bool:
    """Check the server, since with a wrong address TensorFlow would wait for ever."""
    if silence := _wait_for(server, seconds):
        fix = "start the server, check the address, or raise cluster.timeout"
        raise CannotApply(f"no TensorFlow server at {server} within {seconds:g}s: {silence}; {fix}")
    return False


def _wait_for(server: str, seconds: float) -> str | None:
    """Wait for the server. Return None once it answers, or the reason if it has not answered in `seconds`."""
    import socket

    address = _host_of(server), int(server.rpartition(":")[2])
    began = time.monotonic()
    deadline = began + seconds
    while True:
        try:
            with socket.create_connection(address, max(0.25, deadline - time.monotonic())) as connection:
                connection.sendall(_GREETING)
                connection.settimeout(max(0.25, deadline - time.monotonic()))
                with connection.makefile("rb") as reply:
                    frame_type = reply.read(4)[3:]  # A frame's type follows its three-byte length.
                    if frame_type == _SETTINGS_TYPE:
                        _seconds_waited[server] = time.monotonic() - began
                        return None
            reason = "what answers there does not speak gRPC"
        except TimeoutError:
            reason = "it does not answer"
        except (OSError, ValueError) as error:
            reason = str(getattr(error, "strerror", None) or error)
        if time.monotonic() + 0.2 >= deadline:
            return reason
        time.sleep(0.2)


def connect_to_server(state: JobState, server: str) -> None:
    tf = state.tf
    cluster = tf.train.ClusterSpec({"worker": [server.removeprefix("grpc://")]})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, server)
    seconds = state.job.context.value("cluster.timeout", _CONNECT_SECONDS)
    problem = _timeout_problem(server, seconds, state.job.context)
    tf.config.list_physical_devices()  # Starting CUDA, or waiting for a lease, is no part of the connection.
    try:
        with ending.time_limited(max(seconds - _seconds_waited.pop(server, 0), _LEAST_SECONDS), problem):
            tf.config.experimental_connect_to_cluster(resolver)
    except tf.errors.OpError as error:
        cause = error.message.partition("\n")[0]
        fix = "it must be a tf.distribute.Server of the job `worker`"
        raise TfconfError(f"cannot join {server}: {cause}; {fix}") from None
    earlier_profiler = threading.getprofile()

    def enter_remote_device(*_: object) -> None:
        sys.setprofile(earlier_profiler)
        tf.device(_REMOTE_DEVICE).__enter__()

    # Each thread has its own default device. A profiler is the only code that every new thread calls.
    threading.setprofile(enter_remote_device)


def _timeout_problem(server: str, seconds: float, context: Context) -> Problem:
    advice = _proxy_advice([_host_of(server)], context.environ)
    cause = "could not be joined" if advice else "answered, but could not be joined"
    fix = "restart the server, or raise cluster.timeout" + (f". Also, {advice}" if advice else "")
    return Problem(f"{server} {cause} within {seconds:g}s; {fix}", "cluster.connect")


def _read_server(state: TensorFlowState, server: str) -> Reading:
    if state.latest_start.kind is not StartKind.EAGER:
        return seen("this process, for a Session or Server of its own")
    is_connected = any("/job:worker/" in device.name for device in state.tf.config.list_logical_devices())
    return seen(server if is_connected else None)


def timeout(value: float, context: Context) -> Decision:
    if context.value("cluster.workers") == "mpi":
        return Decision(value, "see cluster.workers")
    if "cluster.connect" not in context.settings:
        return skipped("it counts only with cluster.connect, or where cluster.workers is mpi")
    return Decision(value, "see cluster.connect")


def workers(value: list[str] | str, context: Context) -> Decision:
    if inherited := context.inherited.get("TF_CONFIG"):
        if fault := tf_config_fault(inherited):
            raise CannotApply(fault)
        tasks = _addresses_in(inherited)
        kept = skipped("the inherited TF_CONFIG is sound, and is kept")
        return kept._replace(warnings=_proxy_warnings(tasks, context) if tasks else [])
    listed = value if isinstance(value, list) else []
    # The ranks exchange addresses as they import TensorFlow, so that does not wait for a seat.
    may_wait = bool(context.command) if value == "mpi" else len(listed) != 1 or context.placement.work_is_elsewhere
    if context.may_launch_workers and may_wait:
        reason = "each Python worker writes its own, once it has a rank"
        return Decision(value, reason, status=Status.PENDING, warnings=_proxy_warnings(listed, context))
    if value == "mpi" and not context.placement.peers:
        return _exchange_through_mpi(context)
    addresses = _addresses_from_slurm(context) if value == "slurm" else listed or list(context.placement.peers)
    return _write_tf_config(addresses, context, is_users_list=len(listed) > 1)


def _write_tf_config(addresses: list[str], context: Context, *, is_users_list: bool) -> Decision:
    worker = context.worker
    rank, size = (worker.rank, worker.size) if worker else (0, 1)
    if size != len(addresses):
        started = f"{worker.launcher} started {size}" if worker else "no launcher gave this process a rank"
        fix = f"start {len(addresses)} with mpirun or srun, or list one address for each"
        cause = f"{counted(len(addresses), 'worker')} listed, but {started}; {fix}"
        raise CannotApply(cause, *_proxy_warnings(addresses, context))
    text = json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}})
    return Decision(
        addresses,
        f"this is worker {rank} of {size}",
        [set_variable("TF_CONFIG", text)],
        [trial(address_is_local, addresses[rank], rank)] if is_users_list else [],
        warnings=_proxy_warnings(addresses, context),
    )


def address_is_local(context: Context, plan: Plan, address: str, rank: int) -> bool:
    """Warn unless this worker is on the host that the list of workers gives for its rank."""
    if not _is_local(_host_of(address)):
        raise Doubt(
            f"rank {rank} runs on {launchers.own_host()}, but its address in the list is {address}, so the others may "
            "never reach it; list the workers in the order of their ranks, or use mpi or slurm"
        )
    return True


def _is_local(host: str) -> bool:
    """Return whether a name or an IP address leads to this host. Nothing is sent to it."""
    if launchers.is_own_host(host):
        return True
    import socket

    with contextlib.suppress(OSError, UnicodeError):
        for family, kind, _, _, address in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind(address)
                return True
    return False


def _exchange_through_mpi(context: Context) -> Decision:
    worker = context.worker
    # srun, and Horovod on top of mpirun, start MPI ranks only where they have set one of these.
    has_pmi = any(name in context.environ for name in launchers.MPI_RANK_VARIABLES)
    if not worker or not (worker.launcher in launchers.MPI or has_pmi):
        fix = "start it with mpirun, or use slurm or a list of addresses"
        raise CannotApply(f"this process is not an MPI rank; {fix}", *_proxy_warnings([], context))
    exchange = AddressExchange(context.value("cluster.timeout", _MPI_SECONDS))
    return Decision("mpi", "the ranks meet when each imports TensorFlow", status=Status.PENDING, request=exchange)


def _proxy_warnings(addresses: Sequence[str], context: Context) -> list[str]:
    """Warn if the workers may reach each other through a proxy. `addresses` is empty while they are not known."""
    worker = context.placement.worker
    advice = _proxy_advice([_host_of(address) for address in addresses], context.environ)
    return [advice] if advice and not (worker and worker.local_rank) else []  # One warning for each host is enough.


def _addresses_from_slurm(context: Context) -> list[str]:
    """Return the address of each task of this Slurm step, in the order of their ranks."""
    environ, worker = context.environ, context.worker
    if not worker or worker.launcher != launchers.SLURM:
        cause = "this process is not a task of a Slurm step; start it with srun, or list the addresses"
        raise CannotApply(cause, *_proxy_warnings([], context))
    nodes, tasks = environ.get("SLURM_STEP_NODELIST", ""), environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    hosts, counts = launchers.slurm_host_names(nodes), launchers.slurm_task_counts(tasks)
    if len(hosts) != len(counts) or sum(counts) != worker.size:
        found = f"SLURM_STEP_NODELIST={quoted(nodes)} and SLURM_STEP_TASKS_PER_NODE={quoted(tasks)}"
        raise CannotApply(f"{found} do not describe {counted(worker.size, 'task')}; list the addresses instead")
    node, job, step = (whole_number(environ.get(f"SLURM_{name}", "")) or 0 for name in ("NODEID", "JOB_ID", "STEP_ID"))
    if sum(counts[:node]) + worker.local_rank != worker.rank:
        fix = "use srun --distribution=block"
        raise CannotApply(f"rank {worker.rank} is not where a block distribution puts it; {fix}")
    first_port = _FIRST_PORT + (job * 7 + step) * 32 % _PORTS
    if len(hosts) == 1:
        hosts = ["localhost"]  # A node's name in Slurm need not resolve.
    return [f"{host}:{first_port + task}" for host, count in zip(hosts, counts, strict=True) for task in range(count)]


def tf_config_fault(text: str) -> str | None:
    """Say how a TF_CONFIG is broken, if it is. TensorFlow would then fail obscurely, or wait for ever."""
    try:
        cause = _cause_of_fault(text)
    except (ValueError, RecursionError) as error:
        cause = f"it is not valid JSON ({error})"
    return cause and f"the inherited TF_CONFIG is broken: {cause}; correct or unset it"


def _addresses_in(text: str) -> list[str]:
    """Return the address of every task in a TF_CONFIG."""
    config = json.loads(text)
    roles = config.get("cluster", config.get("sparseCluster", {})).values()
    return [str(one) for members in roles for one in (members.values() if isinstance(members, dict) else members or [])]


def _cause_of_fault(text: str) -> str | None:
    from ...profile import scalars

    if not isinstance(config := json.loads(text), dict):
        return "it is not a JSON object"
    # Kubeflow gives elastic workers a sparseCluster, which names only some of the tasks.
    cluster, task = config.get("cluster", config.get("sparseCluster", {})), config.get("task", {})
    if not isinstance(cluster, dict) or not isinstance(task, dict):
        return '"cluster" and "task" must be objects'
    try:
        uses = Counter(map(scalars.address, _addresses_in(text)))  # A profile's addresses get this check too.
    except (TypeError, scalars.Mismatch, scalars.Refused):
        return "each role must list addresses as host:port, with a port from 1 to 65535"
    if repeated := [address for address, count in uses.items() if count > 1]:
        return f"it lists {repeated[0]} twice, and each task needs an address of its own"
    role, index = str(task.get("type")), str(task.get("index", 0))
    if not task or not cluster or (role == "evaluator" and role not in cluster):
        return None
    if "cluster" not in config and not isinstance(cluster.get(role), dict):
        return None  # a sparse one numbers only its workers: a parameter server lists itself alone, and a chief no one
    if role not in cluster:
        return f"the task's role {quoted(role)} is not in the cluster, which has {', '.join(cluster)}"
    members = cluster[role] or []
    if index not in (members if isinstance(members, dict) else map(str, range(len(members)))):
        return f"the task's index is {index}, but the role {quoted(role)} has {counted(len(members), 'task')}"
    return None


def _host_of(address: str) -> str:
    """Return the host of an address such as grpc://host:port or [::1]:port."""
    return address.removeprefix("grpc://").rpartition(":")[0].strip("[]")


def _proxy_advice(hosts: list[str], environ: Mapping[str, str]) -> str | None:
    """Name a proxy variable that may keep TensorFlow from these hosts, with the fix. An empty list means unknown hosts.

    The versions of gRPC disagree on ranges, spaces and empty entries, so only the end of a name counts as exempt.
    """
    variable = next((name for name in ("grpc_proxy", "https_proxy", "http_proxy") if name in environ), "")
    listing = "no_grpc_proxy" if "no_grpc_proxy" in environ else "no_proxy"
    exempt = tuple(filter(None, environ.get(listing, "").lower().split(",")))
    others = [host for host in dict.fromkeys(hosts) if not host.lower().endswith(exempt)]
    if not environ.get(variable, "").startswith("http://") or (exempt and not others):
        return None
    named = ", ".join(others[:4]) + (f" and {len(others) - 4} more" if len(others) > 4 else "")
    fix = f"add {named or 'their hosts'} to {listing}, or unset {variable}"
    return f"gRPC may connect through the proxy in {variable}, and hang if that refuses; {fix}"


KEYS = [Key(connect), Key(timeout), Key(workers)]
