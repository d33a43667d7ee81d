"""A script's own variables and calls, which win over the profile."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .._text import shown, whole_number
from ..host import mask
from ..plan.model import Deadline
from ..plan.planner import Plan
from ..profile import tf_variables
from ..profile.settings import Setting, Settings
from . import probes
from .live import Live
from .report import Setback

# The key that each governs, and when TensorFlow reads it.
_GOVERNING = {
    **{
        name: (key, Deadline.IMPORT if key.startswith(("logging", "runtime")) else Deadline.RUNTIME)
        for name, (key, _, _) in tf_variables.VARIABLES.items()
    },
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), ("threads.blas", Deadline.IMPORT)),
    "TF_DETERMINISTIC_OPS": ("runtime.deterministic", Deadline.IMPORT),
    mask.VARIABLE: ("gpus.visible", Deadline.LISTING),
}


def changed_variables(before: Mapping[str, str], now: Mapping[str, str], coming: Deadline) -> dict[str, str]:
    """Each key for which a variable has changed in time, and that variable."""
    return {
        key: name
        for name, (key, deadline) in _GOVERNING.items()
        if deadline >= coming and before.get(name) != now.get(name)
    }


def prevail(
    settings: Settings, changed: dict[str, str], environ: Mapping[str, str]
) -> tuple[Settings, dict[str, Setback]]:
    """The settings once the changed variables have had their say, and those that they replaced."""
    settings, overridden = dict(settings), {}
    for key, name in changed.items():
        text, asked = environ.get(name), settings.get(key)
        value = _as_value(name, text)
        if asked and asked.value != value:
            cause = f"unset {name}" if text is None else f"set {name}={shown(text)}"
            meaning = "" if value is None or shown(value) == text else f" ({shown(value)})"
            reason = f"the script {cause}{meaning}, which wins over {shown(asked.value)}"
            overridden[key] = Setback(settings.pop(key), "overridden", text if value is None else value, reason)
        if value is not None and name in tf_variables.VARIABLES:
            settings.setdefault(key, Setting(value, name))
    tf_variables.admit_verbose_logs(settings)
    return settings, overridden


def _as_value(name: str, text: str | None) -> Any:
    """What the variable means as its key's value; None where only the variable can say it."""
    if name in tf_variables.VARIABLES:
        return tf_variables.VARIABLES[name][1](text or "")
    if name == mask.VARIABLE:
        return "none" if text is not None and not mask.words(text) else None
    number = whole_number(text or "")
    return bool(number) if name == "TF_DETERMINISTIC_OPS" and number is not None else number


def changed_by_calls(plan: Plan, keys: Collection[str], live: Live) -> dict[str, Setback]:
    overridden = {}
    for key, decision in plan.decisions.items():
        actual = probes.read(decision, live) if key in keys and not decision.status else probes.UNREAD
        if actual is not probes.UNREAD and actual != decision.value:
            reason = f"it is {shown(actual)}, not {shown(decision.value)}: the script or a library changed it, and wins"
            overridden[key] = Setback(plan.context.settings[key], "overridden", actual, reason)
    return overridden
