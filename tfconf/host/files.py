"""This module reads small files such as the kernel's, writes a file whole, and finds the mount that holds a path."""

import contextlib
import os
import re
import stat
import sys
from typing import BinaryIO, NamedTuple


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


class Mount(NamedTuple):
    point: str
    top: str  # This folder of the file system shows at the mount point.
    kind: str
    options: list[str]  # These are the mount's own options, and those of its file system.


def mount_table(root: str = "/") -> list[Mount]:
    """Return the mounts, of which a later one may cover an earlier one."""
    lines = re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) (\S+) .*?- (\S+) \S* (\S+)$", read(root, "/proc/self/mountinfo"), re.M
    )
    return [
        Mount(_unescaped(point), _unescaped(top), kind, f"{own_options},{options}".split(","))
        for top, point, own_options, kind, options in lines
    ]


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def mount_holding(path: str, mounts: list[Mount]) -> Mount:
    """Return the mount on which a real path lies."""
    around = (mount for mount in reversed(mounts) if is_within(path, mount.point))
    return max(around, key=lambda mount: len(mount.point), default=Mount("/", "/", "", []))


def _unescaped(field: str) -> str:
    """Undo the octal escapes that the table uses for spaces and the like."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def write_atomically(path: str, content: bytes, mode: int = 0o666) -> None:
    """Write a file whole or not at all, keeping the permissions of one that is replaced. Raise OSError on failure."""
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
