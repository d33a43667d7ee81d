"""Paths as a profile writes them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from .. import _start
from .._errors import TfconfError
from .._text import quoted
from .scalars import Refused


class Paths(NamedTuple):
    folder: str | None  # None for a working folder that has been deleted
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
        return _joined(self.folder, expanded)


def working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


def start_folder() -> str | None:
    return None if os.devnull == _start.FOLDER else _start.FOLDER


def absolute(path: str | os.PathLike[str], folder: str | None) -> str:
    """For a path that stands outside any profile, so that nothing in it expands."""
    try:
        return _joined(folder, os.fsdecode(path))
    except Refused as refusal:
        raise TfconfError(str(refusal)) from None


def _joined(folder: str | None, path: str) -> str:
    if folder is None and not os.path.isabs(path):
        cause = f"{quoted(path)} is relative to the working folder, which has been deleted"
        raise Refused(f"{cause}; change to another folder, or give the full path")
    return os.path.normpath(os.path.join(folder or "", path))


def escaped(path: str) -> str:
    return path.replace("$", "$$")


def looks_like_path(text: str) -> bool:
    return bool(re.search(r"[/\\]|^[~$]", text))


def is_profile_path(text: str) -> bool:
    return looks_like_path(text) or text.lower().endswith((".yaml", ".yml", ".json"))
