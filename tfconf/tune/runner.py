"""Runs the user's command once, under `tfconf apply` and the supervisor."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

from .._errors import TfconfError
from ..host.children import ending
from ..plan.context import Context
from . import job_output, scratch
from .candidates import Change, assignments
from .isolation import Isolation, sign_of_hindrance
from .supervisor import Order, Receipt

# Unlike `python -m`, this keeps modules in the working folder from shadowing ours.
_TFCONF = "import sys; sys.path[:] = filter(None, sys.path); from tfconf.cli.main import main; sys.exit(main())"
_SUPERVISOR = "import sys; sys.path.append(sys.argv[1]); from tfconf.tune.supervisor import main; main()"
_PACKAGES = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_POLL_SECONDS = 0.1
_TRIAL_SECONDS = 60


class NoLayer(TfconfError):
    """The system has refused to make a layer, so the job was not started."""


class Job(NamedTuple):
    """The command to tune, and its profile. With no profile, `tfconf apply` chooses one as usual."""

    profile: str | None
    command: Sequence[str]
    isolation: Isolation | None = None  # Without it, a run changes the real files.


class Finished(NamedTuple):
    """A run that is over. `output` holds the job's stdout and stderr."""

    code: int
    seconds: float
    output: IO[bytes]
    hindrance: str | None  # The layer was seen to get in the job's way, whatever the job has printed.


def working_isolation(context: Context, own_network: bool, at_end: contextlib.ExitStack) -> Isolation:
    """Try an empty run in each place that could hold the layers, and use the first where it works."""
    if sys.platform != "linux":
        raise NoLayer("that needs Linux")
    if context.placement.work_is_elsewhere:
        raise NoLayer(f"{context.command[0]} may start the job on other hosts")
    cause = "no temporary folder is writable"
    for place in scratch.places():
        try:
            with contextlib.ExitStack() as unless_it_works:
                folder = unless_it_works.enter_context(scratch.folder_in(place))
                isolation = Isolation(context, folder, own_network=own_network)
                with _supervised([sys.executable, "-I", "-S", "-c", ""], isolation, _TRIAL_SECONDS, {}):
                    at_end.push(unless_it_works.pop_all())
                    return isolation
        except OSError as error:
            cause = f"{place} cannot hold a layer ({error.strerror})"
        except NoLayer as refusal:
            cause = f"{refusal}, as Docker and Ubuntu 24.04 do by default"
    raise NoLayer(cause)


def run(
    job: Job,
    change: Change,
    limit: float,
    variables: Mapping[str, str],
    should_stop: Callable[[], bool] | None = None,
) -> contextlib.AbstractContextManager[Finished]:
    """Run the job until it ends, `limit` seconds pass or `should_stop` says so. All that it started is then gone."""
    profile = [] if job.profile is None else [job.profile]
    overrides = [f"--set={assignment}" for assignment in assignments(change)]
    apply = [sys.executable, "-c", _TFCONF, "apply", *profile, *overrides, "--", *job.command]
    return _supervised(apply, job.isolation, limit, variables, should_stop)


@contextlib.contextmanager
def _supervised(
    command: Sequence[str],
    isolation: Isolation | None,
    limit: float,
    variables: Mapping[str, str],
    should_stop: Callable[[], bool] | None = None,
) -> Iterator[Finished]:
    with tempfile.TemporaryFile() as output:  # A pipe would slow the job down to the pace of our reading.
        with isolation.new_layer() if isolation else contextlib.nullcontext() as layer:
            receipt = _call_supervisor(Order(command, limit, layer), variables, output, should_stop)
            hindrance = layer and sign_of_hindrance(layer, receipt.has_failed_to_connect)
        if receipt.refusal:
            raise NoLayer(f"the system refuses a user namespace with overlays ({receipt.refusal})")
        yield Finished(receipt.code, receipt.seconds, output, hindrance)


def _call_supervisor(
    order: Order, variables: Mapping[str, str], output: IO[bytes], should_stop: Callable[[], bool] | None
) -> Receipt:
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _SUPERVISOR, _PACKAGES],
        env={**os.environ, **variables},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=output,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # On Windows this keeps Ctrl-C from it.
    )
    try:
        assert process.stdin
        process.stdin.write(f"{json.dumps(order)}\n".encode())
        process.stdin.flush()
        _wait(process, should_stop)
    finally:
        reply, _ = process.communicate()  # This closes the supervisor's stdin, which tells it to end the job.
    if process.returncode:
        cause = f"the process that watches the job {ending(process.returncode)}, so the job may still be running"
        raise TfconfError(f"{cause}; end it, and try again. The last output: {job_output.last_lines(output)}")
    return Receipt(*json.loads(reply))


def _wait(process: subprocess.Popen[bytes], should_stop: Callable[[], bool] | None) -> None:
    if not should_stop:
        process.wait()
        return
    while process.poll() is None and not should_stop():
        time.sleep(_POLL_SECONDS)
