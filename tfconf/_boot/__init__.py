"""Gets into a Python as it starts, and waits for TensorFlow's import. Any Python from 3.7 may run this package.

This file does what must happen as soon as tfconf is imported, before the program goes on.
"""

import os
import sys

try:  # A profile can load code, so a later chdir must not change which one a name means.
    START_FOLDER = os.getcwd()
except OSError:  # The folder has been deleted, so nothing can be found in it.
    START_FOLDER = os.devnull


def _make_exit_visible() -> None:
    """Make `sys.exit` raise a whole SystemExit, as it does from Python 3.12, so that a failing MPI rank can be seen.

    This cannot wait for TensorFlow's import, since `sys.exit(main())` has looked the function up by then.
    """
    original = sys.exit

    def exit(status: "str | int | None" = None) -> None:
        try:
            original(status)
        except SystemExit:  # Python makes the exception's object only for a handler.
            raise

    exit.__module__, exit.__qualname__, exit.__doc__ = "sys", "exit", original.__doc__
    vars(sys)["exit"] = exit


if sys.version_info < (3, 12) and any(map(os.environ.get, ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"))):
    _make_exit_visible()
