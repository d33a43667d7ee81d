from __future__ import annotations

import argparse
import os

from .._errors import Problem, TfconfError
from .._text import table
from ..profile import search
from ..profile.files import Files
from ..profile.settings import value_of


def run(arguments: argparse.Namespace) -> int:
    rows = [(name, search.label(path), _description(path)) for name, path in search.available(os.environ).items()]
    print(table([("NAME", "FILE", "DESCRIPTION"), *rows]))
    return 0


def _description(path: str) -> str:
    problems: list[Problem] = []
    try:
        settings = Files(os.environ, problems, allow_unset=True).own_settings(path)
    except TfconfError:
        return "(unreadable; `tfconf validate` says why)"
    if any(problem.severity == "error" for problem in problems):
        return "(invalid; `tfconf validate` says why)"
    return " ".join((value_of(settings, "description") or "").split())
