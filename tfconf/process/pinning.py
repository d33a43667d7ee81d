"""Lets code that gives each rank a card run unchanged, where tfconf has already given this rank its own cards.

Such code expects to see all of the host's cards, and picks one by its local rank.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..host import launchers, pools
from ..plan.context import Context
from .tensorflow_internals import CONTEXT_CLASS, Config
from .wrapping import find, wrap

_RESOLVERS = "tensorflow.python.distribute.cluster_resolver.slurm_cluster_resolver"


class _OwnGpus(list[Any]):
    """A worker's GPUs. An index by which the worker would find its card among the host's gives the first of them."""

    host_indices: tuple[str, ...] = ()

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(0 if str(index) in self.host_indices else index)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _is_placed(context: Context) -> bool:
    """Return whether the profile has decided which cards each worker gets."""
    return context.value("gpus.visible") in ("rank", "none") or context.value("gpus.lease") == "worker"


def _host_indices(context: Context, own_count: int) -> tuple[str, ...]:
    """Return the indices beyond this worker's own GPUs by which a script may mean its card."""
    worker, task = context.placement.worker, pools.spark_task()
    indices = [str(worker.local_rank)] if worker and _is_placed(context) else []
    indices += task.gpus[:1] if task else ()
    return tuple(index for index in indices if index.isdecimal() and 0 < own_count <= int(index))


def accept_in_config(config: Config, context: Context) -> None:
    """Accept Horovod's line for a Session, `visible_device_list = str(hvd.local_rank())`."""
    if config.gpu_options.visible_device_list in _host_indices(context, len(context.listed or [])):
        config.gpu_options.visible_device_list = "0"


def accept_in_tensorflow(current: Callable[[], Context]) -> None:
    """Accept Horovod's `gpus[hvd.local_rank()]`, and SlurmClusterResolver. `current` returns the context in force."""

    def list_devices(original: Any, *args: Any, **kwargs: Any) -> Any:
        devices = original(*args, **kwargs)
        indices = _host_indices(current(), len(devices))
        if indices and all(device.device_type == "GPU" for device in devices):
            devices = _OwnGpus(devices)
            devices.host_indices = indices
        return devices

    def own_count() -> int:
        cards = current().cards
        return int(current().value("gpus.count", 1)) if cards is None else len(cards)

    def count_nodes_gpus(original: Any) -> Any:
        if not _is_placed(current()):
            return original()
        most_tasks = max(launchers.slurm_task_counts(os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")) or [1])
        return max(1, own_count()) * most_tasks  # The resolver divides this again, and fails if nothing is left.

    def make_resolver(original: Any, resolver: Any, *args: Any, **kwargs: Any) -> None:
        original(resolver, *args, **kwargs)
        resolver._auto_set_gpu = resolver._auto_set_gpu and not _is_placed(current())

    def count_tasks_gpus(original: Any, *args: Any, **kwargs: Any) -> Any:
        counts = original(*args, **kwargs)
        return {"GPU": min(counts["GPU"], own_count())} if _is_placed(current()) else counts

    context = current()
    if (context.placement.worker and _is_placed(context)) or pools.spark_task():
        wrap(find(*CONTEXT_CLASS), "list_physical_devices", list_devices)
        wrap(find(*CONTEXT_CLASS), "get_visible_devices", list_devices)
        wrap(find(_RESOLVERS), "get_num_gpus", count_nodes_gpus)
        wrap(find(_RESOLVERS, "SlurmClusterResolver"), "__init__", make_resolver)
        wrap(find(_RESOLVERS, "SlurmClusterResolver"), "num_accelerators", count_tasks_gpus)
