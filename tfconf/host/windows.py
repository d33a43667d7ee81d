"""The calls into Windows that Python's own modules lack."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Mapping
from ctypes import wintypes
from typing import IO, Any

assert sys.platform == "win32"

_EXTENDED_LIMIT_INFORMATION = 9
_BREAKAWAY_OK, _KILL_ON_JOB_CLOSE = 0x800, 0x2000
_MAY_ASSIGN = 0x100 | 0x1  # These rights are PROCESS_SET_QUOTA and PROCESS_TERMINATE.
_THIS_PROCESS = wintypes.HANDLE(-1)

_kernel = ctypes.WinDLL("kernel32")  # The shared `ctypes.windll` belongs to the program, which may declare other types.
_kernel.CreateJobObjectW.restype = _kernel.GetModuleHandleW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE


class _MemoryStatus(ctypes.Structure):
    """This is MEMORYSTATUSEX."""

    _fields_ = (
        ("length", wintypes.DWORD),
        ("load", wintypes.DWORD),
        ("total", ctypes.c_uint64),
        ("available", ctypes.c_uint64),
        ("page_file_and_address_space", ctypes.c_uint64 * 5),
    )


class _JobLimits(ctypes.Structure):
    """This is JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are used."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set_limits", ctypes.c_size_t * 2),
        ("process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("priority_and_scheduling_classes", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory_limits_and_peaks", ctypes.c_size_t * 4),
    )


def total_and_free_ram_mib() -> tuple[int, int] | tuple[None, None]:
    status = _MemoryStatus(length=ctypes.sizeof(_MemoryStatus))
    if not _kernel.GlobalMemoryStatusEx(ctypes.byref(status)):
        return None, None
    return status.total >> 20, status.available >> 20


def is_loaded(library: str) -> bool:
    return bool(_kernel.GetModuleHandleW(library))


def run_in_our_place(command_line: str, environ: Mapping[str, str], stdout: IO[Any] | int | None = None) -> int:
    """Run a program as nearly as Windows allows as if this process had become it, and return its exit code.

    The console sends Ctrl-C to the program too, which decides what to do about it. If this process is terminated, so
    is all that the program has started. What the program leaves running when it ends by itself runs on.
    """
    earlier = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGBREAK)}
    job = _new_job()
    try:
        with subprocess.Popen(command_line, env=environ, stdout=stdout, close_fds=False) as program:
            # This process stays out of the job. In it, the program could not leave the job of a launcher such as
            # tfconf.exe, which ends all of its processes when it exits.
            handle = wintypes.HANDLE(_kernel.OpenProcess(_MAY_ASSIGN, False, program.pid))
            _kernel.AssignProcessToJobObject(job, handle)
            _kernel.CloseHandle(handle)
        code = program.returncode
    finally:
        _set_limits(job, _BREAKAWAY_OK)
        for number, handler in earlier.items():
            signal.signal(number, handler)
    return ctypes.c_int32(code).value  # A crash's code is above 2**31, and `sys.exit` takes it only as a signed number.


def end_descendants_with_this_process() -> None:
    _kernel.AssignProcessToJobObject(_new_job(), _THIS_PROCESS)  # A sandbox may refuse, and the program must still run.


def _new_job() -> wintypes.HANDLE:
    """Return a new job object. Windows ends its processes when this one, which has its handle, is gone."""
    job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
    _set_limits(job, _KILL_ON_JOB_CLOSE | _BREAKAWAY_OK)
    return job


def _set_limits(job: wintypes.HANDLE, flags: int) -> None:
    limits = _JobLimits(flags=flags)
    _kernel.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits))
