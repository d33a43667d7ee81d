"""The profile that a command line names."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .._errors import Problem
from ..handoff import message
from ..profile import loader, variables
from ..profile.settings import Settings


def users_environ() -> dict[str, str]:
    """Without what an outer tfconf wrote, which must not pass for the user's own variables."""
    outer = message.decode(os.environ)
    return message.undone(os.environ, outer.variables if outer else {})


def load(
    profile: str | None, assignments: Sequence[str] = (), *, for_another_host: bool = False
) -> tuple[Settings, list[Problem]]:
    environ = users_environ()
    if for_another_host:  # this one's TensorFlow variables say nothing of it
        environ = {name: text for name, text in environ.items() if name not in variables.LAYER}
    return loader.load(profile, assignments, environ)
