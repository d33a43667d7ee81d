"""Makes and writes the record of what a process ran with and what it used, for `logging.record`."""

import atexit
import datetime
import json
import os
import platform
import re
import sys
import time
from collections.abc import Iterable
from typing import Any

from .. import __version__
from .._boot.barrier import Barrier, SettingFailed
from .._errors import Problem, print_problem
from .._text import MASKED, concealed
from ..host import cpus, programs, usage
from ..host.files import write_atomically
from ..host.machine import describe_host, host_as_written
from ..plan.context import Context
from ..plan.placement import Placement
from ..plan.registry import read_all
from ..profile.secrets import masked, masked_arguments
from ..profile.variables import is_read, steers
from ..tf import gpu_peaks
from ..tf.state import TensorFlowState
from .report import Snapshot

FORMAT_VERSION = 1
# This matches Python's own switches and then a script or a module. Any argument after those may be a secret.
_HARMLESS_ARGUMENTS = r"(-[bBEIOPqsSu]+ )*(-m )?[\w./\\:][\w./\\:-]*"

_paths: dict[tuple[int, str], str] = {}  # Each process and folder has the path of its latest record.
_written: dict[str, dict[str, Any]] = {}


def write_new(
    folder: str, snapshot: Snapshot, problems: Iterable[Problem], context: Context, state: TensorFlowState
) -> None:
    """Write a record as a new file in the folder, and complete it when the process exits.

    A process that has an interpreter may start twice. Its second record then replaces the first.
    """
    record = _make(snapshot, problems, context, _in_effect(state))
    # Hosts and containers may share the folder, so the process id is not enough.
    name = f"{record['started'][:19].replace(':', '')}-{os.getpid()}-{os.urandom(4).hex()}.json"
    earlier = _paths.get((os.getpid(), folder)) if state.has_interpreter else None
    try:
        os.makedirs(folder, exist_ok=True)
        path = earlier or os.path.abspath(os.path.join(folder, name))
        _write(path, record)
    except OSError as error:  # A full disk must not stop a job that has begun.
        raise SettingFailed(
            f"cannot write in {folder}: {error.strerror}; make room, or choose another folder"
        ) from None
    _paths[os.getpid(), folder], _written[path] = path, record
    if not earlier:
        atexit.register(_update_record, state, path, os.getpid(), usage.Throttling("/"))


def _update_record(state: TensorFlowState, path: str, writer_pid: int, throttling: usage.Throttling) -> None:
    """Give the record its usage, and the state at exit."""
    if os.getpid() != writer_pid or not os.path.exists(path):  # This is a fork, or the job has moved the record.
        return
    state.is_exiting = True

    def warn(reason: str) -> None:
        message = f"cannot replace {path}, so it keeps the state that the job started with, and has no usage: {reason}"
        print_problem(Problem(message, "logging.record").as_warning())

    with Barrier(warn):
        at_exit = {"state": _in_effect(state), "usage": _usage(state, throttling)}
        try:
            _write(path, _written[path] | at_exit)
        except OSError as error:
            warn(f"{error.strerror}; make room, or choose another folder")


def _in_effect(state: TensorFlowState) -> dict[str, Any]:
    """Return a record's `state`. It is sorted, so that two records read well under diff."""
    settings = dict(sorted(read_all(state).items()))
    variables = {name: masked(name, text) for name, text in sorted(os.environ.items()) if steers(name)}
    return {"settings": settings, "variables": variables}


def _usage(state: TensorFlowState, throttling: usage.Throttling) -> dict[str, Any]:
    times = {"seconds": usage.seconds(), "cpu_seconds": time.process_time(), "throttled_seconds": throttling.seconds()}
    error = usage.uncaught_error()
    return {
        **{name: seconds and round(seconds, 2) for name, seconds in times.items()},
        "peak_ram": usage.peak_ram_mib(),
        "gpus": [{"index": card.number, "uuid": card.uuid or None, "peak": mib} for card, mib in gpu_peaks.read(state)],
        "error": None if error is None else type(error).__name__,  # Its text may hold a secret.
    }


def _make(snapshot: Snapshot, problems: Iterable[Problem], context: Context, state: dict[str, Any]) -> dict[str, Any]:
    keras = sys.modules.get("tf_keras") or sys.modules.get("keras")
    return {
        "version": FORMAT_VERSION,
        "started": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "command": programs.spelled([*masked_arguments(concealed(sys.orig_argv))]) or None,
        **snapshot.as_data(),
        "problems": [problem.as_data() for problem in problems],
        "state": state,
        "versions": {
            "tfconf": __version__,
            "python": platform.python_version(),
            "tensorflow": getattr(sys.modules.get("tensorflow"), "__version__", None),
            "litert": getattr(sys.modules.get("ai_edge_litert"), "__version__", None),
            "keras": getattr(keras, "__version__", None),
            "numpy": getattr(sys.modules.get("numpy"), "__version__", None),
            "driver": context.machine.driver.version,
        },
        "cpu": cpus.model("/"),
        "host": host_as_written(describe_host(context.machine)),
        "worker": _worker(context.placement),
        "usage": None,
    }


def _write(path: str, record: dict[str, Any]) -> None:
    """Write a record. Masking can miss a secret, so others may read only one in which all is known to be harmless."""
    text = json.dumps(concealed(record), indent=2, default=str) + "\n"
    is_harmless = (
        MASKED not in text
        and "://" not in text  # An address may give access by itself, as a webhook's does.
        and re.fullmatch(_HARMLESS_ARGUMENTS, " ".join(sys.orig_argv[1:]))
        and not any(key.startswith("env.") for key in record["settings"])
        and all(is_read(name) and name != "TF_CONFIG" for name in record["state"]["variables"])  # That holds any JSON.
    )
    write_atomically(path, text.encode(), 0o666 if is_harmless else 0o600)


def _worker(placement: Placement) -> dict[str, Any] | None:
    """Return this process's ranks. Each seat inside a launcher's worker counts as a worker of its own."""
    worker = placement.worker._asdict() if placement.worker else None
    for seat in placement.seats:
        outer = worker or {"local_rank": 0, "local_size": 1, "rank": 0, "size": 1}
        worker = {"launcher": seat.pool}
        for rank, size in (("local_rank", "local_size"), ("rank", "size")):
            worker[rank] = None if seat.place is None else outer[rank] * seat.among + seat.place
            worker[size] = outer[size] * seat.among
    return worker
