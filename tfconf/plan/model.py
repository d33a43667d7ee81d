"""What a rule returns."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._text import shown


class Deadline(enum.IntEnum):
    """The last moment for a step. They pass in this order."""

    START = 0
    IMPORT = 1
    LISTING = 2
    RUNTIME = 3
    NEVER = 4

    @property
    def label(self) -> str:
        return ("process start", "import", "first device listing", "runtime start", "any time")[self]


class Step(NamedTuple):
    """`action` names a function in executor/actions.py. Missing an `optional` step's deadline is only a warning."""

    action: str
    args: tuple[Any, ...]
    deadline: Deadline
    text: str
    optional: bool = False

    @property
    def variable(self) -> str | None:
        return self.args[0] if self.action in ("variable", "add") else None

    @property
    def needs_python(self) -> bool:
        return self.action not in ("variable", "add", "affinity", "lease")


class Decision(NamedTuple):
    """What one setting comes to here.

    `probe` is a function in executor/probes.py and its arguments; it must read back `value`. `trials` are likewise
    functions in executor/trials.py, which must pass before anything changes. `status` is for a setting that is
    "skipped", "overridden" or "pending" from the outset.
    """

    value: Any
    reason: str = ""
    steps: Sequence[Step] = ()
    probe: tuple[Any, ...] = ()
    trials: Sequence[tuple[Any, ...]] = ()
    status: str = ""
    warnings: Sequence[str] = ()


class Cannot(Exception):
    """The setting cannot hold on this host. `key` names another setting, where that one is at fault."""

    def __init__(self, *messages: str, key: str | None = None) -> None:
        self.messages, self.key = messages, key


def skipped(reason: str, *steps: Step, warn: bool = False) -> Decision:
    return Decision(None, reason, steps, status="skipped", warnings=[f"skipped: {reason}"] if warn else [])


def variable(name: str, value: object, deadline: Deadline, *, optional: bool = False) -> Step:
    """None removes the variable."""
    text = None if value is None else str(value)
    return Step("variable", (name, text), deadline, f"unset {name}" if text is None else f"set {name}={text}", optional)


def add(name: str, item: str, deadline: Deadline, *, first: bool = False) -> Step:
    """One more flag or path in a variable that holds a list."""
    return Step("add", (name, item, first), deadline, f"add {item} to {name}")


def call(function: str, value: object, deadline: Deadline = Deadline.NEVER) -> Step:
    """One of TensorFlow's public setters, by its path under `tf`."""
    return Step("call", (function, value), deadline, f"call tf.{function}({shown(value)})")
