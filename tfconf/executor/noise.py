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
    import subprocess

    if sys.stderr:
        sys.stderr.flush()
    sieve = subprocess.Popen([sys.executable, "-I", "-S", __file__], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    assert sieve.stdin
    stderr = os.dup(2)
    os.dup2(sieve.stdin.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        sieve.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process started meanwhile may hold the pipe
            sieve.wait(5)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        if not _NOISE.match(line):
            sys.stderr.buffer.write(line)
            sys.stderr.buffer.flush()
