"""Stops a job that tfconf refuses, without losing its work.

A refusal before the runtime's start unwinds the program. After the start nothing interrupts the program, and it only
ends with exit code 1.
"""

import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import NoReturn

from .._boot.finder import finder
from .._errors import Problem, TfconfError, print_problem
from ..host import ending, pools
from ..tf import environment

# A pool ignores its workers' exit codes. So a worker that fails a strict job makes the file that this variable names.
_FAILURE_FILE = "__TFCONF_FAILURE_FILE"

_printed: set[Problem] = set()
# The job has been refused for these reasons. Keeping the error itself would keep the program's files open.
refusal: list[Problem] = []


@contextlib.contextmanager
def guard(*, exits: bool) -> Iterator[None]:
    """Deliver a refusal that the block raises. Once the job has been refused, refuse the block itself.

    With `exits`, the program has not called tfconf and expects no error from it, so it gets SystemExit. A notebook and
    a pool's worker get the error all the same, since they must live on to report it.
    """
    try:
        if refusal:
            raise TfconfError(*refusal)
        yield
    except TfconfError as error:
        from . import refused_workers

        is_worker = pools.is_worker() or ("ray" in sys.modules and pools.ray_task(os.environ))
        if exits and is_worker:
            _print_once(error.problems)
        elif exits and not ending.is_interactive():
            _exit(error.problems)
        refused_workers.prevent_restarts(error)
        raise


def _exit(problems: list[Problem]) -> NoReturn:
    from . import unwinding

    fail_at_exit(problems)
    if _is_python_starting():  # The program has not begun, and Python would call an exception a fatal error of its own.
        os._exit(1)
    if not refusal:
        refusal.extend(problems)
        unwinding.end_job()
    raise SystemExit(1) from None


def _is_python_starting() -> bool:
    calls = traceback.walk_stack(sys._getframe())
    return any((call.f_globals.get("__name__"), call.f_code.co_name) == ("site", "main") for call, _ in calls)


class _ExitWhenFreed:
    """Freeing this object ends the process that made it with exit code 1, which an atexit function cannot set.

    Python frees what `sys` holds after all else, and so after it has closed the program's files and joined its workers.
    Given a file, it ends the process only if that file is there to be removed.
    """

    def __init__(self, file: str | None = None) -> None:
        # The names of every module are gone by the time that these are needed.
        self._pid, self._present_pid, self._exit = os.getpid(), os.getpid, sys.modules[os.name]._exit
        self._file, self._exists, self._remove = file, os.access, os.remove
        vars(sys).setdefault("_tfconf_exits", []).append(self)

    def __del__(self) -> None:
        if self._present_pid() != self._pid:
            return
        if not self._file:
            self._exit(1)
        elif self._exists(self._file, 0):
            self._remove(self._file)
            self._exit(1)


def fail_at_exit(problems: Iterable[Problem]) -> None:
    """Print these errors now, and make the exit code 1, however the program ends. A worker's parent fails with it."""
    if _print_once(problems):
        _ExitWhenFreed()
        if _FAILURE_FILE in os.environ and pools.is_worker():
            with contextlib.suppress(OSError):  # Another worker may have made it.
                open(os.environ[_FAILURE_FILE], "x").close()


@functools.cache
def fail_with_workers() -> None:
    """Make the exit code 1 if a worker of this process, or of one of its workers, comes to call `fail_at_exit`."""
    if not pools.is_worker() and not pools.is_fork_server():
        # tempfile would keep its choice of folder, though the program may set TMPDIR later.
        folder = os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp"
        file = os.path.abspath(os.path.join(folder, f"tfconf-failed-{os.urandom(16).hex()}"))
        environment.put(_FAILURE_FILE, file)
        _ExitWhenFreed(file)


def _print_once(problems: Iterable[Problem]) -> bool:
    """Print the problems that neither this process nor its forking parent has printed. Return whether there are any."""
    new = [problem for problem in problems if problem not in _printed]
    _printed.update(new)
    for problem in new:
        if ending.is_interactive():
            print_problem(problem)
            continue
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        with contextlib.suppress(OSError):
            os.write(finder().first_stderr(), f"{problem.labelled()}\n".encode(errors="backslashreplace"))
    return bool(new)
