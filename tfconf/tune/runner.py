"""One run of the user's command, under `tfconf apply`."""

from __future__ import annotations

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence

from .._text import quoted
from ..host.children import ending
from .candidates import Change, assignments
from .search import Run

# Unlike -m, this keeps the working folder's modules from shadowing ours.
_TFCONF = "import sys; sys.path[:] = filter(None, sys.path); from tfconf.cli.main import main; sys.exit(main())"
_GRACE_SECONDS = 1


def run(profile: str, command: Sequence[str], pattern: re.Pattern[str] | None, change: Change, limit: float) -> Run:
    words = [sys.executable, "-c", _TFCONF, "apply", profile, *(f"--set={one}" for one in assignments(change))]
    with tempfile.TemporaryFile() as log:  # a pipe would stay open for as long as any stray child lives
        began = time.monotonic()
        job = subprocess.Popen(
            [*words, "--", *command], stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        timer = threading.Timer(limit, _end, [job])  # wait(timeout) polls, which would blur the time
        try:
            timer.start()
            code = job.wait()
            seconds = time.monotonic() - began
        finally:
            timer.cancel()
            _end(job)
        log.seek(0)
        text = log.read().decode(errors="replace")

    tail = " | ".join(text.strip().splitlines()[-3:])[-600:]
    if seconds >= limit:
        return Run(seconds, failure=f"did not finish in {limit:.3g}s", timed_out=True)
    if code:
        return Run(seconds, failure=ending(code), last_words=tail)
    if not pattern:
        return Run(seconds, seconds)
    numbers = [match[1] for match in pattern.finditer(text)]
    if not numbers:
        return Run(seconds, failure=f"printed nothing that matches {quoted(pattern.pattern)}", last_words=tail)
    with contextlib.suppress(ValueError, TypeError):
        if math.isfinite(score := float(numbers[-1])):
            return Run(seconds, score)
    return Run(seconds, failure=f"printed {quoted(numbers[-1] or '')}, which is not a finite number", last_words=tail)


def _end(job: subprocess.Popen[bytes]) -> None:
    """The job and all that it started. A launcher gets a moment to end workers that have groups of their own."""
    if sys.platform == "win32":
        job.kill()
        return
    with contextlib.suppress(ProcessLookupError, PermissionError):
        try:
            os.killpg(job.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(_GRACE_SECONDS)
        finally:
            os.killpg(job.pid, signal.SIGKILL)
