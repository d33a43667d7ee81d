"""Reads a COMMAND that is a launcher: whether its work may run on other hosts, and whether the profile gets there."""

import fnmatch
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import launchers, processes, programs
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
    r"|parsable|pty|quiet|report-bindings|tag-output|unbuffered|use-hwthread-cpus|verbose|g?env(all|none)|gloo)"
)
_TWO_VALUES = r"--?(g?mca|prtemca|pmixmca|g?env)|-pe"
_HOST_LISTS, _HOST_FILES = r"-H|--?hosts?|--host-discovery-script", r"-f|--?(default-hostfile|hostfile|machinefile)"
_DEFAULT_HOST_FILES = ("OMPI_MCA_orte_default_hostfile", "HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE")
# In a job of Slurm or PBS, Open MPI starts its daemons through the scheduler, and gives them its whole environment.
JOBS_THAT_PASS_VARIABLES = {"SLURM_JOB_ID", "PBS_JOBID"}
_SCRIPT_BYTES = 1 << 16

# Open MPI starts every rank, on every host, through the fork agent that this variable names.
AGENT_VARIABLE = "OMPI_MCA_orte_fork_agent"
SCRIPT_VARIABLE = "OMPI_TFCONF_AGENT"
# mpirun splits the agent at its spaces, and passes it to other hosts on ssh's command line, inside double quotes.
# So it holds nothing of the user's, and only runs a variable's text. A shell would change the rank's variables.
AGENT = f"{sys.executable} -I -S -c exec(__import__('os').environ['{SCRIPT_VARIABLE}'])"


class Launch(NamedTuple):
    """A command that starts work, perhaps on other hosts."""

    name: str
    options: list[tuple[str, str]]  # Each of the launcher's own options is given with its first value, or with "".
    program: list[str]  # Each worker runs this.

    def values(self, pattern: str) -> list[str]:
        return [value for option, value in self.options if re.fullmatch(pattern, option)]

    def last_value(self, pattern: str) -> str:
        return ["", *self.values(pattern)][-1]


def parse(command: Sequence[str]) -> Launch | None:
    """Return the parts of a command, or None if it is no launcher that is known here."""
    name = re.sub(_VARIANTS, "", os.path.basename(command[0])) if command else ""
    if name not in (*MPIRUN, "horovodrun", *_SCHEDULERS, *_REMOTE_SHELLS, *SPARK):
        return None
    is_relative_path = os.path.dirname(command[0]) and not os.path.isabs(command[0])
    if name in _SCHEDULERS and is_relative_path and read("/", absolute(command[0]), 2) == "#!":
        return None  # A script of the user's own may have a launcher's name.
    options, words = [], list(command[1:])
    while words and words[0].startswith("-"):
        option, equals, value = words.pop(0).partition("=")
        count = 2 if re.fullmatch(_TWO_VALUES, option) else 0 if equals or _is_complete(name, option) else 1
        values = [value] if equals else []
        while len(values) < count and words and not words[0].startswith("-"):
            values.append(words.pop(0))
        options.append((option, values[0] if values else ""))
    return Launch(name, options, words)


def _is_complete(launcher: str, option: str) -> bool:
    """Return whether the word after this option is not its value."""
    if launcher in ("qsub", "bsub", *_REMOTE_SHELLS):
        return option == "-V"
    has_attached_value = launcher in _SLURM and re.fullmatch(r"-[^-].+", option)
    is_own_switch = (launcher, option) in (("sbatch", "--wait"), ("horovodrun", "--mpi"))  # Both take a value in srun.
    return bool(has_attached_value or is_own_switch or re.fullmatch(_SWITCHES, option))


def may_run_elsewhere(command: Sequence[str], environ: Mapping[str, str]) -> bool:
    """Return whether COMMAND is a launcher that may start its workers on other hosts."""
    launch = parse(command)
    if not launch or launch.name in (*_REMOTE_SHELLS, *SPARK):
        return False
    nodes = environ.get("SLURM_JOB_NUM_NODES")
    is_on_jobs_only_node = nodes == "1" and "SLURMD_NODENAME" in environ
    if launch.name in _SCHEDULERS:
        return launch.name != "srun" or not is_on_jobs_only_node or bool(launch.values("--jobid"))
    # A command with several programs names hosts for each of them, so all of its options are read.
    parts = [launch, *(parse([launch.name, *command[at + 1 :]]) for at, word in enumerate(command) if word == ":")]
    launch = launch._replace(options=[option for part in parts if part for option in part.options])
    hosts = [host.partition(":")[0] for value in launch.values(_HOST_LISTS) for host in value.split(",")]
    files = launch.values(_HOST_FILES)
    if not hosts and not files and launch.name in MPIRUN:
        if nodes and not is_on_jobs_only_node:
            return True
        hosts = environ.get("LSB_MCPU_HOSTS", "").split()[::2]
        files = [environ[name] for name in (*_DEFAULT_HOST_FILES, "PBS_NODEFILE", "PE_HOSTFILE") if name in environ]
    for path in files:
        hosts += re.findall(r"^[ \t]*(?:\S+@)?([^\s#:]+)", read("/", absolute(path), 1 << 22), re.MULTILINE)
    return not all(map(launchers.is_own_host, hosts))


def text_of(command: Sequence[str], environ: Mapping[str, str]) -> str:
    """Return a command's words and the start of each script that it names, one after another on lines of their own."""
    paths = [programs.find(command[0], environ) or "", *command[1:33]]
    scripts = [read("/", absolute(path), _SCRIPT_BYTES) for path in paths if os.path.isfile(path)]
    return "\n".join([*command, *(script for script in scripts if "\0" not in script)])


def why_variables_are_dropped(launch: Launch, script: str, environ: Mapping[str, str]) -> str | None:
    """Return why the launcher gives its workers a new environment, if it does. `script` may hold its directives."""
    if launch.name in _SLURM:
        variable = "SLURM_EXPORT_ENV" if launch.name == "srun" else "SBATCH_EXPORT"
        source, exported = "--export", launch.last_value("--export")
        if not exported and environ.get(variable):
            source, exported = variable, environ[variable]
        elif not exported and launch.name == "sbatch":
            source, exported = "#SBATCH --export", ",".join(re.findall(r"(?m)^#SBATCH.*\s--export[= ](\S+)", script))
        return None if "ALL" in (exported or "ALL").upper().split(",") else f"its {source} does not say ALL"
    if launch.name == "qsub":
        passes_all = launch.values("-V") or re.search(r"^#(PBS|\$).*\s-V\b", script, re.MULTILINE)
        return None if passes_all else "it is not given -V"
    if launch.name == "bsub":
        return None if (launch.last_value("-env") or "all").startswith("all") else "its -env does not say all"
    if launch.name in SPARK:
        masters = [conf.partition("=")[2] for conf in launch.values("--conf|-c") if conf.startswith("spark.master=")]
        is_local = ["local", *masters, *launch.values("--master")][-1].startswith("local")
        return None if is_local or "executorEnv.TFCONF_PROFILE" in script else "its executors run on a cluster"
    if launch.name in MPIRUN and launch.values("--?g?env(none|list)"):
        return "-genvnone, -genvlist and their like pass on only the variables that they name"
    return "a remote shell starts with its own variables" if launch.name in _REMOTE_SHELLS else None


def _installed_beside(program: str, name: str, environ: Mapping[str, str]) -> str | None:
    """Return the path of another program in the same folder as this one, if there is one."""
    found = programs.find(program, environ)
    return found and shutil.which(name, path=os.path.dirname(os.path.realpath(found)))


def is_open_mpi(program: str, environ: Mapping[str, str]) -> bool:
    """Return whether this mpirun is Open MPI's. The others pass their whole environment to every host."""
    found = os.path.realpath(programs.find(program, environ) or program)
    return "hydra" not in found and any(_installed_beside(program, name, environ) for name in ("ompi_info", "orted"))


def why_no_agent(command: Sequence[str], environ: Mapping[str, str]) -> str | None:
    """Return why tfconf cannot be the fork agent of an mpirun that is COMMAND, or that COMMAND starts."""
    launcher = parse(command)
    mpirun = command[0] if launcher and launcher.name in MPIRUN else "mpirun"
    if sys.platform != "linux":
        return "carrying it there needs Linux"
    if re.search(r'[\s"$`\\!]', sys.executable):
        return f"mpirun cannot pass on the path {sys.executable}"
    if launcher and mpirun == command[0] and not _installed_beside(mpirun, "orted", environ):
        return "tfconf can carry it there only under Open MPI 4"
    is_given = SCRIPT_VARIABLE not in environ.get(AGENT_VARIABLE, AGENT) or "orte_fork_agent" in command
    is_in_file = re.search(r"^[^#\n]*\borte_fork_agent\b", _mca_parameters(mpirun, launcher, environ), re.MULTILINE)
    return "mpirun has a fork agent of your own" if is_given or is_in_file else None


def _mca_parameters(mpirun: str, launcher: Launch | None, environ: Mapping[str, str]) -> str:
    """Return the text of the files from which mpirun takes parameters. A variable would override them all."""
    daemon = _installed_beside(mpirun, "orted", environ) or "/usr/bin/orted"
    lists = [environ.get(f"OMPI_MCA_mca_base_{name}", "") for name in ("param_files", "param_file_prefix")]
    lists += launcher.values("--?(tune|am)") if launcher else []
    paths = [
        os.path.join(environ.get("HOME", ""), ".openmpi/mca-params.conf"),
        os.path.join(os.path.dirname(os.path.dirname(daemon)), "etc/openmpi-mca-params.conf"),
        "/etc/openmpi/openmpi-mca-params.conf",
        *(path for text in lists for path in re.split("[,:]", text) if path),
    ]
    return "\n".join(read("/", absolute(path)) for path in paths)


def keeps_to_this_host(variable: str, environ: Mapping[str, str]) -> bool:
    """Return whether this rank has the variable from an mpirun on its own host, which gives it to no other host."""
    if environ.keys() & JOBS_THAT_PASS_VARIABLES:
        return False
    for ancestor in processes.ancestors():
        words = read("/", f"/proc/{ancestor.pid}/cmdline").split("\0")
        if (launcher := parse(words)) and launcher.name in MPIRUN:
            named = re.split(r"[\s;=]", " ".join([*words, environ.get("OMPI_MCA_mca_base_env_list", "")]))
            is_named = any(fnmatch.fnmatchcase(variable, word) for word in named)
            return variable in processes.variables_at_exec(ancestor.pid) and not is_named
    return False
