"""Writes a file so that it appears whole or not at all."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import BinaryIO


def write_atomically(path: str, content: bytes, mode: int = 0o666) -> None:
    """Create or replace a file, keeping the permissions of one that is replaced. Raise OSError on failure."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.tmp")
    try:
        try:
            _write_then_name(draft, content, mode)
        except (OSError, AttributeError):  # Only Linux has nameless files, and not on NFS.
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
                _write_to_disk(file, content)
        with contextlib.suppress(FileNotFoundError):
            os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)


def _write_then_name(path: str, content: bytes, mode: int) -> None:
    """Write to a file that has no name until it is complete, so that a kill leaves nothing behind."""
    with open(os.open(os.path.dirname(path) or os.curdir, os.O_TMPFILE | os.O_WRONLY, mode), "wb") as file:
        _write_to_disk(file, content)
        # Python follows the link in /proc only when it is given a folder's descriptor, though that is then ignored.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())


def _write_to_disk(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())
