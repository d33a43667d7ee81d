"""Drops the start-up lines that no log level silences.

While TensorFlow is imported, fd 2 leads through this file, run as a program. Being a process of its own, it still
passes on the last words of an import that aborts.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import sys
from collections.abc import Iterator

_LOG_PREFIX = rb"(?:[IWE][0-9]{4} |[0-9]{4}-[0-9-]{5} )[^]]*\] "
_NOISE = re.compile(
    rb"WARNING: All log messages before absl::InitializeLog\(\) is called are written to STDERR\s*$|"
    + _LOG_PREFIX
    + rb"(?:oneDNN custom operations are on\.|computation placer already registered\.|"
    rb"Unable to register cu(?:FFT|DNN|BLAS) factory: Attempting to register factory for plugin|"
    rb"This TensorFlow binary is optimized to use available CPU instructions)|"
    rb"To enable the following instructions: .* rebuild TensorFlow with the appropriate compiler flags\.\s*$"
)


@contextlib.contextmanager
def filtered() -> Iterator[None]:
    """Where stderr is closed, or no process can be started, nothing is filtered."""
    import subprocess

    sieve = None
    with contextlib.suppress(OSError, ValueError):
        if sys.__stderr__ and sys.executable:
            sys.__stderr__.flush()
            os.fstat(2)
            command = [sys.executable, "-I", "-S", __file__]
            sieve = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    if not sieve or not sieve.stdin:
        yield
        return
    stderr, pipe = os.dup(2), sieve.stdin.fileno()
    os.dup2(pipe, 2)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if os.path.sameopenfile(2, pipe):  # else an imported module has chosen another stderr, which stays
                os.dup2(stderr, 2)
        os.close(stderr)
        sieve.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process started meanwhile may hold the pipe
            sieve.wait(1)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):  # a job that handles these still needs its stderr
        signal.signal(number, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        if not _NOISE.match(line):
            with contextlib.suppress(OSError):  # a full disk must not break the job's pipe
                os.write(2, line)
