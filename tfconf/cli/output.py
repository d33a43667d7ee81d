"""This module prints the commands' output. Results go to stdout, and messages to stderr."""

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence

from .._errors import Problem, print_problem
from .._text import Table, allows_colour, concealed, fitted, printable, terminal_width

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


def show(*parts: Table | str | list[Problem]) -> None:
    """Print tables, sentences and lists of problems for people, with a blank line between those that are not empty."""
    width = terminal_width(sys.stdout)
    for place, part in enumerate(part for part in parts if (part.rows if isinstance(part, Table) else part)):
        if place:
            print()
        if isinstance(part, str):
            print(fitted(printable(part), sys.stdout))
        elif isinstance(part, list):
            for problem in part:
                print(fitted(f"{problem.severity}: {problem}", sys.stdout, problem.severity))
        elif width:
            _draw(part, width)
        else:
            print(part)


def print_yaml(text: str) -> None:
    """Print YAML that loads again. It is UTF-8 in any locale, and on a terminal its long lines are folded."""
    if width := terminal_width(sys.stdout):
        import yaml

        folded = "".join(f"{part}\n" for line in text.splitlines() for part in _folded_yaml(line, width))
        with contextlib.suppress(yaml.YAMLError):  # A few values, such as one with a run of spaces, cannot be folded.
            text = folded if yaml.safe_load(folded) == yaml.safe_load(text) else text
    sys.stdout.buffer.write(text.encode())


def _folded_yaml(line: str, width: int) -> list[str]:
    """Return a line of YAML as lines that fit. The comment moves above, and the value breaks between words."""
    import textwrap

    if len(line) <= width:
        return [line]
    indent = line[: len(line) - len(line.lstrip())]
    entry, _, comment = line.rpartition("  # ") if "  # " in line else (line, "", "")
    above = textwrap.wrap(comment, width, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
    return above + textwrap.wrap(
        entry, width, subsequent_indent=f"{indent}    ", break_long_words=False, break_on_hyphens=False
    )


def print_json(data: object, *, with_secrets: bool = False) -> None:
    print(json.dumps(data if with_secrets else concealed(data), indent=2, default=str))


def warn(text: str) -> None:
    print_problem(Problem(text).as_warning())


def print_problems(found: Iterable[Problem], *, as_json: bool = False) -> None:
    """Print the problems on stderr, or as JSON on stdout."""
    if as_json:
        print_json({"problems": [problem.as_data() for problem in found]})
    else:
        for problem in found:
            print_problem(problem)


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Send stdout to stderr during the block, since TensorFlow and preloaded libraries write some logs to stdout."""
    saved_stdout = os.dup(1)
    os.dup2(2 if sys.stderr else os.open(os.devnull, os.O_WRONLY), 1)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)  # C libraries have their own buffers.
        os.dup2(saved_stdout, 1)
        os.close(saved_stdout)


def _draw(table: Table, width: int) -> None:
    """Print a table within `width` columns. If it is too wide, its notes go under their rows, and long cells wrap."""
    import rich.table  # Rich is slow to import, and a job's start does not need it.
    from rich.console import Console
    from rich.padding import Padding
    from rich.text import Text

    def styled(text: str, heading: str) -> Text:  # Rich looks for no markup in a `Text`.
        return Text.styled(printable(text), _STYLES.get(text, "") if heading in _STATUS_COLUMNS else "")

    # Rich ignores the width on a dumb terminal, unless it is given a height too.
    console = Console(width=width, height=1, color_system="auto" if allows_colour() else None)
    headings = table.header or [""] * len(table.rows[0])
    header = [[Text.styled(heading, "bold") for heading in table.header]] if table.header else []
    rows = [list(map(styled, row, headings)) for row in table.rows]
    columns = list(zip(*header, *rows, strict=True))
    widths = [max(cell.cell_len for cell in column) for column in columns]
    longest_words = [max(word.cell_len for cell in column for word in cell.split(" ")) for column in columns]
    kept = len(widths) - (table.notes if _total(widths) > width else 0)
    widths = _narrowed(widths[:kept], longest_words[:kept], width)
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


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _narrowed(widths: list[int], longest_words: list[int], width: int) -> list[int]:
    """Return column widths that fit. The widest columns give way, and break no word unless they must."""
    least = longest_words if _total(longest_words) <= width else [0] * len(widths)
    for most in range(width, 0, -1):
        narrowed = [max(min(full, most), floor) for full, floor in zip(widths, least, strict=True)]
        if _total(narrowed) <= width:
            break
    return narrowed
