"""What a rule returns."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from .._records import NamedTuple
from .._timeline import Phase
from ..profile import variables
from .outcome import Status
from .probes import Probe
from .steps import AddToVariable, ProcessStep, SetVariable, Step
from .trials import Trial


class IfLate(enum.Enum):
    FAIL = enum.auto()
    WARN = enum.auto()
    IGNORE = enum.auto()  # it is for child processes, and another step serves this one


class Scheduled(NamedTuple):
    """A step, in words too, and its place on the timeline."""

    step: Step
    text: str
    earliest: Phase = Phase.IMPORTED
    deadline: Phase = Phase.NEVER
    if_late: IfLate = IfLate.FAIL

    @property
    def needs_python(self) -> bool:
        return not isinstance(self.step, ProcessStep) or self.earliest > Phase.STARTED


class Decision(NamedTuple):
    """What one setting comes to here."""

    value: Any
    reason: str = ""
    steps: Sequence[Scheduled] = ()
    probe: Probe | None = None  # must read back `value`
    trials: Sequence[Trial] = ()
    status: Status | None = None  # for one that is skipped, overridden or pending from the outset
    warnings: Sequence[str] = ()


class CannotHold(Exception):
    """The setting cannot hold on this machine. `key` names another setting, where that one is at fault."""

    def __init__(self, *messages: str, key: str | None = None) -> None:
        self.messages, self.key = messages, key


class NotDescribed(Exception):
    """A host file does not say this, so the setting cannot be checked."""


def skipped(reason: str, *steps: Scheduled, warn: bool = False) -> Decision:
    return Decision(None, reason, steps, status=Status.SKIPPED, warnings=[f"skipped: {reason}"] if warn else [])


def set_variable(name: str, value: object, if_late: IfLate = IfLate.FAIL) -> Scheduled:
    step = SetVariable(name, None if value is None else str(value))
    text = f"unset {name}" if value is None else f"set {name}={value}"
    return Scheduled(step, text, Phase.STARTED, variables.about(name).deadline, if_late)


def add_to_variable(name: str, item: str, if_late: IfLate = IfLate.FAIL, *, first: bool = False) -> Scheduled:
    step = AddToVariable(name, item, first)
    return Scheduled(step, f"add {item} to {name}", Phase.STARTED, variables.about(name).deadline, if_late)
