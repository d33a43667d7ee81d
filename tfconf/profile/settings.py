"""Merged settings. Standard library only, since interpreters without tfconf read these from the hand-off."""

from __future__ import annotations

from typing import Any

from .._errors import Problem
from .._records import NamedTuple

BUILT_IN = "built-in "
OWN_VARIABLES = ("TFCONF_PROFILE", "TFCONF_PATH", "TFCONF_LEASE_DIR")


class Setting(NamedTuple):
    """A normalised value (None unsets the key) and where it was written: a file's line, a variable or an override."""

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
        if self.line:
            return Problem(message, key, self.source, self.line, self.column)
        return Problem(f"{message} (from {self.source})", key)


Settings = dict[str, Setting]


def value_of(settings: Settings, key: str, default: Any = None) -> Any:
    return settings[key].value if key in settings else default


def merge(into: Settings, layer: Settings) -> None:
    """Mappings merge and all else replaces. A None stays, so that it can unset the key in a weaker layer."""
    for key, setting in layer.items():
        if isinstance(setting.value, dict) and isinstance(weaker := value_of(into, key), dict):
            setting = setting._replace(value=weaker | setting.value)
        into[key] = setting


def without_unset(settings: Settings) -> Settings:
    kept = {}
    for key, setting in settings.items():
        if isinstance(setting.value, dict):
            entries = {name: item for name, item in setting.value.items() if item is not None}
            setting = setting._replace(value=entries or None)
        if setting.value is not None:
            kept[key] = setting
    return kept
