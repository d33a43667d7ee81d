"""The kernel's small text files, under a root that tests can move."""

from __future__ import annotations

import os


def read(root: str, path: str, most_bytes: int = -1) -> str:
    """The text, or "" where there is no such file."""
    try:
        with open(os.path.join(root, path.lstrip("/")), "rb") as file:
            return os.fsdecode(file.read(most_bytes)).strip()
    except OSError:
        return ""


def entries(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def absolute(path: str) -> str:
    """In a deleted working folder, a relative path leads nowhere."""
    try:
        return os.path.abspath(path)
    except OSError:
        return os.path.join(os.devnull, path)
