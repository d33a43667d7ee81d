"""This module prints the commands' output. Results go to stdout, and messages to stderr."""

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Iterable, Iterator

from .._errors import Problem, print_problem
from .._text import Table, concealed, fitted, printable, terminal_width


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
            from . import terminal_tables

            terminal_tables.draw(part, width)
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


def as_data(found: Iterable[Problem]) -> list[dict[str, object]]:
    return [problem.as_data() for problem in found]


def print_problems(found: Iterable[Problem], *, as_json: bool = False) -> None:
    """Print the problems on stderr, or as JSON on stdout."""
    if as_json:
        print_json({"problems": as_data(found)})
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
