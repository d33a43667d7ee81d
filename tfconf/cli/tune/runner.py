"""Runs the user's command once, under `tfconf apply`, the supervisor and a layer, and reads what it printed.

The layers of one `tune` lie in a scratch folder. That is locked while in use, so a later `tune` knows what to remove.
The output is read in pieces, so memory does not grow with its size.
"""

import codecs
import contextlib
import errno
import glob
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import platformdirs

from ..._errors import TfconfError
from ...executor import seating
from ...host.files import entries, is_within, mount_holding, mount_table
from ...host.programs import ending
from ...locks import lock_files
from ...plan.context import Context
from .candidates import Change, assignments
from .layer import Layer
from .supervisor import Order, Receipt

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
_FIXES = {
    os.strerror(errno.EROFS): f"{_NAME_THE_FOLDER}, or {_ALLOW_WRITES}",
    os.strerror(errno.EOVERFLOW): f"the layer cannot take a file or folder of another user or group; {_ALLOW_WRITES}",
    os.strerror(errno.EXDEV): f"the layer cannot move that in one step; use shutil.move, or {_ALLOW_WRITES}",
    os.strerror(errno.ENOSPC): _USE_A_LARGER_DISK,
}
_FAILED_WRITE = re.compile("|".join(map(re.escape, _FIXES)))

_PREFIX = "tfconf-tune-"

# Unlike `python -m`, this keeps modules in the working folder from shadowing ours.
_TFCONF = "import sys; sys.path[:] = filter(None, sys.path); from tfconf.cli.main import main; sys.exit(main())"
_SUPERVISOR = "import sys; sys.path.append(sys.argv[1]); from tfconf.cli.tune.supervisor import main; main()"
_PACKAGES = str(Path(__file__).absolute().parents[3])
_POLL_SECONDS = 0.1
_TRIAL_SECONDS = 60

_PIECE_BYTES = 1 << 20
# A match may be this long, including its lookahead and lookbehind. docs/tuning.md states this limit.
_LONGEST_MATCH = 1 << 16
_TAIL_BYTES = 1 << 16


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


def _sign_of_hindrance(layer: Layer, has_failed_to_connect: bool) -> str | None:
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


def _scratch_places() -> list[str]:
    """Return the folders in which a scratch folder could be made, those on a disk first."""
    usual = tempfile.gettempdir(), "/var/tmp", platformdirs.user_cache_dir(), "/dev/shm"
    writable = (os.path.realpath(place) for place in usual if os.access(place, os.W_OK | os.X_OK))
    return sorted(dict.fromkeys(writable), key=is_in_memory)


def is_in_memory(path: str) -> bool:
    return mount_holding(path, mount_table()).kind in ("tmpfs", "ramfs")


@contextlib.contextmanager
def _scratch_folder_in(place: str) -> Iterator[str]:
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
    for place in _scratch_places():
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


class NoLayer(TfconfError):
    """The system has refused to make a layer, so the job was not started."""


class Job(NamedTuple):
    """The command to tune, and its profile. With no profile, `tfconf apply` chooses one as usual."""

    profile: str | None
    command: Sequence[str]
    isolation: Isolation | None = None  # Without it, a run changes the real files.


class Finished(NamedTuple):
    """A run that is over. `output` holds the job's stdout and stderr."""

    code: int
    seconds: float
    output: IO[bytes]
    hindrance: str | None  # The layer was seen to get in the job's way, whatever the job has printed.

    def failed_write(self) -> str | None:
        """Quote the job's complaint about a write, if it is one that a layer refuses, and add the fix."""
        if not (match := last_match(self.output, _FAILED_WRITE)):
            return None
        start_of_line = match.string[: match.start()].rpartition("\n")[2][-300:]
        line = start_of_line + match.string[match.start() :].partition("\n")[0][:300]
        return f'a write failed in the run: "{line.strip()}"; {_FIXES[match[0]]}'


def working_isolation(context: Context, own_network: bool, at_end: contextlib.ExitStack) -> Isolation:
    """Try an empty run in each place that could hold the layers, and use the first where it works."""
    if sys.platform != "linux":
        raise NoLayer("that needs Linux")
    if context.placement.work_is_elsewhere:
        raise NoLayer(f"{context.command[0]} may start the job on other hosts")
    cause = "no temporary folder is writable"
    for place in _scratch_places():
        try:
            with contextlib.ExitStack() as unless_it_works:
                folder = unless_it_works.enter_context(_scratch_folder_in(place))
                isolation = Isolation(context, folder, own_network=own_network)
                with _supervised([sys.executable, "-I", "-S", "-c", ""], isolation, _TRIAL_SECONDS, {}):
                    at_end.push(unless_it_works.pop_all())
                    return isolation
        except OSError as error:
            cause = f"{place} cannot hold a layer ({error.strerror})"
        except NoLayer as refusal:
            cause = f"{refusal}, as Docker and Ubuntu 24.04 do by default"
    raise NoLayer(cause)


def run(
    job: Job,
    change: Change,
    limit: float,
    variables: Mapping[str, str],
    should_stop: Callable[[], bool] | None = None,
) -> contextlib.AbstractContextManager[Finished]:
    """Run the job until it ends, `limit` seconds pass or `should_stop` says so. All that it started is then gone."""
    profile = [] if job.profile is None else [job.profile]
    overrides = [f"--set={assignment}" for assignment in assignments(change)]
    apply = [sys.executable, "-c", _TFCONF, "apply", *profile, *overrides, "--", *job.command]
    return _supervised(apply, job.isolation, limit, variables, should_stop)


@contextlib.contextmanager
def _supervised(
    command: Sequence[str],
    isolation: Isolation | None,
    limit: float,
    variables: Mapping[str, str],
    should_stop: Callable[[], bool] | None = None,
) -> Iterator[Finished]:
    with tempfile.TemporaryFile() as output:  # A pipe would slow the job down to the pace of our reading.
        with isolation.new_layer() if isolation else contextlib.nullcontext() as layer:
            receipt = _call_supervisor(Order(command, limit, layer), variables, output, should_stop)
            hindrance = layer and _sign_of_hindrance(layer, receipt.has_failed_to_connect)
        if receipt.refusal:
            raise NoLayer(f"the system refuses a user namespace with overlays ({receipt.refusal})")
        yield Finished(receipt.code, receipt.seconds, output, hindrance)


def _call_supervisor(
    order: Order, variables: Mapping[str, str], output: IO[bytes], should_stop: Callable[[], bool] | None
) -> Receipt:
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _SUPERVISOR, _PACKAGES],
        env={**os.environ, **variables},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=output,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # On Windows this keeps Ctrl-C from it.
    )
    try:
        assert process.stdin
        process.stdin.write(f"{json.dumps(order)}\n".encode())
        process.stdin.flush()
        if not should_stop:
            process.wait()
        while should_stop and process.poll() is None and not should_stop():
            time.sleep(_POLL_SECONDS)
    finally:
        reply, _ = process.communicate()  # This closes the supervisor's stdin, which tells it to end the job.
    if process.returncode:
        cause = f"the process that watches the job {ending(process.returncode)}, so the job may still be running"
        raise TfconfError(f"{cause}; end it, and try again. The last output: {last_lines(output)}")
    return Receipt(*json.loads(reply))


def last_lines(log: IO[bytes]) -> str:
    """Return the last three lines of the output, joined into one short line."""
    log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    return " | ".join(log.read(_TAIL_BYTES).decode(errors="replace").strip().splitlines()[-3:])[-600:]


def last_match(log: IO[bytes], pattern: re.Pattern[str]) -> re.Match[str] | None:
    """Return the pattern's last match in the output, or None if it has none."""
    log.seek(0)
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    found, text, start = None, "", 0
    while True:
        piece = log.read(_PIECE_BYTES)
        text += decoder.decode(piece, final=not piece)
        # A match that begins near the end of the text may be cut short, so it is left for the next piece.
        safe_end = len(text) - _LONGEST_MATCH if piece else len(text) + 1
        for match in pattern.finditer(text, start):
            if match.start() >= safe_end:
                break
            found, start = match, match.end()
        if not piece:
            return found
        start = max(start, safe_end)
        dropped = max(start - _LONGEST_MATCH, 0)
        text, start = text[dropped:], start - dropped
