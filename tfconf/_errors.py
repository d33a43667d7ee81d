"""Problems, the error and the warning that carry them, and how they reach stderr."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from ._text import fitted, printable


class Problem(NamedTuple):
    """One error or warning, with the setting and the place that it concerns, where those are known."""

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

    def as_data(self) -> dict[str, object]:
        return {field: getattr(self, field) for field in ("severity", "file", "line", "column", "key", "message")}

    def labelled(self) -> str:
        """Return the line that is printed on stderr."""
        return f"tfconf: {self.severity}: {self}"


class TfconfError(Exception):
    """A profile is invalid, or one of its settings cannot be applied. `problems` has every cause."""

    __module__ = "tfconf"

    def __init__(self, *problems: Problem | str) -> None:
        super().__init__(*problems)
        self.problems: list[Problem] = [Problem(one) if isinstance(one, str) else one for one in problems]

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class TfconfWarning(UserWarning):
    """A setting is not in effect as it was written."""

    __module__ = "tfconf"


def say(text: str) -> None:
    """Print a line on stderr. If that is closed or full, the line is lost and the job goes on."""
    stream = sys.stderr
    try:
        if stream is not sys.__stderr__:  # A notebook or a test has replaced it.
            stream.write(f"{text}\n")
            stream.flush()
        elif stream:
            stream.flush()
            # This bypasses the buffer, where a line that cannot be written would stay and change the exit code.
            os.write(stream.fileno(), f"{text}\n".encode(stream.encoding, "backslashreplace"))
    except (OSError, ValueError, AttributeError):
        pass


def print_problem(problem: Problem) -> None:
    say(fitted(problem.labelled(), sys.stderr, problem.severity))
