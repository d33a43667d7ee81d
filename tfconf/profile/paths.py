"""Paths as a profile writes them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from .scalars import Refused


class Paths(NamedTuple):
    folder: str
    environ: Mapping[str, str]
    allow_unset: bool = False

    def absolute(self, text: str) -> str:
        def expand(match: re.Match[str]) -> str:
            name = match[1]
            if name is None:
                return "$"
            if not self.environ.get(name) and not self.allow_unset:
                raise Refused(f"${{{name}}} is not set; set it, or write $$ for a plain dollar")
            return self.environ.get(name) or match[0]

        expanded = re.sub(r"\$\$|\$\{([A-Za-z_][A-Za-z0-9_]*)\}", expand, text)
        if text.startswith("~"):
            expanded = os.path.expanduser(expanded)
        return os.path.normpath(os.path.join(self.folder, expanded))


def escaped(path: str) -> str:
    return path.replace("$", "$$")


def looks_like_path(text: str) -> bool:
    return bool(re.search(r"[/\\]|^[~$]", text))


def is_profile_path(text: str) -> bool:
    return looks_like_path(text) or text.lower().endswith((".yaml", ".yml", ".json"))
