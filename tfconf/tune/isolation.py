"""Decides what the layer of each run covers, and says how it has got in a job's way."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO

from .._errors import TfconfError
from ..handoff import seating
from ..host import lease_files, mounts
from ..host.files import entries
from ..locks import lock_files, marks
from ..plan.context import Context
from . import job_output, scratch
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
_FIXES = {
    errno.EROFS: f"name that folder in the command or in a variable, so that the layer covers it, or {_ALLOW_WRITES}",
    errno.EOVERFLOW: f"the layer cannot take a file or folder of another user or group; {_ALLOW_WRITES}",
    errno.EXDEV: f"the layer cannot move that in one step; use shutil.move, or {_ALLOW_WRITES}",
    errno.ENOSPC: _USE_A_LARGER_DISK,
}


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
            scratch.remove(storage)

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


def failed_write(output: IO[bytes]) -> str | None:
    """Quote the line in which a job says that the layer has refused a write, and add the fix."""
    fixes = {os.strerror(number): fix for number, fix in _FIXES.items()}
    match = job_output.last_match(output, re.compile("|".join(map(re.escape, fixes))))
    if not match:
        return None
    start_of_line = match.string[: match.start()].rpartition("\n")[2][-300:]
    line = start_of_line + match.string[match.start() :].partition("\n")[0][:300]
    return f'a write failed in the run: "{line.strip()}"; {fixes[match[0]]}'


def _folders_of(context: Context) -> list[str]:
    """Return the real folders that a job may well write in: the usual ones, and all that it is told of."""
    here, home = os.getcwd(), os.path.expanduser("~")
    links = [path for folder in (here, home) for name in entries(folder) if os.path.islink(path := f"{folder}/{name}")]
    below = [
        mount.point for mount in mounts.table() for top in {here, home} - {"/"} if mounts.is_within(mount.point, top)
    ]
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
        for name in [marks.BOARD, *(lease_files.file_name(card.uuid) for card in cards if card.uuid)]:
            with contextlib.suppress(OSError):
                os.close(lock_files.open_plain(folder_fd, name))
    return [lease_files.folder_path(chosen)]
