"""Decides whether Keras chooses XLA. By themselves, Keras 3's models and Keras 2's optimizers do so only on a GPU."""

import sys
from collections.abc import Callable
from typing import Any

from .._boot import foreign
from .._boot.finder import finder
from .._boot.names import Name
from . import keras_internals
from .patching import Change, combined, wrap

_conditions: list[Callable[[], bool]] = []  # While any of these holds, Keras does not choose XLA.
_warn: Callable[[str], None] | None = None  # This is set while Keras 3 chooses XLA on the CPU too.


def turn_off_while(condition: Callable[[], bool]) -> Change:
    """Keep Keras from choosing XLA while the condition holds."""
    models = _patch_at_import(foreign.AUTO_JIT, _patch_models)
    optimizers = _patch_at_import(foreign.KERAS_2_OPTIMIZER, _patch_optimizers)
    _conditions.append(condition)
    return combined(models, optimizers, Change(lambda: _conditions.remove(condition)))


def turn_on(warn: Callable[[str], None]) -> Change:
    """Have Keras 3 choose XLA on the CPU too. `warn` is told why a model goes without it."""
    global _warn
    models = _patch_at_import(foreign.AUTO_JIT, _patch_models)
    _warn = warn

    def undo() -> None:
        global _warn
        _warn = None

    return combined(models, Change(undo))


def is_turned_on() -> bool:
    return _warn is not None


def _patch_at_import(name: Name, patch: Callable[[], None]) -> Change:
    """Patch a Keras that has been imported, and one that is imported later."""
    if name.is_imported():
        patch()
    return Change(finder().after_import(name.modules, patch, name.report_failure))


def _patch_models() -> None:
    wrap(foreign.AUTO_JIT, _resolve_auto_jit)


def _patch_optimizers() -> None:
    wrap(foreign.KERAS_2_OPTIMIZER, _make_optimizer, is_optional=True)  # Keras 3 has a module of that name too.


def _is_off() -> bool:
    return any(condition() for condition in _conditions)


def _resolve_auto_jit(original: Any, model: Any) -> bool:
    is_chosen = bool(original(model))
    if keras_internals.backend() != "tensorflow":
        return is_chosen
    if not _warn:
        return is_chosen and not _is_off()
    if obstacle := _obstacle(model):
        _warn(f"a {type(model).__name__} runs without XLA, since {obstacle}; change that, or unset this key")
    return not obstacle


def _obstacle(model: Any) -> str | None:
    """Return why a model would go without XLA even on a GPU, or None."""
    distribute = sys.modules["tensorflow"].distribute
    if _is_off():
        return "runtime.check_numerics must see its ops"
    if distribute.has_strategy() or model.distribute_strategy is not distribute.get_strategy():
        return f"it is under {type(model.distribute_strategy).__name__}"
    if not foreign.SUPPORTS_JIT.find()(model):
        return "XLA does not support one of its layers, or ops must be deterministic"
    return None


def _make_optimizer(original: Any, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
    original(optimizer, *args, **kwargs)
    if optimizer.jit_compile and _is_off():
        optimizer.jit_compile = False
