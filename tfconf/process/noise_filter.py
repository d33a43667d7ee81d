"""Drops the start-up lines that no log level silences.

While TensorFlow is imported, or lists devices with no driver, fd 2 leads through this file, run as a program. Being
a process of its own, it still passes on the last words of an import that aborts.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import sys
from collections.abc import Iterator

_LOG_PREFIX = rb"(?:[IWE][0-9]{4} |[0-9]{4}-[0-9-]{5} )[^]]*\] "
_NOISE = (
    rb"WARNING: All log messages before absl::InitializeLog\(\) is called are written to STDERR\s*$|"
    + _LOG_PREFIX
    + rb"(?:oneDNN custom operations are on\.|computation placer already registered\.|"
    rb"Unable to register cu(?:FFT|DNN|BLAS) factory: Attempting to register factory for plugin|"
    rb"This TensorFlow binary is optimized (?:to use available CPU instructions|with oneAPI)|"
    rb"Could not load dynamic library '(?:lib)?nvinfer|TF-TRT Warning: (?:Could not find|Cannot dlopen some) TensorRT)|"
    rb"To enable (?:the following instructions: .*|them in other operations,) rebuild TensorFlow with the appropriate "
)
_NO_DRIVER = (
    _LOG_PREFIX + rb"(?:failed call to cuInit|Could not find cuda drivers|[Vv]erbose logging is disabled|"
    rb"retrieving CUDA diagnostic|kernel driver does not appear|hostname: |env: CUDA_VISIBLE|libcuda reported|"
    rb"Could not load dynamic library '(?:libcuda|nvcuda|cudart)|Ignore above cudart dlerror)"
)
_ITS_TRACE = rb"=== Source Location Trace: ===|(?:\S+\.cc:[0-9]+)?\r?$"
# Python's warnings about TensorFlow's and Keras's own files, on which a user cannot act.
_WARNINGS = r"Protobuf gencode version .* at (tensorflow|tensorboard|tsl|xla)/|In the future `np\.object` will be"


@contextlib.contextmanager
def filtered(no_driver: bool) -> Iterator[None]:
    import warnings

    # catch_warnings() would also undo the filters that the imported modules add.
    warnings.filterwarnings("ignore", _WARNINGS)
    ours = warnings.filters[0]
    try:
        with _through_filter_process(["no-driver"] * no_driver):
            yield
    finally:
        with contextlib.suppress(ValueError):
            warnings.filters.remove(ours)  # type: ignore[attr-defined]


@contextlib.contextmanager
def _through_filter_process(arguments: list[str]) -> Iterator[None]:
    """Send stderr through this file, run as a program. If it cannot be started, nothing is filtered."""
    import subprocess

    child = None
    with contextlib.suppress(OSError, ValueError):
        if sys.__stderr__ and sys.executable:
            sys.__stderr__.flush()
            os.fstat(2)
            command = [sys.executable, "-I", "-S", __file__, *arguments]
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    if not child or not child.stdin:
        yield
        return
    stderr, pipe = os.dup(2), child.stdin.fileno()
    os.dup2(pipe, 2)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if os.path.sameopenfile(2, pipe):  # Otherwise an imported module chose another stderr, which stays.
                os.dup2(stderr, 2)
        os.close(stderr)
        child.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A process started meanwhile may hold the pipe.
            child.wait(1)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):  # A job that handles these still needs its stderr.
        signal.signal(number, signal.SIG_IGN)
    is_about_driver = False
    for line in sys.stdin.buffer:
        is_about_driver = bool(
            sys.argv[1:] and (re.match(_NO_DRIVER, line) or (is_about_driver and re.match(_ITS_TRACE, line)))
        )
        if not is_about_driver and not re.match(_NOISE, line):
            with contextlib.suppress(OSError):  # A full disk must not break the job's pipe.
                os.write(2, line)
