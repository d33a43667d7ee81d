"""Makes and writes the record of what a process ran with, for `logging.record`."""

from __future__ import annotations

import datetime
import json
import os
import platform
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from .. import __version__
from .._errors import Problem
from .._text import MASKED, concealed
from ..host import cpus, description
from ..host.files import write_atomically
from ..plan.context import Context
from ..plan.placement import Placement
from ..profile.secrets import masked
from ..profile.variables import steers
from .snapshot import Snapshot

FORMAT_VERSION = 1


def state_of(values: Mapping[str, object], environ: Mapping[str, str]) -> dict[str, Any]:
    """Return a record's `state`, from the keys' values in effect. It is sorted, so that two read well under diff."""
    variables = {name: masked(name, text) for name, text in sorted(environ.items()) if steers(name)}
    return {"settings": dict(sorted(values.items())), "variables": variables}


def make(snapshot: Snapshot, problems: Iterable[Problem], context: Context, state: dict[str, Any]) -> dict[str, Any]:
    keras = sys.modules.get("tf_keras") or sys.modules.get("keras")
    return {
        "version": FORMAT_VERSION,
        "started": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        **snapshot.as_data(),
        "problems": [problem.as_data() for problem in problems],
        "state": state,
        "versions": {
            "tfconf": __version__,
            "python": platform.python_version(),
            "tensorflow": sys.modules["tensorflow"].__version__,
            "keras": getattr(keras, "__version__", None),
            "numpy": getattr(sys.modules.get("numpy"), "__version__", None),
            "driver": context.machine.driver.version,
        },
        "cpu": cpus.model("/"),
        "host": description.as_written(description.of(context.machine)),
        "worker": _worker(context.placement),
    }


def write_new(folder: str, record: dict[str, Any]) -> str:
    """Write the record as a new file in the folder, and return its path. Raise OSError on failure."""
    os.makedirs(folder, exist_ok=True)
    # Hosts and containers may share the folder, so the process id is not enough.
    name = f"{record['started'][:19].replace(':', '')}-{os.getpid()}-{os.urandom(4).hex()}.json"
    path = os.path.abspath(os.path.join(folder, name))
    write(path, record)
    return path


def write(path: str, record: dict[str, Any]) -> None:
    """Write a record. One that holds the user's own variables is private, since masking can miss a secret."""
    text = json.dumps(concealed(record), indent=2, default=str) + "\n"
    is_private = MASKED in text or any(key.startswith("env.") for key in record["settings"])
    write_atomically(path, text.encode(), 0o600 if is_private else 0o666)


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
