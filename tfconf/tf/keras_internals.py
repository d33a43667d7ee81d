"""Sets Keras's dtype policy, for Keras 3 and Keras 2 alike."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from .._boot import foreign
from . import callers
from .patching import Change, wrap

_USUAL_FLOATX = "float32"

_policy: str | None = None  # This is the name of the policy that tfconf has set.
_earlier_policies: dict[str, Any] = {}  # Each package had this policy before, or None if it followed its floatx.
_earlier_floatx: dict[str, str] = {}  # Each package whose floatx tfconf has changed had this one before.
_our_policies: dict[str, Any] = {}  # Each package that has not been given another floatx has this object from us.


def imported() -> dict[str, Any]:
    """Return the Keras packages that have been imported, by name."""
    return {name: sys.modules[name] for name in ("keras", "tf_keras") if sys.modules.get(name)}


def backend() -> str:
    """Return the name of the backend that Keras runs on, or will."""
    chosen = getattr(getattr(sys.modules.get("keras"), "backend", None), "backend", None)
    return str(chosen() if callable(chosen) else os.environ.get("KERAS_BACKEND") or "tensorflow")


def policy_names() -> dict[str, str]:
    """Return the dtype policy of each Keras that has been fully imported."""
    ready = [package for package, keras in imported().items() if hasattr(keras, "mixed_precision")]
    return {package: str(getattr(_chosen_policy(package), "name", _floatx(package))) for package in ready}


def _floatx(package: str) -> str:
    return str(sys.modules[package].backend.floatx())


def _set_floatx_of(package: str, name: str) -> None:
    sys.modules[package].backend.set_floatx(name)


def _floatx_for_policy() -> str:
    """Return the floatx that goes with tfconf's policy. Inputs, metrics and optimizers follow it, not the policy."""
    return "float64" if _policy == "float64" else _USUAL_FLOATX


def is_keras_3(package: str) -> bool:
    return not sys.modules[package].__version__.startswith("2.")


def _chosen_policy(package: str) -> Any:
    """Return a Keras's policy, or None where it follows its floatx."""
    if is_keras_3(package):  # The public getter would store a policy, which set_floatx() could then not change.
        return foreign.KERAS_3_GETTER.find()("dtype_policy")
    policy = sys.modules[package].mixed_precision.global_policy()
    return policy if policy is _our_policies.get(package) or policy.name != _floatx(package) else None


def is_choice(arguments: Sequence[Any]) -> bool:
    """Return whether a call of Keras 3's set_global_attribute chooses a policy. Its getter stores a default too."""
    return "dtype_policy" in arguments[:1] and not callers.is_inside("dtype_policy")


def set_policy(name: str) -> Change:
    """Make this the dtype policy of every Keras, in every thread, and after clear_session() too."""
    global _policy
    _policy = name
    extend_policy()

    def undo() -> None:
        global _policy
        _policy = None
        _our_policies.clear()
        while _earlier_floatx:
            _set_floatx_of(*_earlier_floatx.popitem())
        while _earlier_policies:
            _set_global_policy(*_earlier_policies.popitem())

    return Change(undo, lambda: all(policy_names()[package] == name for package in _earlier_policies))


def extend_policy() -> None:
    """Give tfconf's policy to each Keras that has been imported since it was set, unless it has another floatx."""
    for package in imported():
        if not _policy or package in _earlier_policies:
            continue
        wrap(foreign.SET_FLOATX, _set_floatx)
        if is_keras_3(package):
            wrap(foreign.KERAS_3_GETTER, _get_attribute_with_policy)
        _earlier_policies[package] = _chosen_policy(package)
        if _floatx(package) == _USUAL_FLOATX != _floatx_for_policy():
            _earlier_floatx[package] = _USUAL_FLOATX
            _set_floatx_of(package, _floatx_for_policy())
        if _floatx(package) == _floatx_for_policy():
            _set_global_policy(package, _policy)
            _our_policies[package] = sys.modules[package].mixed_precision.global_policy()


def _set_floatx(original: Any, *args: Any, **kwargs: Any) -> None:
    """Take our policy back when the script chooses another type, since any policy would hide that choice."""
    original(*args, **kwargs)
    for package in [package for package in _our_policies if _floatx(package) != _floatx_for_policy()]:
        is_ours = _chosen_policy(package) is _our_policies[package]
        del _our_policies[package]
        if is_ours:
            _set_global_policy(package, None)


def _set_global_policy(package: str, policy: Any) -> None:
    """Set a policy. Keras 2 would list the devices to advise on their speed, which starts CUDA, so it may not."""
    set_global_policy = sys.modules[package].mixed_precision.set_global_policy
    if not is_keras_3(package):
        had_advised = {module: foreign.HAS_ADVISED.of(module) for module in foreign.HAS_ADVISED.owners()}
        for module in had_advised:
            foreign.HAS_ADVISED.set(module, True)
        set_global_policy(policy)
        for module, earlier in had_advised.items():
            foreign.HAS_ADVISED.set(module, earlier)
    elif policy is None:  # Keras 3's public setter cannot unset it.
        foreign.KERAS_3_SETTER.find()("dtype_policy", None)
    else:
        set_global_policy(policy)


def _get_attribute_with_policy(original: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """Answer with our policy where Keras 3 has none: each thread has its own, and clear_session() drops it."""
    value = original(name, *args, **kwargs)
    return _our_policies.get("keras") if value is None and name == "dtype_policy" else value
