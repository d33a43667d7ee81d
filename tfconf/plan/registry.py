"""Every key by its dotted name, and the one way to ask a key about this process."""

import functools
from collections.abc import Callable, Collection
from typing import TypeVar

from .._boot.barrier import Barrier
from ..tf.state import TensorFlowState
from .keys import Key, cluster, data, gpus, logging, memory, preload, runtime, threads, workers

Answer = TypeVar("Answer")

# Settings are planned in this order. Steps of one phase run in it too.
KEYS: dict[str, Key] = {
    f"{section.__name__.rpartition('.')[2]}.{key.name or key.rule.__name__}": key
    for section in (cluster, data, gpus, logging, memory, preload, runtime, threads, workers)
    for key in section.KEYS
}


def ask(name: str, question: Callable[[TensorFlowState], Answer] | None, state: TensorFlowState) -> Answer | None:
    """Call a key's reader or caveat, if it has one. An error there costs that key."""
    with Barrier(functools.partial(state.on_failure, name)):
        return question(state) if question else None
    return None


def read_all(state: TensorFlowState, names: Collection[str] | None = None) -> dict[str, object]:
    """Return the value in effect of these keys, or of all, where it can be read by now."""
    readable = [name for name, key in KEYS.items() if (names is None or name in names) and key.is_readable(state)]
    return {name: reading.value for name in readable if (reading := ask(name, KEYS[name].reader, state))}
