from __future__ import annotations

import sys
from typing import NamedTuple

from ._text import printable


class Problem(NamedTuple):
    message: str
    key: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None
    severity: str = "error"

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part)
        return printable(": ".join(part for part in (place, self.key, self.message) if part))

    def as_warning(self) -> Problem:
        return self._replace(severity="warning")

    def labelled(self) -> str:
        """The line for stderr."""
        return f"tfconf: {self.severity}: {self}"


class TfconfError(Exception):
    """A profile is invalid, or one of its settings cannot hold."""

    __module__ = "tfconf"

    def __init__(self, *problems: Problem | str) -> None:
        super().__init__(*problems)
        self._problems = [Problem(problem) if isinstance(problem, str) else problem for problem in problems]

    def __str__(self) -> str:
        return "\n".join(map(str, self._problems))


class TfconfWarning(UserWarning):
    """A setting is not in effect as it was written."""

    __module__ = "tfconf"


def print_problem(problem: Problem) -> None:
    print(problem.labelled(), file=sys.stderr, flush=True)


def problems_of(error: TfconfError) -> list[Problem]:
    return error._problems
