"""Every use of Keras's private names."""

from __future__ import annotations

import os
import sys
from typing import Any

from .wrapping import find, wrap

_STATE = "keras.src.backend.common.global_state"
_wanted: list[str | None] = []
_policies: dict[str, str | None] = {}


def keep_policy(name: str | None) -> None:
    """For whichever Keras is imported. Keras 3's policy is each thread's own, and clear_session() resets it."""

    def get_global_attribute(original: Any, attribute: str, *args: Any, **kwargs: Any) -> Any:
        if attribute == "dtype_policy" and original(attribute) is None and _policies["keras"]:
            sys.modules["keras"].mixed_precision.set_global_policy(_policies["keras"])
        return original(attribute, *args, **kwargs)

    _wanted[:] = [name]
    for package in ("keras", "tf_keras"):
        if package in sys.modules and _policies.get(package) != name:
            _policies[package] = name
            sys.modules[package].mixed_precision.set_global_policy(name or "float32")
    if "keras" in sys.modules:
        wrap(find(_STATE), "get_global_attribute", get_global_attribute)


def extend_policy() -> None:
    """To a Keras that has been imported since."""
    if _wanted:
        keep_policy(_wanted[-1])


def has_other_policy() -> bool:
    """Than the one that tfconf set."""
    return any(
        name and sys.modules[one].mixed_precision.global_policy().name != name for one, name in _policies.items()
    )


def can_keep_policy() -> bool:
    return "keras" not in sys.modules or bool(find(_STATE, "get_global_attribute"))


def backend() -> str:
    """The one that Keras 3 runs on, or will."""
    chosen = getattr(sys.modules.get("keras.src.backend.config"), "_BACKEND", None)
    return chosen or os.environ.get("KERAS_BACKEND") or "tensorflow"
