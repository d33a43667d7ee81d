"""This module reads small files, such as the kernel's, and tolerates missing ones."""

from __future__ import annotations

import os
import re
import sys


def read(root: str, path: str, most_bytes: int = -1) -> str:
    """Return the text of `path` under `root`, or "" if it cannot be read. Tests give another root than "/".

    Only a plain file is read. A pipe could make the job wait for ever, and what is read from it is lost to its reader.
    """
    try:
        whole_path = _checked(os.path.join(root, path.lstrip("/")))
        if not os.path.isfile(whole_path):
            return ""
        with open(whole_path, "rb") as file:
            return file.read(most_bytes).decode(sys.getfilesystemencoding(), "surrogateescape").strip()
    except OSError:
        return ""


def entries(folder: str) -> list[str]:
    """Return the sorted names in a folder, or none if it cannot be read."""
    try:
        return sorted(os.listdir(_checked(folder)))
    except OSError:
        return []


def link(path: str) -> str:
    """Return what a symbolic link holds, or "" if it cannot be read."""
    try:
        return os.readlink(_checked(path))
    except OSError:
        return ""


def _checked(path: str) -> str:
    """Return the path, unless it is in /proc or /sys on another system than Linux, where those mean something else."""
    if sys.platform != "linux" and re.match(r"/(proc|sys)(/|$)", path):
        raise FileNotFoundError(path)
    return path


def absolute(path: str) -> str:
    """Return the absolute path. If the working folder has been deleted, return one that cannot exist."""
    try:
        return os.path.abspath(path)
    except OSError:
        return os.path.join(os.devnull, path)
