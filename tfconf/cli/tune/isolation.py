"""Chooses what the layer of each run covers, and where it is kept.

The layers of one `tune` lie in a scratch folder. That is locked while in use, so a later `tune` knows what to remove.
"""

import contextlib
import errno
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator

import platformdirs

from ..._errors import TfconfError
from ...executor import seating
from ...host.files import entries, is_within, mount_holding, mount_table
from ...locks import lock_files
from ...plan.context import Context
from .layer import Layer

# /run holds the sockets of the host's daemons, and an overlay hides them.
_ALWAYS_COVERED = ("/", "/tmp", "/var/tmp", "/dev/shm", "/run")
# These daemons only answer questions, about users and about the GPUs.
_HARMLESS_SOCKETS = ("/run/nscd", "/run/systemd/userdb", "/var/lib/sss/pipes", "/run/nvidia-persistenced")
_KERNELS_FOLDERS = r"/(proc|sys|dev(?!/shm))(/|$)"
_NEARLY_NO_BYTES = 1 << 20

_ALLOW_WRITES = "give --allow writes, which lets every run change your real files"
_ALLOW_NETWORK = "give --allow network, which still keeps your files safe"
_USE_A_LARGER_DISK = "set TMPDIR to a folder on a larger disk"
_NAME_THE_FOLDER = "name that folder in the command or in a variable, so that the layer covers it"
FIXES = {
    os.strerror(errno.EROFS): f"{_NAME_THE_FOLDER}, or {_ALLOW_WRITES}",
    os.strerror(errno.EOVERFLOW): f"the layer cannot take a file or folder of another user or group; {_ALLOW_WRITES}",
    os.strerror(errno.EXDEV): f"the layer cannot move that in one step; use shutil.move, or {_ALLOW_WRITES}",
    os.strerror(errno.ENOSPC): _USE_A_LARGER_DISK,
}
FAILED_WRITE = re.compile("|".join(map(re.escape, FIXES)))

_PREFIX = "tfconf-tune-"


class Isolation:
    """Gives each run of a job a new layer, in a scratch folder."""

    def __init__(self, context: Context, scratch_folder: str, *, own_network: bool) -> None:
        self.scratch_folder, self._own_network = scratch_folder, own_network
        self._folders = _folders_of(context)
        self._originals = list(map(os.path.realpath, [*_HARMLESS_SOCKETS, *_prepared_lease_folder(context)]))
        self.outbox = tempfile.mkdtemp(dir=scratch_folder)

    @contextlib.contextmanager
    def new_layer(self) -> Iterator[Layer]:
        storage = tempfile.mkdtemp(dir=self.scratch_folder)
        try:
            yield Layer(storage, self._folders, self._originals, self.outbox, self._own_network)
        finally:
            _remove(storage)

    @property
    def possible_obstacles(self) -> str:
        """The advice for a job that has failed with no sign of why."""
        network = f"{_ALLOW_NETWORK}, or " if self._own_network else ""
        return f"a run is kept apart from your files and servers. If the job works by itself, {network}{_ALLOW_WRITES}"


def sign_of_hindrance(layer: Layer, has_failed_to_connect: bool) -> str | None:
    """Say how a layer that is still there has got in the job's way, and how to prevent that."""
    if shutil.disk_usage(layer.storage).free < _NEARLY_NO_BYTES:  # The job's own message may then be lost too.
        return f"what the run wrote has filled {os.path.dirname(os.path.dirname(layer.storage))}; {_USE_A_LARGER_DISK}"
    if has_failed_to_connect:
        return f"the job tried to connect, but a run has no network beyond a loopback of its own; {_ALLOW_NETWORK}"
    return None


def _folders_of(context: Context) -> list[str]:
    """Return the real folders that a job may well write in: the usual ones, and all that it is told of."""
    here, home = os.getcwd(), os.path.expanduser("~")
    links = [path for folder in (here, home) for name in entries(folder) if os.path.islink(path := f"{folder}/{name}")]
    below = [mount.point for mount in mount_table() for top in {here, home} - {"/"} if is_within(mount.point, top)]
    in_command = [part for word in context.command for part in _possible_paths(word)]
    values = [*context.environ.values(), context.value("logging.record", ""), context.value("runtime.xla_cache", "")]
    paths = {*_ALWAYS_COVERED, here, home, *links, *below, *in_command, *filter(os.path.isabs, values)}
    return sorted(folder for folder in set(map(_nearest_folder, paths)) if not re.match(_KERNELS_FOLDERS, folder))


def _possible_paths(word: str) -> list[str]:
    """Return an argument, the value of a --flag=value, and the words of a shell's script."""
    parts = [word, word.partition("=")[2], *re.split(r"""[\s=,:;'"<>]+""", word)]
    return [os.path.expanduser(part) for part in parts]


def _nearest_folder(path: str) -> str:
    """Return the real folder that the path names, or in which it would be made."""
    path = os.path.realpath(path)
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


def _prepared_lease_folder(context: Context) -> list[str]:
    """Make the empty files on which a run takes its leases, and return their folder. A lock needs no right to write."""
    cards, chosen = context.machine.driver.cards, seating.lease_folder(context)
    if not cards:
        return []
    with contextlib.suppress(TfconfError), lock_files.opened(chosen, "leases") as folder_fd:  # A run will report it.
        for name in [lock_files.BOARD, *(lock_files.file_name(card.uuid) for card in cards if card.uuid)]:
            with contextlib.suppress(OSError):
                os.close(lock_files.open_plain(folder_fd, name))
    return [lock_files.folder_path(chosen)]


def scratch_places() -> list[str]:
    """Return the folders in which a scratch folder could be made, those on a disk first."""
    usual = tempfile.gettempdir(), "/var/tmp", platformdirs.user_cache_dir(), "/dev/shm"
    writable = (os.path.realpath(place) for place in usual if os.access(place, os.W_OK | os.X_OK))
    return sorted(dict.fromkeys(writable), key=is_in_memory)


def is_in_memory(path: str) -> bool:
    return mount_holding(path, mount_table()).kind in ("tmpfs", "ramfs")


@contextlib.contextmanager
def scratch_folder_in(place: str) -> Iterator[str]:
    """Yield a new folder, and remove it afterwards."""
    folder = tempfile.mkdtemp(prefix=_PREFIX, dir=place)
    try:
        with _locked(folder) as is_locked:
            if not is_locked:  # Another `tune` has just taken it for a leftover, or this place has no locks.
                raise OSError(errno.ENOLCK, f"{folder} cannot be locked")
            yield folder
    finally:
        _remove(folder)


def remove_leftovers() -> None:
    """Remove this user's scratch folders whose `tune` was killed."""
    for place in scratch_places():
        for folder in glob.glob(os.path.join(glob.escape(place), _PREFIX + "?" * 8)):
            with _locked(folder) as is_ours:
                if is_ours:
                    _remove(folder)


def _remove(folder: str) -> None:
    """Remove a folder, though the job or the kernel has closed some of the folders in it."""
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[bool]:
    """Try to lock a folder, and yield whether it is now locked, is still there, and belongs to this user."""
    with contextlib.ExitStack() as at_end:
        try:
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            at_end.callback(os.close, fd)
            is_ours = os.fstat(fd).st_uid == os.geteuid() and lock_files.flock(fd) and os.path.isdir(folder)
        except OSError:
            is_ours = False
        yield is_ours
