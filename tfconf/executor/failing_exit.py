"""Gives a process that is already exiting the exit code 1, once Python has closed the program's files."""

import os
import sys

from .._errors import TfconfError, print_problem


class _ExitWhenFreed:
    def __init__(self) -> None:
        self._exit = os._exit  # The module `os` will be gone by then.

    def __del__(self) -> None:
        self._exit(1)


def arrange(error: TfconfError) -> None:
    """Print the error, and have the process fail. An atexit function cannot change the exit code by itself."""
    for problem in error.problems:
        print_problem(problem)
    # Python frees what `sys` holds after all else.
    vars(sys)["_tfconf_exit"] = _ExitWhenFreed()
