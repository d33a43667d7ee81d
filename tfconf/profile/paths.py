"""Paths as a profile writes them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from .. import _start
from .._errors import TfconfError
from .._text import quoted
from .scalars import Refused

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
# A default may hold variables of its own, one level deep.
_DOLLAR = re.compile(
    rf"""\$(?:
        (?P<dollar>\$)
        | \{{ (?P<name>{_NAME}) (?: :- (?P<default>(?:[^{{}}]|\{{[^{{}}]*\}})*) )? \}}
        | (?P<bare>{_NAME})
        | \{{ [^$}}]* \}}?
    )""",
    re.VERBOSE,
)


class Paths:
    """`folder` is what relative paths start from: None for a working folder that has been deleted."""

    def __init__(self, folder: str | None, environ: Mapping[str, str], allow_unset: bool = False) -> None:
        self._folder = folder
        self._environ = environ
        self._allow_unset = allow_unset
        self._warnings: list[str] = []

    def absolute(self, text: str) -> str:
        return _joined(self._folder, self._expanded(text))

    def take_warnings(self) -> list[str]:
        """Those about the paths read since the last call."""
        taken, self._warnings = self._warnings, []
        return list(dict.fromkeys(taken))

    def _expanded(self, text: str) -> str:
        expanded = _DOLLAR.sub(self._replacement, text)
        return os.path.expanduser(expanded) if text.startswith("~") else expanded

    def _replacement(self, match: re.Match[str]) -> str:
        if match["dollar"]:
            return "$"
        if not (name := match["name"]):
            braces = f"${{{match['bare']}}}" if match["bare"] else "${NAME} or ${NAME:-default}"
            fix = f"write {braces} to expand it, or $$ for a plain dollar"
            self._warnings.append(f"{quoted(match[0])} stays as typed in a path; {fix}")
            return match[0]
        if value := self._environ.get(name):
            return value
        if match["default"] is not None:
            return self._expanded(match["default"])
        if not self._allow_unset:
            fix = f"set it, give a default as in ${{{name}:-/tmp}}, or write $$ for a plain dollar"
            raise Refused(f"${{{name}}} is not set; {fix}")
        return match[0]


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
