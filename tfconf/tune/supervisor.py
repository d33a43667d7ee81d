"""A program that runs one job, times it, and leaves nothing of it behind: `supervisor.py SECONDS COMMAND...`.

It ends the job after SECONDS, or when its own stdin closes, as it does if `tune` dies. The job's output goes to
stderr, and stdout gets the job's exit code and its seconds.

It is a process of its own because it adopts orphans. Here each of them descends from the job, whereas `tune` may have
inherited children from the shell that started it. It needs only the standard library.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

_GRACE_SECONDS = 1
_PR_SET_CHILD_SUBREAPER = 36


def main(limit: float, command: list[str]) -> None:
    if sys.platform == "linux":  # a daemon then becomes our child, not init's, so it can still be found
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    began = time.monotonic()
    job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, start_new_session=True)
    unwanted = threading.Event()

    def watch_stdin() -> None:
        os.read(0, 1)
        unwanted.set()

    def stop_in_time() -> None:
        unwanted.wait(limit)
        _signal_group(job, force=False)
        time.sleep(_GRACE_SECONDS)  # for a launcher to end its workers, on other hosts too
        _signal_group(job, force=True)

    for task in (watch_stdin, stop_in_time):
        threading.Thread(target=task, daemon=True).start()
    code = _wait(job)
    seconds = time.monotonic() - began
    _signal_group(job, force=True)
    if sys.platform == "linux":
        _kill_orphans()
    print(code, seconds)


def _wait(job: subprocess.Popen[bytes]) -> int:
    """Orphans are reaped on the way, since the job may wait for one to vanish."""
    if sys.platform == "win32":
        return job.wait()
    while True:
        pid, status = os.wait()
        if pid == job.pid:
            return os.waitstatus_to_exitcode(status)


def _signal_group(job: subprocess.Popen[bytes], *, force: bool) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            job.kill()
        else:
            os.killpg(job.pid, signal.SIGKILL if force else signal.SIGTERM)


def _kill_orphans() -> None:
    """One generation at a time: the children of each one killed become ours."""
    while True:
        ended = [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if _kill_if_child(pid)]
        if not ended:
            return


def _kill_if_child(pid: int) -> bool:
    """Only a parent can wait for a process, and until it has, the number cannot pass to another."""
    try:
        if os.waitpid(pid, os.WNOHANG)[0] == 0:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    except (ChildProcessError, PermissionError):  # not ours, or it has become another user's through sudo
        return False
    return True


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
