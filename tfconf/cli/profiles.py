"""This module loads the profile that a command line names."""

import os
from collections.abc import Sequence

from .._errors import Problem
from ..executor import message
from ..executor.resolve import resolve
from ..profile import variables
from ..profile.setting import Settings
from ..tf import environment


def users_environ() -> dict[str, str]:
    """Return the environment as the user set it, without the changes of a tfconf that started this process."""
    outer = message.decode(os.environ)
    return environment.undone(os.environ, outer.variables if outer else {})


def load(
    profile: str | None, assignments: Sequence[str] = (), *, for_another_host: bool = False
) -> tuple[Settings, list[Problem]]:
    """Return the settings and the warnings. `assignments` are the KEY=VALUE texts of --set."""
    environ = users_environ()
    if for_another_host:  # TensorFlow's variables on this host say nothing about another host.
        environ = {name: text for name, text in environ.items() if name not in variables.LAYER}
    return resolve(environ, profile, assignments)
