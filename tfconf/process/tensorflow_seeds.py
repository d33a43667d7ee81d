"""Seeds TensorFlow, and tells that seed from one that the program has given. This uses TensorFlow's private names."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from . import change, tensorflow_internals
from .change import Change

_our_seed: int | None = None
_our_op_seeds: object = None  # The eager context makes a new generator of op seeds whenever it is seeded.


def _context() -> Any:
    return sys.modules[tensorflow_internals.CONTEXT_CLASS[0]].context()


def set_seed(seed: int) -> Change:
    """Seed the eager context and every graph. It must be called within `seeding`."""
    global _our_seed
    _our_seed = seed
    sys.modules["tensorflow"].random.set_seed(seed)
    return change.combined(Change(_drop_our_seed), tensorflow_internals.seed_every_graph(seed))


def _drop_our_seed() -> None:
    global _our_seed, _our_op_seeds
    if _our_op_seeds and _context()._rng is _our_op_seeds:
        _context()._set_global_seed(None)
    _our_seed = _our_op_seeds = None


@contextlib.contextmanager
def seeding(*, is_fork: bool) -> Iterator[None]:
    """Surround the calls with which tfconf seeds TensorFlow, directly or through Keras."""
    global _our_op_seeds
    context = _context()
    handle = context._context_handle
    if is_fork:  # Seeding would destroy the cached kernels, and those may wait for threads that a fork lacks.
        context._context_handle = None
    try:
        yield
    finally:
        if is_fork:
            context._context_handle = handle
        _our_op_seeds = None if context._seed is None else context._rng


def has_own_seed() -> bool:
    """Return whether the program has seeded the default graph or the eager context."""
    if tensorflow_internals.default_graph_seed() not in (None, _our_seed):
        return True
    return _context()._rng is not _our_op_seeds if _our_op_seeds else _context()._seed is not None


def own_seed() -> int | None:
    """Return the seed that the program has given, which may have been one of NumPy's integers."""
    of_graph = tensorflow_internals.default_graph_seed()
    seed = _context()._seed if of_graph in (None, _our_seed) else of_graph
    return None if seed is None else int(seed)
