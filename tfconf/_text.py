"""Plain text for people. Whatever came from a user passes through `printable` on its way to a terminal.

A message is fitted to a terminal and coloured there. In a pipe or a file, it stays one plain line.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TextIO

MASKED = "***"
# Each secret that has been expanded into a profile's path, with the name of its variable. A part of one has None.
expanded_secrets: dict[str, str | None] = {}

_USUAL_WIDTH, _LEAST_WIDTH = 80, 20
_INDENT = "  "
_ANSI_STYLES = {"error": "1;31", "warning": "1;33", "note": "1;36"}


def concealed(data: Any) -> Any:
    """Return a text, or the data of a JSON document, with each expanded secret masked."""
    if isinstance(data, dict):
        return {key: concealed(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [concealed(item) for item in data]
    if isinstance(data, str):
        for secret in sorted(expanded_secrets, key=len, reverse=True):
            data = data.replace(secret, MASKED)
    return data


def printable(text: str) -> str:
    """Return the text with expanded secrets masked, and control characters escaped so that they steer no terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in concealed(text))


def quoted(text: str) -> str:
    text = concealed(text)  # A secret that has been cut short would not be recognised.
    return f'"{text}"' if len(text) <= 200 else f'"{text[:200]}..."'


def shown(value: object) -> str:
    """Return a value as a profile would spell it."""
    if value is None or isinstance(value, bool):
        return {None: "unset", True: "true", False: "false"}[value]
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(shown, value)) + "]"
    return str(value) or '""'


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def whole_number(text: str) -> int | None:
    """Return the number that a variable's text spells, or None if it spells none."""
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 19 else None


class Table(NamedTuple):
    """Rows of text. On a narrow terminal, the last `notes` cells of each row go on a line under it."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: int = 0

    def __str__(self) -> str:
        """Return one line for each row, in aligned columns. A very long cell widens only its own row."""
        if not self.rows:
            return ""
        cells = [[printable(cell) for cell in row] for row in (self.header, *self.rows) if row]
        columns = zip(*cells, strict=True)
        widths = [max((len(cell) for cell in column if len(cell) <= 44), default=0) for column in columns]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def terminal_width(stream: TextIO | None) -> int | None:
    """Return the number of columns of the terminal behind a stream, or None if there is no terminal."""
    try:
        if not stream or not stream.isatty():
            return None
        columns = os.get_terminal_size(stream.fileno()).columns
    except (OSError, ValueError, AttributeError):  # The program may have closed the stream, or replaced it.
        return None
    return max(_LEAST_WIDTH, whole_number(os.environ.get("COLUMNS", "")) or columns or _USUAL_WIDTH)


def allows_colour() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def fitted(message: str, stream: TextIO | None, severity: str = "") -> str:
    """Return a message as it should be written to the stream. Its label takes the colour of its severity."""
    if not (columns := terminal_width(stream)):
        return message
    import textwrap

    lines = textwrap.fill(message, columns, subsequent_indent=_INDENT, break_on_hyphens=False)
    if severity not in _ANSI_STYLES or not allows_colour() or os.name == "nt":  # Its old console prints the codes.
        return lines
    # The label is "tfconf: error:", "warning:", or a place such as "file:3:5:".
    return re.sub(rf"^(tfconf[ a-z]*: {severity}:|\S+)", f"\x1b[{_ANSI_STYLES[severity]}m\\1\x1b[0m", lines)
