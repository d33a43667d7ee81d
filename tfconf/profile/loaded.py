"""This module defines the object that `tfconf.load()` returns."""

import os
from collections.abc import Mapping
from typing import Any

from .._text import concealed
from .setting import Settings


class Profile:
    """A profile holds merged, checked settings. It prints as YAML that can be loaded again."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def to_dict(self) -> dict[str, Any]:
        """Return each setting's value and origin, as `tfconf show --json` prints them."""
        return {
            "settings": {
                key: {"value": concealed(setting.value), "origin": concealed(setting.origin)}
                for key, setting in self._settings.items()
            }
        }

    def __repr__(self) -> str:
        from .writer import to_yaml

        return to_yaml(self._settings)


ProfileSource = str | os.PathLike[str] | Mapping[str, Any] | Profile | None
