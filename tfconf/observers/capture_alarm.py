"""Tells `tfconf capture` that a process could not save its notes. It needs no file, so it works for any user."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from collections.abc import Callable, Iterator

from .._errors import Problem, print_problem


@contextlib.contextmanager
def listening(folder: str) -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether any process of the job has raised the alarm."""
    if sys.platform != "linux":
        yield lambda: False
        return
    import select

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(_address(folder))
        yield lambda: bool(select.select([listener], [], [], 0)[0])


def raise_for(folder: str, error: OSError) -> None:
    """Tell the command. The user is told directly too, since the command may be on another host."""
    cause = f"process {os.getpid()} cannot save its notes in {folder}: {error.strerror}"
    print_problem(Problem(f"the profile will be incomplete, since {cause}").as_warning())
    if sys.platform == "linux":
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(b"!", socket.MSG_DONTWAIT, _address(folder))


def _address(folder: str) -> str:
    return f"\0{os.path.basename(folder)}"  # The NUL makes it an abstract address, which is not a file.
