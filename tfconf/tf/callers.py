"""Finds the line of the program, or of one of its libraries, that has made a call."""

import os
import sys
from types import FrameType

from .._boot import START_FOLDER

# These packages, and the standard library, only pass a call on.
GO_BETWEENS = {"tensorflow", "keras", "tf_keras", "ai_edge_litert", "tfconf", *sys.stdlib_module_names}


def place() -> str | None:
    """Return the file:line of the nearest caller. For a library, add the program's own line that led there."""
    in_library = None
    frame: FrameType | None = sys._getframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in GO_BETWEENS and not package.startswith("_frozen_importlib"):
            file = frame.f_code.co_filename
            _, is_installed, within_packages = file.rpartition(f"-packages{os.sep}")
            if not is_installed:
                start = os.path.join(START_FOLDER, "")
                in_program = f"{file[len(start) :] if file.startswith(start) else file}:{frame.f_lineno}"
                return f"{in_library} (from {in_program})" if in_library else in_program
            in_library = in_library or f"{within_packages}:{frame.f_lineno}"
        frame = frame.f_back
    return in_library


def nearest_module() -> str:
    """Return the name of the module whose code has called tfconf."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tfconf."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def is_inside(function: str) -> bool:
    """Return whether a function of this name is among the callers."""
    import traceback

    return any(frame.f_code.co_name == function for frame, _ in traceback.walk_stack(sys._getframe()))
