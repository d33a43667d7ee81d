"""`tfconf capture` runs a command with no setting of ours, and prints a profile of what it has set."""

from __future__ import annotations

import argparse
import contextlib
import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .. import observers
from .._errors import Problem, print_problem
from ..entry import command
from ..handoff import message
from ..handoff.inheritance import Inheritance, with_hook
from ..host import cpus, mask, programs
from ..observers import capture, capture_recorder
from . import capture_profile

_CANNOT_RUN, _NOT_FOUND, _KILLED = 126, 127, 128  # Shells use the same exit codes, and add the signal to the last.
_NOT_SETTINGS = ("TFCONF_PATH", "TFCONF_LEASE_DIR")
_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SENT_BY_THE_TERMINAL = ("SIGINT", "SIGQUIT")  # COMMAND gets these by itself, and must not get them twice.
_NEVER_IMPORTED = (
    "COMMAND never imported TensorFlow, so there is nothing to capture. If it does so in a container, on another host, "
    "or in a Python that ignores or replaces PYTHONPATH, run `tfconf capture -- python ...` there"
)


def run(arguments: argparse.Namespace) -> int:
    start = command.inheritance()
    environ = _leave_active_profile(start)
    with tempfile.TemporaryDirectory(prefix="tfconf-capture-", ignore_cleanup_errors=True) as folder:
        Path(folder, capture_recorder.MODULES_FILE).write_text(json.dumps(start.modules), encoding="utf-8")
        try:
            code = _run_to_its_end(arguments.command, _with_observer(environ, folder))
        except OSError as error:
            fix = "check its name, its permissions and PATH"
            print_problem(Problem(f"cannot run {arguments.command[0]}: {error.strerror}; {fix}"))
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        processes = [json.loads(file.read_bytes()) for file in sorted(Path(folder).glob("*.json"))]
        profile = capture_profile.of_job(processes, environ, cpus.allowed(), folder)
    if not processes:
        _warn(_NEVER_IMPORTED)
    elif code:
        _warn(f"COMMAND ended with exit code {code}, so the profile has only what it had set by then")
    sys.stdout.buffer.write(f"{profile}\n".encode())  # A profile is UTF-8, whatever the locale.
    return code


def _warn(text: str) -> None:
    print_problem(Problem(text).as_warning())


def _leave_active_profile(start: Inheritance) -> dict[str, str]:
    """Undo an outer tfconf's affinity, and return the environment without its changes and without any profile."""
    environ = dict(start.users_environ)
    ignored = [name for name in sorted(environ) if name.startswith("TFCONF_") and name not in _NOT_SETTINGS]
    active = [name for name in ignored if environ[name]]
    if outer := start.outer:
        active.append("the profile of an outer `tfconf apply`")
        if outer.lease and mask.VARIABLE in start.environ:  # The other cards may be leased by other jobs.
            environ[mask.VARIABLE] = start.environ[mask.VARIABLE]
        if outer.cpus and outer.cpus[1] == start.cpus:
            os.sched_setaffinity(0, outer.cpus[0])
    if active:
        _warn(f"ignoring {', '.join(active)}, since capture shows what COMMAND sets by itself")
    return {name: text for name, text in environ.items() if name not in (*ignored, message.VARIABLE)}


def _with_observer(environ: Mapping[str, str], folder: str) -> dict[str, str]:
    return {**with_hook(environ), observers.VARIABLE: "capture", capture.FOLDER_VARIABLE: folder}


def _run_to_its_end(words: Sequence[str], environ: Mapping[str, str]) -> int:
    """Run COMMAND with its stdout on stderr, and return its exit code as a shell would give it."""
    stdout = sys.stderr or subprocess.DEVNULL
    if sys.platform == "win32":
        from ..host import windows

        return windows.run_in_our_place(programs.windows_command_line(words, environ), environ, stdout)

    def start(*program: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen([*program, *words[1:]], env=environ, stdout=stdout, close_fds=False)

    jobs: list[subprocess.Popen[bytes]] = []
    with _outliving(jobs):
        program = programs.find(words[0], environ) or words[0]
        try:
            jobs.append(start(program))
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            jobs.append(start("/bin/sh", program))  # A shell runs a script with no #! line this way.
        code = jobs[0].wait()
    return _KILLED - code if code < 0 else code


@contextlib.contextmanager
def _outliving(jobs: Sequence[subprocess.Popen[bytes]]) -> Iterator[None]:
    """Leave it to the job how to answer a signal, so that this process can still print what it saw."""

    def pass_on(number: int, frame: object) -> None:
        if signal.Signals(number).name in _PASSED_ON:
            for job in jobs:
                job.send_signal(number)

    numbers = [getattr(signal, name) for name in (*_PASSED_ON, *_SENT_BY_THE_TERMINAL)]
    # A signal that is ignored, as under nohup, must stay so for the job.
    earlier = {one: signal.signal(one, pass_on) for one in numbers if signal.getsignal(one) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
