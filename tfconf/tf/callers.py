"""Finds the line of the program, or of one of its libraries, that has made a call or written a variable.

This file is imported as Python starts, so it imports nothing slow.
"""

from __future__ import annotations

import os
import sys

from .._boot import START_FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

# These packages, and the standard library, only pass a call on.
_GO_BETWEENS = {"tensorflow", "keras", "tf_keras", "ai_edge_litert", "tfconf", *getattr(sys, "stdlib_module_names", ())}

variable_places: dict[str, str | None] = {}  # Each variable of `os.environ` was last set or removed at this place.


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
                start = os.path.join(START_FOLDER, "")
                in_program = f"{file[len(start) :] if file.startswith(start) else file}:{frame.f_lineno}"
                return f"{in_library} (from {in_program})" if in_library else in_program
            in_library = in_library or f"{within_packages}:{frame.f_lineno}"
        frame = frame.f_back
    return in_library


def watch_variables(after_write: Callable[[str], None]) -> None:
    """From now on, note the place of each write to `os.environ`, and then give the variable's name to `after_write`."""

    def watching(write: Callable[..., None]) -> Callable[..., None]:
        def watched(environ: Any, key: Any, *value: Any) -> None:
            write(environ, key, *value)
            name = key.upper() if os.name == "nt" else os.fsdecode(key)
            variable_places[name] = place()
            after_write(name)

        return watched

    mapping: Any = type(os.environ)
    if mapping is not dict:  # A test may have replaced the environment with a plain one.
        for method in ("__setitem__", "__delitem__"):
            setattr(mapping, method, watching(getattr(mapping, method)))
