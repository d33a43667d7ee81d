"""This program runs one job, times it, and ends all that it started: `supervisor.py SECONDS COMMAND...`.

It ends the job after SECONDS, or when its own stdin closes, which `tune` causes on purpose or by dying. The job's
output goes to stderr. Its exit code and its duration in seconds go to stdout.

It is a separate process so that it can kill all of its children, since they all come from the job. `tune` itself may
have inherited other children from the shell that started it. It needs only the standard library.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import runpy
import signal
import subprocess
import sys
import threading
import time

_GRACE_SECONDS = 1
_PR_SET_CHILD_SUBREAPER = 36


def main(limit: float, command: list[str]) -> None:
    if sys.platform == "linux":  # This makes the job's orphans children of this process, where they can be found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    if sys.platform == "win32":
        windows = runpy.run_path(os.path.join(os.path.dirname(os.path.dirname(__file__)), "host", "windows.py"))
        windows["end_descendants_with_this_process"]()
    began = time.monotonic()
    job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, start_new_session=True)
    stop_requested = threading.Event()

    def watch_stdin() -> None:
        os.read(0, 1)
        stop_requested.set()

    def stop_job_when_due() -> None:
        stop_requested.wait(limit)
        _signal_group(job, force=False)
        time.sleep(_GRACE_SECONDS)  # A launcher needs time to end its workers, also on other hosts.
        _signal_group(job, force=True)

    for task in (watch_stdin, stop_job_when_due):
        threading.Thread(target=task, daemon=True).start()
    code = _wait(job)
    seconds = time.monotonic() - began
    _signal_group(job, force=True)
    if sys.platform == "linux":
        _kill_orphans()
    print(code, seconds)


def _wait(job: subprocess.Popen[bytes]) -> int:
    """Return the job's exit code. Reap orphans meanwhile, since the job may be waiting for one to disappear."""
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
    """Kill this process's children until none is left. The children of a killed process become children of this one."""
    while True:
        ended = [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if _kill_if_child(pid)]
        if not ended:
            return


def _kill_if_child(pid: int) -> bool:
    """Kill and reap a process if it is our child, and return whether it was. Its id cannot be reused until then."""
    try:
        if os.waitpid(pid, os.WNOHANG)[0] == 0:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    except (ChildProcessError, PermissionError):  # It is not our child, or sudo has given it to another user.
        return False
    return True


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
