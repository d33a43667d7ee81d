"""This program gives the job of `tfconf capture` each signal once, and kills it if `capture` is killed.

A terminal, `timeout` and schedulers signal a whole group of processes, and `kill` signals one. The receiver cannot tell
which it was. This program is in the same group, and has the signals blocked: one that reaches it has reached the job.

Its argument is a descriptor on which `capture` writes each signal that it gets, as one byte. Its stdin has the job's
pid, and then the folder of notes.
"""

import contextlib
import os
import shutil
import signal
import sys
import time

_SAME_EVENT_SECONDS = 0.1  # `timeout`, for one, signals `capture` first and the group a moment later.


def relay(signals_of_capture: int, job: int, folder: str) -> None:
    last_sent_to_group: dict[int, float] = {}
    while received := os.read(signals_of_capture, 1):
        [number] = received
        is_same_event = time.monotonic() - last_sent_to_group.get(number, -1) < _SAME_EVENT_SECONDS
        is_for_group = signal.sigtimedwait([number], 0 if is_same_event else _SAME_EVENT_SECONDS)
        if is_for_group:
            last_sent_to_group[number] = time.monotonic()
        has_left_group = os.getpgid(job) != os.getpgrp()
        if not is_same_event and (has_left_group or not is_for_group):
            os.kill(job, number)
    # `capture` is gone. Had the job ended first, `capture` would have ended this program.
    os.kill(job, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    pid, _, folder = os.fsdecode(sys.stdin.buffer.read()).partition(" ")
    if folder:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # The job has ended, or changed its user.
            relay(int(sys.argv[1]), int(pid), folder)
