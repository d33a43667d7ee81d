"""Drops the start-up lines that no log level silences.

While TensorFlow is at a noisy stage of its start, fd 2 leads through this file, run as a program. Being a process of
its own, it still passes on the last words of a job that aborts.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:  # The job waits for the filter to start, and `typing` is slow to import.
    from collections.abc import Iterator
    from typing import Any

_LOG_PREFIX = rb"(?:[IWE][0-9]{4} |[0-9]{4}-[0-9-]{5} )[^]]*\] "
_NOISE = (
    rb"WARNING: All log messages before absl::InitializeLog\(\) is called are written to STDERR\s*$|"
    + _LOG_PREFIX
    + rb"(?:oneDNN custom operations are on\.|computation placer already registered\.|"
    rb"Unable to register cu(?:FFT|DNN|BLAS) factory: Attempting to register factory for plugin|"
    rb"This TensorFlow binary is optimized (?:to use available CPU instructions|with oneAPI)|"
    rb"Overriding orig_value setting because the TF_FORCE_GPU_ALLOW_GROWTH .* was (?:0|false)\.|"
    rb"Could not load dynamic library '(?:lib)?nvinfer|TF-TRT Warning: (?:Could not find|Cannot dlopen some) TensorRT)|"
    rb"To enable (?:the following instructions: .*|them in other operations,) rebuild TensorFlow with the appropriate "
)
# These lines are noise only in some jobs, which name them as arguments.
_OPTIONAL_NOISE = {
    "no-gpu": rb"failed call to cuInit|Could not find cuda drivers|[Vv]erbose logging is disabled|"
    rb"retrieving CUDA diagnostic|kernel driver does not appear|hostname: |env: CUDA_VISIBLE|libcuda reported|"
    rb"Could not load dynamic library '(?:libcuda|nvcuda|cudart)|Ignore above cudart dlerror",
    "new-devices": rb"Created device /",
}
_ITS_TRACE = rb"=== Source Location Trace: ===|(?:\S+\.cc:[0-9]+)?\r?$"
# Python's warnings about TensorFlow's and Keras's own files, on which a user cannot act.
_WARNINGS = r"Protobuf gencode version .* at (tensorflow|tensorboard|tsl|xla)/|In the future `np\.object` will be"


_READY = b"ready"


def obstacle() -> str | None:
    """Return why this process's stderr cannot be filtered, or None if it can."""
    if getattr(sys, "frozen", False) or not os.path.basename(sys.executable or "").lower().startswith("python"):
        return "nothing is filtered in an embedded or frozen Python"
    if sys.platform == "win32" and os.isatty(2):  # Python could not write to a pipe that took the console's place.
        return "nothing is filtered on a Windows console"
    return None


@contextlib.contextmanager
def filtered(optional_noise: list[str]) -> Iterator[None]:
    import warnings

    # catch_warnings() would also undo the filters that the imported modules add.
    warnings.filterwarnings("ignore", _WARNINGS)
    ours = warnings.filters[0]
    try:
        with _through_filter_process(optional_noise):
            yield
    finally:
        with contextlib.suppress(ValueError):
            warnings.filters.remove(ours)  # type: ignore[attr-defined]


def _start_filter_process(arguments: list[str]) -> Any:
    """Return a running filter that writes to this process's stderr, or None if there can be none."""
    import subprocess

    if obstacle() or not sys.__stderr__:
        return None
    with contextlib.suppress(OSError, ValueError):
        sys.__stderr__.flush()
        os.fstat(2)
        command = [sys.executable, "-I", "-S", __file__, *arguments]
        child: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, stderr=subprocess.PIPE)
        if any(line.strip() == _READY for line in child.stderr):
            return child
        child.communicate()
    return None


@contextlib.contextmanager
def _through_filter_process(arguments: list[str]) -> Iterator[None]:
    import subprocess

    if not (child := _start_filter_process(arguments)):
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
        child.stderr.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A process started meanwhile may hold the pipe.
            child.wait(1)


def _pass_on_what_is_not_noise(arguments: list[str]) -> None:
    # A job that handles one of these signals still needs its stderr.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    os.write(2, _READY + b"\n")
    is_optional_noise = False
    for line in sys.stdin.buffer:
        is_its_trace = is_optional_noise and re.match(_ITS_TRACE, line)
        patterns = (b"%s(?:%s)" % (_LOG_PREFIX, _OPTIONAL_NOISE[name]) for name in arguments)
        is_optional_noise = bool(is_its_trace) or any(re.match(pattern, line) for pattern in patterns)
        if not is_optional_noise and not re.match(_NOISE, line):
            with contextlib.suppress(OSError):  # A full disk must not break the job's pipe.
                while line:
                    line = line[os.write(1, line) :]


if __name__ == "__main__":
    _pass_on_what_is_not_noise(sys.argv[1:])
