"""`tfconf capture` runs a command with no setting of ours, and prints or writes a profile of what it has set."""

import argparse
import contextlib
import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ..._boot import CAPTURE_FOLDER, CHECKED_MASK
from ..._errors import Problem, TfconfError, print_problem
from ...executor import command, message
from ...executor.handing_down import with_hook
from ...executor.inheritance import Inheritance
from ...host import cpus, mask, programs
from ...host.files import head
from .. import output
from ..output_file import OutputFile
from . import early_stop, recorder, writing

_KILLED = 128  # Shells add the signal's number to this exit code.
_NOT_SETTINGS = ("TFCONF_PATH", "TFCONF_LEASE_DIR")
_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")
_NEVER_IMPORTED = (
    "COMMAND never imported TensorFlow, so there is nothing to capture. If it does so in a container, on another host, "
    "or in a Python that ignores or replaces PYTHONPATH, run `tfconf capture -- python ...` there"
)


def run_capture(arguments: argparse.Namespace) -> int:
    file = None if arguments.output is None else OutputFile(arguments.output, "capture")
    start = command.inheritance()
    environ = _leave_active_profile(start)
    with contextlib.ExitStack() as at_end:
        isolation = None
        if arguments.stop_early:
            isolation = early_stop.isolation_for(start.context({}, arguments.command), arguments.allow, at_end)
        folder = at_end.enter_context(_folder_for_notes(start, isolation.outbox if isolation else None))
        observed = _with_observer(environ, folder)
        try:
            words = _as_a_shell_runs(arguments.command, observed)
            if arguments.stop_early:
                code = early_stop.run(words, observed, folder, isolation)
            else:
                code = _run_to_its_end(words, observed, os.path.dirname(folder))
        except OSError as error:
            problem, code = programs.cannot_run(arguments.command[0], error)
            print_problem(problem)
            return code
        has_lost_notes = not head(folder + recorder.ALL_SAVED, 1)
        processes = [recorder.Notes(**json.loads(path.read_bytes())) for path in sorted(Path(folder).glob("*.json"))]
    code = _KILLED - code if code < 0 else code
    profile, gaps = writing.of_job(processes, environ, cpus.allowed(), has_lost_notes=has_lost_notes)
    if gaps:
        output.warn(f"the profile is incomplete. {' '.join(gaps)}")
    elif not processes:
        output.warn(_NEVER_IMPORTED)
    if processes and code:
        cause = f"COMMAND ended with exit code {code}, so the profile has only what it had set by then"
        output.warn(f"{cause}; mend the job, and capture it again")
    if file and processes and not code and not gaps:
        _write(profile, file)
        return 0
    _print(profile)
    if file:
        print_problem(Problem(f"{file.path} was not written, since the capture did not work; mend that, and try again"))
        return code or 1
    return code


def _write(profile: str, file: OutputFile) -> None:
    try:
        file.write(profile)
    except TfconfError:
        _print(profile)  # The result is not lost with the file.
        raise
    print_problem(Problem(f"wrote {file.path}", severity="note"))


def _print(profile: str) -> None:
    sys.stdout.buffer.write(f"{profile}\n".encode())  # A profile is UTF-8, whatever the locale.


@contextlib.contextmanager
def _folder_for_notes(start: Inheritance, parent: str | None) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="tfconf-capture-", dir=parent, ignore_cleanup_errors=True) as outer:
        notes, all_saved = Path(outer, "notes"), Path(outer, "notes" + recorder.ALL_SAVED)
        notes.mkdir(0o700)
        (notes / recorder.MODULES_FILE).write_text(json.dumps(start.modules), encoding="utf-8")
        all_saved.write_text("yes")
        all_saved.chmod(0o622)
        os.chmod(outer, 0o711)
        yield str(notes)


def _leave_active_profile(start: Inheritance) -> dict[str, str]:
    """Undo an outer tfconf's affinity, and return the environment without its changes and without any profile."""
    environ = dict(start.users_environ)
    ignored = [name for name in sorted(environ) if name.startswith("TFCONF_") and name not in _NOT_SETTINGS]
    active = [name for name in ignored if environ[name]]
    if outer := start.outer:
        active.append("the profile of an outer `tfconf apply`")
        if outer.cpus and outer.cpus[1] == start.cpus:
            os.sched_setaffinity(0, outer.cpus[0])
    if active:
        cause = f"ignoring {', '.join(active)}, since capture shows what COMMAND sets by itself"
        output.warn(f"{cause}; add those settings to the captured profile if the job needs them")
    environ = {name: text for name, text in environ.items() if name not in (*ignored, message.VARIABLE)}
    return environ | _keeping_own_cards(start)


def _keeping_own_cards(start: Inheritance) -> dict[str, str]:
    """Return the variables that hand down the job's lease, or its GPUs from Spark, without any setting."""
    outer = start.outer
    if not outer or not (outer.lease or outer.assigned_gpus):
        return {}
    bare = outer._replace(settings={}, inputs={}, variables={}, cpus=None, worker=None, seats=())
    kept = {name: start.environ[name] for name in (mask.VARIABLE, CHECKED_MASK) if name in start.environ}
    return kept | {message.VARIABLE: message.encode(bare)}


def _with_observer(environ: Mapping[str, str], folder: str) -> dict[str, str]:
    return {**with_hook(environ), CAPTURE_FOLDER: folder}


def _as_a_shell_runs(words: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    """Return the command with its program's path, and with `sh` before a script that has no #! line.

    Raise OSError if it cannot be run, since tune's runner would take that for a failure of its own.
    """
    programs.check(words, environ)
    if not (program := programs.find(words[0], environ)):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    start = head(program, 128)
    is_plain_text = os.name == "posix" and not start.startswith(b"#!") and b"\0" not in start
    shell = ["/bin/sh"] if is_plain_text and os.access(program, os.R_OK) else []
    return [*shell, program, *words[1:]]


def _run_to_its_end(words: Sequence[str], environ: Mapping[str, str], folder: str) -> int:
    """Run COMMAND with its stdout on stderr, and return its exit code, which is negative if a signal ended it."""
    stdout = sys.stderr or subprocess.DEVNULL
    if sys.platform == "win32":
        from ...host import windows

        return windows.run_in_our_place(programs.windows_command_line(words, environ), environ, stdout)
    with _relaying_signals(folder) as relay_to:
        job = subprocess.Popen(words, env=environ, stdout=stdout, close_fds=False)
        relay_to(job.pid)
        return job.wait()


@contextlib.contextmanager
def _relaying_signals(folder: str) -> Iterator[Callable[[int], None]]:
    """Leave it to the job how to answer a signal. Yield the function that is told the job's pid."""
    # A signal that is ignored, as under nohup, must stay so for the job.
    numbers = [one for one in signal.Signals if one.name in _PASSED_ON and signal.getsignal(one) != signal.SIG_IGN]
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # The relay inherits this mask.
    # Its command line must not name tfconf, or `pkill -f tfconf` would look like a signal to the whole group.
    words = [os.path.realpath(sys.executable), "-I", "-S", "signal_relay.py", str(reading)]
    relay = subprocess.Popen(words, cwd=Path(__file__).parent, stdin=subprocess.PIPE, pass_fds=[reading])
    earlier_handlers = {number: signal.signal(number, lambda number, frame: None) for number in numbers}
    signal.set_wakeup_fd(writing)
    signal.pthread_sigmask(signal.SIG_SETMASK, earlier_mask)

    def relay_to(pid: int) -> None:
        assert relay.stdin
        with relay.stdin:
            relay.stdin.write(os.fsencode(f"{pid} {folder}"))

    try:
        yield relay_to
    finally:
        with relay:
            relay.kill()
        signal.set_wakeup_fd(-1)
        os.close(reading)
        os.close(writing)
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
