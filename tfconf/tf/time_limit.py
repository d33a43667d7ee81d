"""Puts a time limit on a native call that could wait for ever, such as joining a cluster.

Such a call cannot be interrupted, and may hold the interpreter's lock. So a small child process keeps the time.
"""

import builtins
import contextlib
import os
import sys
from collections.abc import Iterator

from .._errors import Problem
from ..host import interpreter

_LEAST_SECONDS = 5  # A wait that succeeds at its last moment leaves the next stage this long.
_TIMEKEEPER = """
import os, signal, sys, threading
seconds, message, job = float(sys.argv[1]), sys.argv[2], int(sys.argv[3])
signal.signal(signal.SIGINT, signal.SIG_IGN)
waiter = threading.Thread(target=os.read, args=(0, 1), daemon=True)
waiter.start()
waiter.join(min(seconds, threading.TIMEOUT_MAX))
if waiter.is_alive():
    try:
        print(message, file=sys.stderr, flush=True)
    finally:
        if job:
            os.kill(job, signal.SIGTERM)
            waiter.join(5)  # The pipe closes when the job ends. A handler in Python cannot run during the call.
            if waiter.is_alive():
                os.kill(job, signal.SIGKILL)
"""

_used: dict[str, float] = {}


def note_used(task: str, seconds: float) -> None:
    """Note how long the first stage of a task took. The time between its stages is the program's own."""
    _used[task] = seconds


def remaining(task: str, seconds: float) -> float:
    """Return how much of the task's time its earlier stage has left."""
    return max(seconds - _used.pop(task, 0), _LEAST_SECONDS)


@contextlib.contextmanager
def enforced(seconds: float, problem: Problem) -> Iterator[None]:
    """If the block outlasts the time, print the problem and end this process. A notebook is only told."""
    import subprocess

    is_interactive = hasattr(sys, "ps1") or sys.flags.interactive or hasattr(builtins, "__IPYTHON__")
    arguments = [str(seconds), problem.labelled(), str(0 if is_interactive else os.getpid())]
    command = [interpreter.own_executable(), "-I", "-S", "-c", _TIMEKEEPER, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as timekeeper:
        try:
            yield
        finally:
            timekeeper.kill()
