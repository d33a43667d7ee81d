"""A drop-in for Ludwig's `initialize_tensorflow`."""

import typing as _typing
import warnings as _warnings

from ._errors import TfconfWarning as _TfconfWarning
from .executor import api as _api
from .executor import session as _session

__all__ = ["initialize_tensorflow"]

_first_call: tuple[object, ...] | None = None


def initialize_tensorflow(
    gpus: int | str | _typing.Sequence[int] | None = None,
    gpu_memory_limit: float | None = None,
    allow_parallel_threads: bool = True,
    horovod: _typing.Any = None,
) -> None:
    """Apply these as overrides on the active profile, if there is one. Only the first call counts.

    `gpus` is an index, a list, or text such as "1,2"; -1 hides all. `gpu_memory_limit` is MiB for each GPU.
    """
    global _first_call
    call = (
        list(gpus) if isinstance(gpus, list | tuple) else gpus,
        gpu_memory_limit,
        allow_parallel_threads,
        horovod is not None,
    )
    if _first_call is not None:
        if call != _first_call:
            message = "TensorFlow has already been initialized with other arguments; start a new process to change them"
            _warnings.warn(message, _TfconfWarning, stacklevel=2)
        return
    running = _session.current()
    start = running.inheritance()
    profile: dict[str, object] | None = (
        None if running.applied or start.outer or start.users_environ.get("TFCONF_PROFILE") else {}
    )
    if gpus is None and horovod is not None:
        gpus = _gpu_of(horovod, profile)
    _api.apply(profile, _overrides(gpus, gpu_memory_limit, allow_parallel_threads), "warn")
    _first_call = call


def _overrides(gpus: object, gpu_memory_limit: float | None, allow_parallel_threads: bool) -> dict[str, object]:
    """Return the settings that Ludwig's arguments stand for."""
    overrides: dict[str, object] = {"memory.growth": True}
    if gpu_memory_limit is not None:
        overrides |= {"memory.limit": f"{gpu_memory_limit}MiB", "memory.split": None}
    if not allow_parallel_threads:
        overrides |= {"threads.intra_op": 1, "threads.inter_op": 1}
    if gpus is not None:
        overrides["gpus.visible"] = gpus
        hides_all = (
            _api.merged({}, overrides | {"gpus.required": None}, keep_applied=False)[0]["gpus.visible"].value == "none"
        )
        overrides |= {"gpus.required": None} if hides_all else {}
    return overrides


def _gpu_of(horovod: _typing.Any, profile: dict[str, object] | None) -> int | None:
    """Return the index of a Horovod worker's GPU, -1 if there are too few, or None if the profile chooses."""
    settings, _ = _api.merged(profile, None, keep_applied=True)
    if "gpus.visible" in settings and settings["gpus.visible"].value == "rank":  # The profile places each worker.
        return None
    gpus, workers = _session.current().inheritance().context({}).allowed_gpus, horovod.local_size()
    if gpus and len(gpus) < workers:
        message = f"Horovod has {workers} local workers, but this host has only {len(gpus)} GPUs, so none is used"
        _warnings.warn(f"{message}; start at most {len(gpus)} here", _TfconfWarning, stacklevel=3)
        return -1
    return int(horovod.local_rank())
