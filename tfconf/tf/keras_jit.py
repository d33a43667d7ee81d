"""Keeps Keras from choosing XLA by itself, as Keras 3's models and Keras 2's optimizers do wherever there is a GPU."""

from collections.abc import Callable
from typing import Any

from .._boot import foreign
from .._boot.finder import finder
from . import keras_internals
from .patching import Change, combined, wrap

_conditions: list[Callable[[], bool]] = []  # While any of these holds, Keras does not choose XLA.


def turn_off_while(condition: Callable[[], bool]) -> Change:
    """Keep Keras from choosing XLA while the condition holds, also in a Keras that is imported later."""
    changes = []
    for name, patch in (foreign.AUTO_JIT, _patch_models), (foreign.KERAS_2_OPTIMIZER, _patch_optimizers):
        if name.is_imported():
            patch()
        changes.append(Change(finder().after_import(name.modules, patch, name.report_failure)))
    _conditions.append(condition)
    return combined(*changes, Change(lambda: _conditions.remove(condition)))


def _patch_models() -> None:
    wrap(foreign.AUTO_JIT, _resolve_auto_jit)


def _patch_optimizers() -> None:
    wrap(foreign.KERAS_2_OPTIMIZER, _make_optimizer, is_optional=True)  # Keras 3 has a module of that name too.


def _is_off() -> bool:
    return any(condition() for condition in _conditions)


def _resolve_auto_jit(original: Any, model: Any) -> bool:
    return bool(original(model)) and not (keras_internals.backend() == "tensorflow" and _is_off())


def _make_optimizer(original: Any, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
    original(optimizer, *args, **kwargs)
    if optimizer.jit_compile and _is_off():
        optimizer.jit_compile = False
