"""The system calls by which a process with no privileges gets mounts and a network of its own. They need Linux 5.12."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import socket
import struct
from pathlib import Path

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_SYS_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def enter(*, own_network: bool) -> None:
    """Move this process into new namespaces, with the ids that it has now. It must have no other thread."""
    pid, (wait_end, signal_end) = os.getpid(), os.pipe()
    if not (helper := os.fork()):  # Only a process that stays outside may map the ids of other users.
        try:
            os.close(signal_end)
            os.read(wait_end, 1)
            _map_ids(pid)
            os._exit(0)
        finally:
            os._exit(1)
    try:
        _call("unshare", _NEW_USERS | _NEW_MOUNTS | _NEW_IPC | (_NEW_NETWORK if own_network else 0))
    finally:
        os.close(signal_end)
        os.close(wait_end)
        _, status = os.waitpid(helper, 0)
    if status:
        raise PermissionError(0, "the user's id cannot be mapped")
    # A file system that the host mounts later would otherwise appear here, and be writable.
    _call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None)
    if own_network:
        _bring_loopback_up()


def _map_ids(pid: int) -> None:
    """Map every id to itself, so that root still reads every file. Any other user may map only its own."""
    for name, own_id in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        file = Path(f"/proc/{pid}/{name}")
        ranges = map(str.split, Path(f"/proc/self/{name}").read_text().splitlines())
        try:
            file.write_text("".join(f"{first} {first} {count}\n" for first, _, count in ranges))
        except PermissionError:
            Path(f"/proc/{pid}/setgroups").write_text("deny")
            file.write_text(f"{own_id} {own_id} 1")


def _bring_loopback_up() -> None:
    import fcntl

    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", _IFF_UP))


def has_failed_to_connect() -> bool:
    """Return whether a process in this network has found no route, or nobody listening on a port."""
    counters: dict[str, str] = {}
    with contextlib.suppress(OSError):
        for names, values in re.findall(r"(.*)\n(.*)\n", Path("/proc/self/net/snmp").read_text()):
            counters.update(zip(names.split(), values.split(), strict=False))
    return any(counters.get(name, "0") != "0" for name in ("OutNoRoutes", "AttemptFails", "NoPorts"))


def mount(kind: str, point: str, options: str = "") -> None:
    _call("mount", kind.encode(), os.fsencode(point), kind.encode(), ctypes.c_ulong(0), options.encode())


def bind(source: str, point: str) -> None:
    """Show a file or folder in a second place, with all the mounts below it."""
    _call("mount", os.fsencode(source), os.fsencode(point), None, ctypes.c_ulong(_MS_BIND | _MS_REC), None)


def make_everything_read_only() -> None:
    _set_attributes("/", _AT_RECURSIVE, to_set=_MOUNT_ATTR_RDONLY)


def make_writable(point: str) -> None:
    """Make one mount writable, but not those below it."""
    _set_attributes(point, 0, to_clear=_MOUNT_ATTR_RDONLY)


def _set_attributes(point: str, flags: int, to_set: int = 0, to_clear: int = 0) -> None:
    attributes, word = struct.pack("4Q", to_set, to_clear, 0, 0), ctypes.c_long
    arguments = word(_AT_FDCWD), os.fsencode(point), word(flags), attributes, word(len(attributes))
    _call("syscall", word(_SYS_MOUNT_SETATTR), *arguments, name="mount_setattr")


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object, name: str = "") -> None:
    if getattr(_c_library(), function)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name or function}: {os.strerror(number)}")
