"""How a setting has fared. Every report is drawn from these."""

from __future__ import annotations

import enum

from .._errors import Problem
from .._records import NamedTuple
from ..profile.settings import Setting


class Status(enum.Enum):
    OBSERVED = "observed"
    SET = "set"
    PENDING = "pending"
    SKIPPED = "skipped"
    OVERRIDDEN = "overridden"
    FAILED = "failed"


class Outcome(NamedTuple):
    setting: Setting  # the requested value, and its origin
    status: Status
    actual: object = None
    reason: str = ""


def as_warnings(outcomes: dict[str, Outcome]) -> list[Problem]:
    return [outcome.setting.problem(key, outcome.reason).as_warning() for key, outcome in outcomes.items()]
