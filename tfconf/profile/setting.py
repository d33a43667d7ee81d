"""This module defines settings and how they merge.

It needs only the standard library, since jobs whose interpreter lacks tfconf read settings from the hand-off.
"""

from typing import Any, NamedTuple

from .._errors import Problem
from .._text import concealed
from .secrets import masked_in

BUILT_IN = "built-in "
OWN_VARIABLES = ("TFCONF_PROFILE", "TFCONF_PATH", "TFCONF_LEASE_DIR", "TFCONF_DEBUG")


class Setting(NamedTuple):
    """A setting is a normalised value and the file, variable or override that gave it. None unsets the key."""

    value: Any
    source: str
    line: int | None = None
    column: int | None = None

    @property
    def origin(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source

    @property
    def built_in(self) -> bool:
        return self.source.startswith(BUILT_IN)

    def problem(self, key: str | None, message: str) -> Problem:
        """Return an error that points at where this setting was written."""
        message = concealed(masked_in(message, key, self.value))
        if self.line:
            return Problem(message, key, self.source, self.line, self.column)
        return Problem(f"{message} (from {self.source})", key)


Settings = dict[str, Setting]


def value_of(settings: Settings, key: str, default: Any = None) -> Any:
    return settings[key].value if key in settings else default


def merge(into: Settings, stronger: Settings) -> None:
    """Merge `stronger` over `into`: mappings merge, and other values replace.

    A None is kept, so that it can unset the key in a weaker source later.
    """
    for key, setting in stronger.items():
        weaker = value_of(into, key)
        if isinstance(setting.value, dict) and isinstance(weaker, dict):
            setting = setting._replace(value=weaker | setting.value)
        into[key] = setting


def without_unset(settings: Settings) -> Settings:
    """Return the settings without the keys and mapping entries that are None."""
    kept = {}
    for key, setting in settings.items():
        if isinstance(setting.value, dict):
            entries = {name: item for name, item in setting.value.items() if item is not None}
            setting = setting._replace(value=entries or None)
        if setting.value is not None:
            kept[key] = setting
    return kept


def memory_key(settings: Settings) -> str:
    """Return the key that bounds each card's memory. A profile cannot have both."""
    return "memory.split" if "memory.split" in settings else "memory.limit"


def shares_cards(settings: Settings) -> bool:
    """Return whether the profile leases only a share of each card."""
    return value_of(settings, "gpus.visible") == "free" and value_of(settings, "gpus.exclusive") is False
