from __future__ import annotations

import ctypes
import os
import sys

from ..._errors import TfconfError
from ...host.files import absolute
from ...plan import lists
from ...plan.steps import LoadLibrary
from ..live import Live
from .reading import Reading, seen


def load(library: LoadLibrary) -> None:
    if library.answers_to and is_loaded(library.answers_to):  # a second copy would only shadow symbols
        return
    try:
        ctypes.CDLL(library.path, ctypes.RTLD_GLOBAL if library.is_global else ctypes.RTLD_LOCAL)
    except OSError as error:
        fix = "apply the profile before other libraries are loaded"
        raise TfconfError(f"cannot load {library.path}: {error}; {fix}") from None


def load_ops(live: Live, path: str) -> None:
    try:
        live.tf.load_op_library(path)
    except live.tf.errors.OpError as error:
        raise TfconfError(f"cannot load {path}: {error.message}; build it against this TensorFlow") from None


def is_loaded(library: str) -> bool:
    """By path, or by the name that a program would open. Loads nothing."""
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.GetModuleHandleW(library))
    try:
        ctypes.CDLL(library, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def read_loaded(files: dict[str, list[str]]) -> Reading:
    return seen([label for label, names in files.items() if all(map(is_loaded, names))])


def read_malloc(live: Live, variable: str, wanted: str) -> Reading:
    def malloc_of(library: str | None) -> int | None:
        return ctypes.cast(ctypes.CDLL(library).malloc, ctypes.c_void_p).value

    for path in lists.items(variable, live.environment.as_read(variable) or ""):
        if (path == wanted or wanted in os.path.basename(path)) and is_loaded(path):
            if sys.platform != "linux":  # macOS redirects the calls, and leaves the symbol
                return Reading(wanted, is_evidence=False)
            return seen(wanted if malloc_of(None) == malloc_of(path) != malloc_of("libc.so.6") else "another malloc")
    return seen("the system's malloc")


def extend_python_path(folders: list[str]) -> None:
    sys.path += [folder for folder in map(absolute, folders) if folder not in sys.path]
