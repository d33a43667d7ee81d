"""Notices that GNU OpenMP has bound the calling thread, whose CPU mask TensorFlow's threads will inherit."""

import contextlib
import ctypes
import os
import re
from collections.abc import Iterator

from .._errors import Problem
from .._text import quoted
from ..host import cpus
from ..host.files import read

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")


def binding_warnings() -> Iterator[Problem]:
    names = [name for name in _BINDING_VARIABLES if os.environ.get(name)]
    if names and _is_bound_to_one_of_several_places():
        cause = " with ".join(f"{name}={quoted(os.environ[name])}" for name in names)
        effect = f"bind this thread to CPU {cpus.format_list(cpus.allowed())}, so TensorFlow's threads get no other"
        yield Problem(f"{cause} has made OpenMP {effect}; unset {' and '.join(names)}").as_warning()


def _is_bound_to_one_of_several_places() -> bool:
    """Ask each loaded libgomp. As it loads, it divides the CPUs into places, and binds that thread to the first."""
    for path in set(re.findall(r"/.*/libgomp[^/\n]*$", read("/", "/proc/self/maps"), re.MULTILINE)):
        with contextlib.suppress(OSError, AttributeError):
            library = ctypes.CDLL(path, os.RTLD_NOLOAD)
            if library.omp_get_num_places() > 1 and len(cpus.allowed()) <= library.omp_get_place_num_procs(0):
                return True
    return False
