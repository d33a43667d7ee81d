"""Says why a job stops, and fails a job that is exiting already."""

import contextlib
import functools
import os
import sys

from .._boot.hook import finder
from .._errors import TfconfError

_printed: set[str] = set()


def print_once(error: TfconfError) -> None:
    """Print a refusal, unless this process has printed it for an earlier task."""
    text = "".join(f"{problem.labelled()}\n" for problem in error.problems)
    if text not in _printed:
        _printed.add(text)
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        with contextlib.suppress(OSError):
            os.write(finder().first_stderr(), text.encode(errors="backslashreplace"))


class _ExitWhenFreed:
    """Freeing this object ends the process with exit code 1."""

    # Python has cleared every module's names by then, so this is the built-in function, with no Python code around it.
    __del__ = staticmethod(functools.partial(sys.modules[os.name]._exit, 1))


def fail_after_clean_up() -> None:
    """Exit with code 1 once Python has closed the program's files. An atexit function cannot set the code itself."""
    vars(sys)["_tfconf_exit"] = _ExitWhenFreed()  # Python frees what `sys` holds after all else.
