"""Under `runtime.strict`, what would be a warning that a setting is not in effect is an error."""

from collections.abc import Iterable

from .._errors import Problem, TfconfError
from ..profile.setting import Settings, value_of

KEY = "runtime.strict"


def is_on(settings: Settings) -> bool:
    return bool(value_of(settings, KEY))


def insist(settings: Settings, warnings: Iterable[Problem]) -> list[Problem]:
    """Return the warnings. If there are any and the settings are strict, raise them as errors."""
    warnings = list(warnings)
    if warnings and is_on(settings):
        errors = [warning._replace(severity="error") for warning in warnings]
        raise TfconfError(*errors, settings[KEY].problem(KEY, "the job stops, since its settings must hold"))
    return warnings
