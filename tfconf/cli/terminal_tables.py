"""This module draws tables on a terminal. It imports rich, so only a command that prints a table imports it."""

from collections.abc import Sequence

import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from .._text import Table, allows_colour, printable

_GAP, _NOTE_INDENT = 2, 4
_STATUS_COLUMNS = ("STATUS", "ROLE", "COPY")
_STATUSES = {
    "green": ("observed", "set", "free", "wins"),
    "cyan": ("pending", "leased", "holder"),
    "yellow": ("overridden", "busy", "no lease", "unknown"),
    "red": ("failed", "unusable", "missing"),
    "dim": ("skipped", "not used", "absent, optional"),
}
_STYLES = {status: style for style, statuses in _STATUSES.items() for status in statuses}


def draw(table: Table, width: int) -> None:
    """Print a table within `width` columns. If it is too wide, its notes go under their rows, and long cells wrap."""
    # Rich ignores the width on a dumb terminal, unless it is given a height too.
    console = Console(width=width, height=1, color_system="auto" if allows_colour() else None)
    headings = table.header or [""] * len(table.rows[0])
    header = [[Text.styled(heading, "bold") for heading in table.header]] if table.header else []
    rows = [[_cell(text, heading) for text, heading in zip(row, headings, strict=True)] for row in table.rows]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*header, *rows, strict=True)]
    kept = len(widths) - (table.notes if _total(widths) > width else 0)
    widths = _narrowed(widths[:kept], width)
    with console.capture() as drawn:
        for row in [*(row[:kept] for row in header), *rows]:
            grid = rich.table.Table.grid()
            for column_width in widths:
                if grid.columns:
                    grid.add_column(width=_GAP)
                grid.add_column(width=column_width, overflow="fold")
            grid.add_row(*[part for cell in row[:kept] for part in ("", cell)][1:])
            console.print(grid)
            if note := ": ".join(cell.plain for cell in row[kept:] if cell):
                console.print(Padding(Text(note, "dim", overflow="fold"), (0, 0, 0, _NOTE_INDENT), expand=False))
    print(*map(str.rstrip, drawn.get().splitlines()), sep="\n")


def _cell(text: str, heading: str) -> Text:
    """Return a cell as `Text`, in which rich looks for no markup."""
    cell = Text(printable(text))
    if heading in _STATUS_COLUMNS and text in _STYLES:
        cell.stylize(_STYLES[text])
    return cell


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _narrowed(widths: list[int], width: int) -> list[int]:
    """Return column widths that fit. Only the widest columns give way."""
    for most in range(width, 0, -1):
        narrowed = [min(column_width, most) for column_width in widths]
        if _total(narrowed) <= width:
            break
    return narrowed
