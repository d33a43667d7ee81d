"""The machine that a command line plans for: this one, or one that a host file describes."""

from __future__ import annotations

from collections.abc import Sequence

from ..host import description
from ..host.machine import DescribedMachine
from ..plan.context import Context
from ..plan.placement import Placement
from ..profile import host_file
from ..profile.settings import Settings


def described(path: str) -> DescribedMachine:
    return description.machine_from(host_file.read(path))


def context(settings: Settings, host: str | None, command: Sequence[str]) -> Context:
    if host:
        return Context(settings, described(host), Placement(), {}, command)
    from ..entry.command import inheritance

    return inheritance().context(settings, command)
