"""This process's ancestors, as Linux shows them."""

from __future__ import annotations

import os
from collections.abc import Collection

from .files import read


def first_with(names: Collection[str]) -> int:
    """The outermost ancestor that was started with these variables as they are here, or else this process.

    A terminal's own shell does not count: the jobs that a user starts from it are not one family.
    """
    wanted = {f"{name}={os.environ[name]}" for name in names if name in os.environ}
    found, parent = os.getpid(), os.getppid()
    while wanted and wanted <= set(read("/", f"/proc/{parent}/environ").split("\0")):
        status = read("/", f"/proc/{parent}/stat").rpartition(")")[2].split()
        if not status:  # it has just ended
            break
        _, grandparent, _, session, terminal = status[:5]
        if session == str(parent) and terminal != "0":
            break
        found, parent = parent, int(grandparent)
    return found
