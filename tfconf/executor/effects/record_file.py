"""A record appears in its folder whole, or not at all."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any


def write(folder: str, record: dict[str, Any]) -> None:
    """Raises OSError."""
    os.makedirs(folder, exist_ok=True)
    # Hosts and containers may share the folder, so the process id is not enough.
    name = f"{record['started'][:19].replace(':', '')}-{os.getpid()}-{os.urandom(4).hex()}.json"
    content = (json.dumps(record, indent=2, default=str) + "\n").encode()
    try:
        _through_nameless_file(folder, name, content)
    except (OSError, AttributeError):  # only Linux has those, and not on NFS
        _through_hidden_file(folder, name, content)


def _through_nameless_file(folder: str, name: str, content: bytes) -> None:
    """A kill leaves nothing at all."""
    with open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb") as file:
        file.write(content)
        file.flush()
        # With a folder's descriptor, even one that it ignores, link() follows the name in /proc.
        os.link(f"/proc/self/fd/{file.fileno()}", os.path.join(folder, name), src_dir_fd=file.fileno())


def _through_hidden_file(folder: str, name: str, content: bytes) -> None:
    draft = os.path.join(folder, f".{name}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(content)
        os.replace(draft, os.path.join(folder, name))
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)
