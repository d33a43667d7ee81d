"""Reads a COMMAND that is a launcher: whether its work may run on other hosts, and whether the profile gets there."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from . import interpreter, names
from .files import absolute, read

MPIRUN = ("mpirun", "mpiexec", "orterun", "prterun")
_SLURM = ("srun", "sbatch")
_SCHEDULERS = (*_SLURM, "qsub", "bsub")
_REMOTE_SHELLS = ("ssh", "pdsh", "clush")
SPARK = ("spark-submit", "pyspark")
_VARIANTS = r"\.(openmpi[0-9]*|mpich[0-9]*|hydra|gforker|exe|cmd)$"  # Debian has mpirun.openmpi, for one.
# These options of the launchers take no value, or take one only in the same word. Most others take the next word.
_SWITCHES = (
    r"-[lsuvEIKOQVXZ]|--?(allow-run-as-root|exact|exclusive|kill-on-bad-exit|label|overcommit|overlap|oversubscribe"
    r"|parsable|pty|quiet|report-bindings|tag-output|unbuffered|use-hwthread-cpus|verbose)"
)
_TWO_VALUES = r"--?(g?mca|prtemca|pmixmca|g?env)"
_HOST_LISTS, _HOST_FILES = r"-H|--?hosts?", r"-f|--?(default-hostfile|hostfile|machinefile)"
_SCRIPT_BYTES = 1 << 16


class Launch(NamedTuple):
    """A command that starts work, perhaps on other hosts."""

    name: str
    options: list[tuple[str, list[str]]]  # Each of the launcher's own options is given with its values.
    program: list[str]  # Each worker runs this.

    def values(self, pattern: str) -> list[list[str]]:
        return [values for option, values in self.options if re.fullmatch(pattern, option)]

    def last_value(self, pattern: str) -> str | None:
        return next((values[0] for values in reversed(self.values(pattern)) if values), None)


def parse(command: Sequence[str]) -> Launch | None:
    """Return the parts of a command, or None if it is no launcher that is known here."""
    name = _launcher_named(command[0]) if command else None
    if not name:
        return None
    options, words = [], list(command[1:])
    while words and words[0].startswith("-"):
        option, equals, value = words.pop(0).partition("=")
        count = 2 if re.fullmatch(_TWO_VALUES, option) else 0 if equals or _is_complete(name, option) else 1
        values = [value] if equals else []
        while len(values) < count and words and not words[0].startswith("-"):
            values.append(words.pop(0))
        options.append((option, values))
    return Launch(name, options, words)


def _launcher_named(program: str) -> str | None:
    """Return the launcher that this program is. A script of the user's own may have a launcher's name, and is none."""
    name = re.sub(_VARIANTS, "", os.path.basename(program))
    is_relative_path = os.path.dirname(program) and not os.path.isabs(program)
    if name in _SCHEDULERS and is_relative_path and read("/", absolute(program), 2) == "#!":
        return None
    return name if name in (*MPIRUN, *_SCHEDULERS, *_REMOTE_SHELLS, *SPARK) else None


def _is_complete(launcher: str, option: str) -> bool:
    """Return whether the word after this option is not its value."""
    if launcher in ("qsub", "bsub", *_REMOTE_SHELLS):
        return option == "-V"
    has_attached_value = launcher in _SLURM and re.fullmatch(r"-[^-].+", option)
    return bool(has_attached_value or re.fullmatch(_SWITCHES, option)) or (launcher, option) == ("sbatch", "--wait")


def may_run_elsewhere(command: Sequence[str], environ: Mapping[str, str]) -> bool:
    """Return whether COMMAND is a launcher that may start its workers on other hosts."""
    launch = parse(command)
    if not launch or launch.name not in (*MPIRUN, *_SCHEDULERS):
        return False
    nodes = environ.get("SLURM_JOB_NUM_NODES")
    is_on_jobs_only_node = nodes == "1" and "SLURMD_NODENAME" in environ
    if launch.name in _SCHEDULERS:
        return launch.name != "srun" or not is_on_jobs_only_node or bool(launch.values("--jobid"))
    # A command with several programs names hosts for each of them.
    parts = [launch, *(parse([launch.name, *command[at + 1 :]]) for at, word in enumerate(command) if word == ":")]
    hosts = [host for part in parts if part for host in _named_hosts(part)]
    if not hosts and nodes:
        return not is_on_jobs_only_node
    return not all(map(names.is_own, hosts or _allocated_hosts(environ)))


def _named_hosts(launch: Launch) -> Iterator[str]:
    for values in launch.values(_HOST_LISTS):
        yield from (host.partition(":")[0] for value in values for host in value.split(","))
    for values in launch.values(_HOST_FILES):
        yield from (host for path in values for host in _hosts_in_file(path))


def _allocated_hosts(environ: Mapping[str, str]) -> list[str]:
    """Return the hosts that mpirun takes when its command line names none."""
    files = (environ.get(name) for name in ("OMPI_MCA_orte_default_hostfile", "PBS_NODEFILE", "PE_HOSTFILE"))
    of_lsf = environ.get("LSB_MCPU_HOSTS", "").split()[::2]
    return of_lsf + [host for path in files if path for host in _hosts_in_file(path)]


def _hosts_in_file(path: str) -> list[str]:
    return re.findall(r"^[ \t]*(?:\S+@)?([^\s#:]+)", read("/", absolute(path)), re.MULTILINE)


def starts_only_native_code(launch: Launch, environ: Mapping[str, str]) -> bool:
    """Return whether the workers plainly run no Python."""
    return bool(launch.program) and interpreter.for_command(launch.program, environ).is_absent


def text_of(command: Sequence[str], environ: Mapping[str, str]) -> str:
    """Return a command's words and the start of each script that it names, one after another on lines of their own."""
    paths = [shutil.which(command[0], path=environ.get("PATH", os.defpath)) or "", *command[1:9]]
    scripts = [read("/", absolute(path), _SCRIPT_BYTES) for path in paths if os.path.isfile(path)]
    return "\n".join([*command, *(script for script in scripts if "\0" not in script)])


def drops_variables(command: Sequence[str], environ: Mapping[str, str]) -> tuple[str, str] | None:
    """Return a launcher in COMMAND, or in its script, that gives its workers a new environment, and the reason.

    A script's lines are only searched. So this misses a command line that the script puts together as it runs.
    """
    text = text_of(command, environ)
    lines = re.findall(r"^[^#\n]*?(?<![\w-])((?:srun|sbatch|bsub) [^\n;|&]*)", text.replace("\\\n", " "), re.MULTILINE)
    in_scripts = [parse([word.strip("\"'") for word in line.split()]) for line in lines]
    for launch in filter(None, [parse(command), *in_scripts]):
        has_own_tfconf = "tfconf" in map(os.path.basename, launch.program)
        if not has_own_tfconf and (cause := _why_dropped(launch, text, environ)):
            return launch.name, cause
    return None


def _why_dropped(launch: Launch, script: str, environ: Mapping[str, str]) -> str | None:
    if launch.name in _SLURM:
        variable = "SLURM_EXPORT_ENV" if launch.name == "srun" else "SBATCH_EXPORT"
        directive = re.search(r"^#SBATCH.*\s--export[= ](\S+)", script, re.MULTILINE)
        choices = [
            ("--export", launch.last_value("--export")),
            (variable, environ.get(variable)),
            ("#SBATCH --export", directive[1] if directive and launch.name == "sbatch" else None),
        ]
        source, exported = next(((source, text) for source, text in choices if text), ("", "ALL"))
        return None if "ALL" in exported.upper().split(",") else f"its {source} does not say ALL"
    if launch.name == "qsub":
        passes_all = launch.values("-V") or re.search(r"^#(PBS|\$).*\s-V\b", script, re.MULTILINE)
        return None if passes_all else "it is not given -V"
    if launch.name == "bsub":
        return None if (launch.last_value("-env") or "all").startswith("all") else "its -env does not say all"
    if launch.name in SPARK:
        is_local = (launch.last_value("--master") or "local").startswith("local")
        return None if is_local or "executorEnv.TFCONF_PROFILE" in script else "its executors run on a cluster"
    return "a remote shell starts with its own variables" if launch.name in _REMOTE_SHELLS else None
