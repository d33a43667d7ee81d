"""Runs the user's command once, under `tfconf apply` and the supervisor."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

from .._errors import TfconfError
from ..host.children import ending
from . import job_output, supervisor
from .candidates import Change, assignments

# Unlike `python -m`, this keeps modules in the working folder from shadowing ours.
_TFCONF = "import sys; sys.path[:] = filter(None, sys.path); from tfconf.cli.main import main; sys.exit(main())"
_POLL_SECONDS = 0.1


class Job(NamedTuple):
    """The command to tune, and its profile. With no profile, `tfconf apply` chooses one as usual."""

    profile: str | None
    command: Sequence[str]


class Finished(NamedTuple):
    """A run that is over. `output` holds the job's stdout and stderr."""

    code: int
    seconds: float
    output: IO[bytes]


@contextlib.contextmanager
def run(
    job: Job,
    change: Change,
    limit: float,
    variables: Mapping[str, str],
    should_stop: Callable[[], bool] | None = None,
) -> Iterator[Finished]:
    """Run the job until it ends, `limit` seconds pass or `should_stop` says so. All that it started is then gone."""
    profile = [] if job.profile is None else [job.profile]
    overrides = [f"--set={assignment}" for assignment in assignments(change)]
    apply = [sys.executable, "-c", _TFCONF, "apply", *profile, *overrides, "--", *job.command]
    with tempfile.TemporaryFile() as output:  # A pipe would slow the job down to the pace of our reading.
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__, str(limit), *apply],
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # On Windows this keeps Ctrl-C from it.
        )
        try:
            _wait(process, should_stop)
        finally:
            report, _ = process.communicate()  # This closes the supervisor's stdin, which tells it to end the job.
        if process.returncode:
            cause = f"the process that watches the job {ending(process.returncode)}, so the job may still be running"
            raise TfconfError(f"{cause}; end it, and try again. The last output: {job_output.last_lines(output)}")
        code, seconds = report.split()
        yield Finished(int(code), float(seconds), output)


def _wait(process: subprocess.Popen[bytes], should_stop: Callable[[], bool] | None) -> None:
    if not should_stop:
        process.wait()
        return
    while process.poll() is None and not should_stop():
        time.sleep(_POLL_SECONDS)
