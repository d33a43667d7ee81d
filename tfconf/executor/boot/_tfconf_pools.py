"""The parent's side of a pool: tells a worker that starts as a new interpreter which pool it is in, and how large.

Such a worker is first sent a dict of "preparation data", before it imports the main script. We add one entry of plain
values, which the libraries ignore and host/pools.py reads. Any Python from 3.7 may run this file.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any


def _caller(frame: FrameType | None, function: str) -> dict[str, Any]:
    """The variables of the nearest call of that function. Calls from before this process was forked do not count."""
    while frame and frame.f_code.co_name != "_bootstrap":
        if frame.f_code.co_name == function:
            return frame.f_locals
        frame = frame.f_back
    return {}


def _queue_id(process: Any) -> int:
    """The pipe that a pool's tasks come through. Unlike an object's id, its number is not soon used again."""
    return os.fstat(process._args[0]._reader.fileno()).st_ino if os.name == "posix" else id(process._args[0])


def _multiprocessing(process: Any, frame: FrameType) -> tuple[object, int]:
    return _queue_id(process), _caller(frame, "_repopulate_pool_static")["processes"]


def _executor(process: Any, frame: FrameType) -> tuple[object, int]:
    call = _caller(frame, "_spawn_process") or _caller(frame, "_adjust_process_count")
    return _queue_id(process), call["self"]._max_workers


def _celery(process: Any, frame: FrameType) -> tuple[object, int]:
    pool = _caller(frame, "_create_worker_process")["self"]
    return id(pool), pool._processes


def _uvicorn(process: Any, frame: FrameType) -> tuple[object, int]:
    config = process._kwargs["config"]
    return id(config), 1 if config.reload else config.workers


def _dask(process: Any, frame: FrameType) -> tuple[object, int]:
    """Each worker has a nanny in this process, and a cluster makes all of its nannies before it starts any."""
    scheduler = process._args[0].keywords["worker_factory"].keywords["scheduler_ip"]
    nannies = [each for each in sys.modules["distributed.nanny"].Nanny._instances if each.scheduler_addr == scheduler]
    return scheduler, sum(each.status.name not in ("closing", "closed", "failed") for each in nannies)


# By the module of the function that the worker will run: what tells this pool from the parent's others, and its size.
_READERS: dict[str, Callable[[Any, FrameType], tuple[object, int]]] = {
    "multiprocessing.pool": _multiprocessing,
    "concurrent.futures.process": _executor,
    "joblib.externals.loky.process_executor": _executor,
    "billiard.pool": _celery,
    "celery.concurrency.asynpool": _celery,
    "uvicorn._subprocess": _uvicorn,
    "distributed.process": _dask,
}


def _describe(frame: FrameType, data: dict[str, Any]) -> None:
    """`frame` is that of the function that is launching a process."""
    process = frame.f_locals["process_obj"]
    module = process._target.__module__
    if module in _READERS:
        # First what is certain, in case this version of the library keeps the rest elsewhere.
        data["tfconf_pool"] = entry = {"module": module, "parent": os.getpid(), "key": "", "size": None}
        key, size = _READERS[module](process, frame)
        entry.update(key=str(key), size=int(size))


def _extend_preparation_data(spawn: Any) -> None:
    original = getattr(spawn, "get_preparation_data", None)
    if not original or hasattr(original, "tells_pool"):
        return

    def get_preparation_data(*arguments: Any, **options: Any) -> Any:
        try:
            data = original(*arguments, **options)
        except RuntimeError as error:  # a script with no __main__ guard: keep this call out of its traceback
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        try:  # noqa: SIM105  (contextlib is not yet imported at start-up)
            _describe(sys._getframe(1), data)
        except Exception:  # not a pool's worker, or a library that has changed: it must start all the same
            pass
        return data

    get_preparation_data.__dict__.update(tells_pool=True, __wrapped__=original)
    spawn.get_preparation_data = get_preparation_data


def _keep_own_limits(owner: Any, function: str, own_limit: Callable[..., Any]) -> None:
    """These pools limit their workers' BLAS threads only where the parent has no variable. Ours must not raise that.

    `function` returns the workers' variables. `own_limit` gets a variable's name and that function's arguments.
    """
    original = getattr(owner, function, None)
    if not original or hasattr(original, "tells_pool"):
        return

    def with_own_limits(*arguments: Any, **options: Any) -> Any:
        environ = original(*arguments, **options)
        try:
            import json

            handoff = json.loads(os.environ["_TFCONF_HANDOFF"])
            if handoff["settings"]["threads.blas"][0] == "auto":
                for name, (users, ours) in handoff["variables"].items():
                    if users is None and name.endswith("_NUM_THREADS") and environ.get(name) == ours:
                        environ[name] = str(min(int(ours), int(own_limit(name, *arguments, **options))))
        except Exception:  # no such setting, or a library that has changed
            pass
        return environ

    with_own_limits.__dict__.update(tells_pool=True, __wrapped__=original)
    setattr(owner, function, with_own_limits)


def _keep_joblibs_limits(backends: Any) -> None:
    def own_limit(_: str, backend: Any, n_jobs: int) -> Any:
        return backend.inner_max_num_threads or max(backends.cpu_count() // n_jobs, 1)

    _keep_own_limits(getattr(backends, "ParallelBackendBase", None), "_prepare_worker_env", own_limit)


def _keep_dasks_limits(nanny: Any) -> None:
    _keep_own_limits(nanny, "_get_env_variables", lambda name, config_key: nanny.dask.config.get(config_key)[name])


# Call each function once its module has been imported. A second call does nothing.
AFTER_IMPORT: dict[str, Callable[[Any], None]] = {
    "multiprocessing.spawn": _extend_preparation_data,
    "billiard.spawn": _extend_preparation_data,
    "joblib.externals.loky.backend.spawn": _extend_preparation_data,
    "joblib._parallel_backends": _keep_joblibs_limits,
    "distributed.nanny": _keep_dasks_limits,
}
