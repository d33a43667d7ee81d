"""Puts this process under a layer, which takes whatever it and its children write.

Each file system that the job is likely to write on is covered with overlays, and all the others become read-only. An
overlay also hides the sockets in it, so the job cannot have a daemon such as Docker's write for it.
"""

import contextlib
import ctypes
import os
import re
import shutil
import socket
import stat
import struct
import tempfile
from pathlib import Path
from typing import NamedTuple

from ...host.files import entries, is_within, mount_holding, mount_table

_SHARED_MEMORY = "/dev/shm"
_MOST_BYTES_TO_COPY = 32 << 20

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_SYS_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


class Layer(NamedTuple):
    """What a run may do. Every path is a real one."""

    storage: str  # This empty folder takes the writes.
    folders: list[str]  # The job may write in these, and elsewhere on their file systems.
    originals: list[str]  # The job reads these folders with no overlay, so that their locks and sockets work.
    outbox: str  # What the job writes in this folder is kept.
    own_network: bool


def enter(layer: Layer) -> None:
    """Put this process under the layer, or raise OSError. It must have no other thread."""
    working_folder = os.getcwd()
    folders = [folder for folder in layer.folders if os.path.isdir(f"{folder}/.")]  # This wakes an automounter.
    _enter_namespaces(own_network=layer.own_network)
    uncovered = {path: _lasting_name(path) for path in (*layer.originals, layer.outbox) if os.path.isdir(path)}

    os.chdir(layer.storage)  # An overlay will cover its path, so all that is stored there has a relative name.
    covering = _Covering(folders)
    covering.cover_file_systems()
    _mount("tmpfs", layer.storage)  # The job must not wander into its own layer.

    _set_attributes("/", _AT_RECURSIVE, to_set=_MOUNT_ATTR_RDONLY)
    for point in ["/proc", *covering.points]:
        _make_writable(point)
    for path, source in uncovered.items():
        _bind(source, path)
    _make_writable(layer.outbox)
    os.chdir(working_folder)


def _lasting_name(folder: str) -> str:
    """Return a name that leads to this folder even once it is covered, and that has no character to escape."""
    return f"/proc/self/fd/{os.open(folder, os.O_PATH)}"


class _Covering:
    """Covers file systems with mounts that keep what is written in the working folder. `points` lists those mounts."""

    def __init__(self, folders: list[str]) -> None:
        self.points: list[str] = []
        self._folders, self._mounts = folders, mount_table()
        self._mount_points = {mount.point for mount in self._mounts}

    def cover_file_systems(self) -> None:
        _mount_overlay(_new_folder(), _new_folder(), [])  # This raises if the storage is unfit for an overlay.
        _mount("tmpfs", memory := _new_folder())
        holding = [mount_holding(folder, self._mounts) for folder in self._folders]
        for point in sorted({mount.point for mount in holding if "ro" not in mount.options}, reverse=True):
            self._cover(point, memory if point == _SHARED_MEMORY else os.curdir)

    def _cover(self, folder: str, storage: str) -> None:
        """Cover a folder whole. The kernel forbids that if there are mounts below it, so then cover its parts."""
        inside = [path for path in self._folders if path != folder and is_within(path, folder)]
        ways_down = [os.path.relpath(path, folder) for path in inside]
        with contextlib.suppress(OSError):  # What cannot be covered stays read-only.
            if not any(point != folder and is_within(point, folder) for point in self._mount_points):
                _mount_overlay(folder, _new_folder(storage), ways_down)
                self.points.append(folder)
                return
            for name in {*entries(folder), *(way.partition("/")[0] for way in ways_down)}:
                path = os.path.join(folder, name)
                if path not in self._mount_points and not os.path.islink(path) and os.path.isdir(f"{path}/."):
                    self._cover(path, storage)
            if folder in self._folders and folder != "/":
                _mount_copy(folder, _new_folder(storage))
                self.points.append(folder)


def _new_folder(storage: str = os.curdir) -> str:
    return os.path.join(storage, os.path.basename(tempfile.mkdtemp(dir=storage)))


def _mount_overlay(folder: str, store: str, ways_down: list[str]) -> None:
    """Mount an overlay on the folder, and keep its changes in `store`.

    The kernel cannot copy a folder of another user or group into the layer. So those on the way down to the job's own
    folders are made here.
    """
    upper, work = os.path.join(store, "upper"), os.path.join(store, "work")
    for path in (work, upper, *(os.path.join(upper, way) for way in ways_down)):
        os.makedirs(path, exist_ok=True)
    for made, _, _ in os.walk(upper, topdown=False):
        _copy_rights(os.path.join(folder, os.path.relpath(made, upper)), made)
    lower = os.open(folder, os.O_PATH)
    try:
        # `volatile` keeps the end of a run from waiting for the disk.
        options = f"lowerdir=/proc/self/fd/{lower},upperdir={upper},workdir={work},userxattr,volatile"
        _mount("overlay", folder, options)
    finally:
        os.close(lower)


def _mount_copy(folder: str, copy: str) -> None:
    """Mount a copy of a folder's top level on it. Small files are copied, and all else is mounted there as it is."""
    with os.scandir(folder) as listing:
        found = list(listing)
    files = sorted((entry.stat().st_size, entry.path) for entry in found if entry.is_file(follow_symlinks=False))
    for entry in found:
        twin = os.path.join(copy, entry.name)
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), twin)
        elif entry.is_dir():
            os.mkdir(twin)
            _bind(entry.path, twin)
    room = _MOST_BYTES_TO_COPY
    for size, path in files:
        twin, room = os.path.join(copy, os.path.basename(path)), room - size
        if room >= 0 and os.access(path, os.R_OK | os.W_OK):
            shutil.copy2(path, twin)
        else:
            os.mknod(twin)
            _bind(path, twin)
    _copy_rights(folder, copy)
    _bind(copy, folder)


def _copy_rights(original: str, copy: str) -> None:
    """Give a folder the owner and mode of another. If it must stay this user's, give the user the same access."""
    status = os.stat(original)
    mode = stat.S_IMODE(status.st_mode)
    try:
        os.chown(copy, status.st_uid, status.st_gid)
    except OSError:
        access = sum(right for right in (os.R_OK, os.W_OK, os.X_OK) if os.access(original, right))
        mode = mode & ~stat.S_IRWXU | access << 6
    os.chmod(copy, mode)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def _enter_namespaces(*, own_network: bool) -> None:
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


def _mount(kind: str, point: str, options: str = "") -> None:
    _call("mount", kind.encode(), os.fsencode(point), kind.encode(), ctypes.c_ulong(0), options.encode())


def _bind(source: str, point: str) -> None:
    """Show a file or folder in a second place, with all the mounts below it."""
    _call("mount", os.fsencode(source), os.fsencode(point), None, ctypes.c_ulong(_MS_BIND | _MS_REC), None)


def _make_writable(point: str) -> None:
    """Make one mount writable, but not those below it."""
    _set_attributes(point, 0, to_clear=_MOUNT_ATTR_RDONLY)


def _set_attributes(point: str, flags: int, to_set: int = 0, to_clear: int = 0) -> None:
    attributes, word = struct.pack("4Q", to_set, to_clear, 0, 0), ctypes.c_long
    arguments = word(_AT_FDCWD), os.fsencode(point), word(flags), attributes, word(len(attributes))
    _call("syscall", word(_SYS_MOUNT_SETATTR), *arguments, name="mount_setattr")


def _call(function: str, *arguments: object, name: str = "") -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name or function}: {os.strerror(number)}")
