"""The only code that writes `os.environ`. It writes the names that a plan owns, and the rest are the program's."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .._timeline import Phase
from ..handoff import message
from ..profile import variables

_WHEN_UNSET = {"TF_CPP_MIN_LOG_LEVEL": "0"}


class Environment:
    def __init__(self, at_start: Mapping[str, str]) -> None:
        self.as_we_left_it = at_start
        self._written: message.Changes = {}
        self._read_at = {Phase.STARTED: at_start}

    def without_our_changes(self) -> dict[str, str]:
        return message.undone(os.environ, self._written)

    def write(self, changes: message.Changes, *, reclaim: Collection[str] | None = None) -> None:
        """Takes the place of earlier changes. With `reclaim`, any other that the program has since made stays."""
        taken_back = {name: (was, was) for name, (was, _) in self._written.items() if not self._is_programs(name)}
        for name, (was, wanted) in (taken_back | changes).items():
            if reclaim is None or name in reclaim or not self._is_programs(name):
                _put(name, wanted)
                self._written[name] = was, wanted
        self._written = {name: (was, now) for name, (was, now) in self._written.items() if was != now}
        self.as_we_left_it = dict(os.environ)

    def _is_programs(self, name: str) -> bool:
        return name in self._written and os.environ.get(name) != self._written[name][1]

    def note(self, reached: Phase) -> None:
        """Keeps what TensorFlow has read by now, since later values mean nothing to it."""
        now = dict(os.environ)
        self._read_at = {phase: now for phase in Phase if phase <= reached} | self._read_at

    def as_read(self, name: str) -> str | None:
        """The value that counted at the variable's deadline, or will."""
        return self._read_at.get(variables.about(name).deadline, os.environ).get(name, _WHEN_UNSET.get(name))

    def parsed(self, name: str) -> Any:
        return variables.TABLE[name].parse(self.as_read(name) or "")


def _put(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def force_growth(on: bool) -> None:
    """On the script's behalf: beside a logical device, only the variable keeps the growth that it asked for."""
    _put(variables.GROWTH, str(on).lower())


@contextlib.contextmanager
def preserving(name: str) -> Iterator[None]:
    before = os.environ.get(name)
    try:
        yield
    finally:
        _put(name, before)
