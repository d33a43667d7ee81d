"""Finds the line of the program, or of one of its libraries, that has made a call or written a variable.

This file is imported as Python starts, so it imports only `os` and `sys`.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

# These packages, and the standard library, only pass a call on.
_GO_BETWEENS = {"tensorflow", "keras", "tf_keras", "tfconf", *getattr(sys, "stdlib_module_names", ())}

try:
    _START_FOLDER = os.path.join(os.getcwd(), "")
except OSError:  # The working folder has been deleted.
    _START_FOLDER = ""


def place() -> str | None:
    """Return the file:line of the nearest caller. For a library, add the program's own line that led there."""
    in_library = None
    frame: FrameType | None = sys._getframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _GO_BETWEENS and not package.startswith("_frozen_importlib"):
            file = frame.f_code.co_filename
            _, is_installed, within_packages = file.rpartition(f"-packages{os.sep}")
            if not is_installed:
                in_program = (
                    f"{file[len(_START_FOLDER) :] if file.startswith(_START_FOLDER) else file}:{frame.f_lineno}"
                )
                return f"{in_library} (from {in_program})" if in_library else in_program
            in_library = in_library or f"{within_packages}:{frame.f_lineno}"
        frame = frame.f_back
    return in_library


class VariableWatch:
    """Notes where each variable of `os.environ` was last set or removed."""

    def __init__(self) -> None:
        self.places: dict[str, str | None] = {}
        self.listeners: list[Callable[[str], None]] = []  # Each is given the variable's name after a write.

    def around(self, write: Callable[..., None]) -> Callable[..., None]:
        def watched(environ: Any, key: Any, *value: Any) -> None:
            write(environ, key, *value)
            name = key.upper() if os.name == "nt" else os.fsdecode(key)
            self.places[name] = place()
            for listener in self.listeners:
                listener(name)

        return watched


_watches: list[VariableWatch] = []


def watch_variables() -> VariableWatch:
    """Return the process's one watch on `os.environ`, and start it if need be."""
    mapping: Any = type(os.environ)
    if mapping is dict:  # A test has replaced the environment with a plain one.
        return VariableWatch()
    if not _watches:
        _watches.append(VariableWatch())
        for method in ("__setitem__", "__delitem__"):
            setattr(mapping, method, _watches[0].around(getattr(mapping, method)))
    return _watches[0]
