"""Reads how Open MPI's mpirun is set up, and what a running one passes on to other hosts."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence

from . import launch
from .files import absolute, read

AGENT_VARIABLE = "OMPI_MCA_orte_fork_agent"
SCRIPT_VARIABLE = "OMPI_TFCONF_AGENT"
# mpirun splits the agent at its spaces, and passes it to other hosts on ssh's command line, inside double quotes.
# So it holds nothing of the user's, and only runs a variable's text. A shell would change the rank's variables.
AGENT = f"{sys.executable} -I -S -c exec(__import__('os').environ['{SCRIPT_VARIABLE}'])"


def _installed_beside(program: str, name: str, environ: Mapping[str, str]) -> str | None:
    """Return the path of another program in the same folder as this one, if there is one."""
    found = shutil.which(program, path=environ.get("PATH", os.defpath))
    return found and shutil.which(name, path=os.path.dirname(os.path.realpath(found)))


def is_launcher(program: str, environ: Mapping[str, str]) -> bool:
    """Return whether this mpirun is Open MPI's. The others pass their whole environment to every host."""
    found = os.path.realpath(shutil.which(program, path=environ.get("PATH", os.defpath)) or program)
    return "hydra" not in found and any(_installed_beside(program, name, environ) for name in ("ompi_info", "orted"))


def why_no_agent(command: Sequence[str], environ: Mapping[str, str]) -> str | None:
    """Return why tfconf cannot be the fork agent of an mpirun that is COMMAND, or that COMMAND starts."""
    launcher = launch.parse(command)
    mpirun = command[0] if launcher and launcher.name in launch.MPIRUN else "mpirun"
    if sys.platform != "linux":
        return "carrying it there needs Linux"
    if re.search(r'[\s"$`\\!]', sys.executable):
        return f"mpirun cannot pass on the path {sys.executable}"
    if launcher and mpirun == command[0] and not _installed_beside(mpirun, "orted", environ):
        return "tfconf can carry it there only under Open MPI 4"
    in_files = (
        re.search(r"^[^#\n]*\borte_fork_agent\b", text, re.MULTILINE) for text in _parameters(mpirun, launcher, environ)
    )
    if SCRIPT_VARIABLE not in environ.get(AGENT_VARIABLE, AGENT) or "orte_fork_agent" in command or any(in_files):
        return "mpirun has a fork agent of your own"
    return None


def _parameters(mpirun: str, launcher: launch.Launch | None, environ: Mapping[str, str]) -> list[str]:
    """Return the text of each file from which mpirun takes parameters. A variable would override them all."""
    daemon = _installed_beside(mpirun, "orted", environ) or "/usr/bin/orted"
    lists = [environ.get(f"OMPI_MCA_mca_base_{name}", "") for name in ("param_files", "param_file_prefix")]
    lists += [value for values in launcher.values("--?(tune|am)") for value in values] if launcher else []
    paths = [
        os.path.join(environ.get("HOME", ""), ".openmpi/mca-params.conf"),
        os.path.join(os.path.dirname(os.path.dirname(daemon)), "etc/openmpi-mca-params.conf"),
        "/etc/openmpi/openmpi-mca-params.conf",
        *(path for text in lists for path in re.split("[,:]", text) if path),
    ]
    return [read("/", absolute(path)) for path in paths]


def keeps_to_this_host(variable: str, environ: Mapping[str, str]) -> bool:
    """Return whether this rank has the variable from an mpirun on its own host, which gives it to no other host."""
    from . import processes

    if "SLURM_JOB_ID" in environ:  # mpirun then starts its daemons with srun, which passes on every variable.
        return False
    for ancestor in processes.ancestors():
        words = read("/", f"/proc/{ancestor.pid}/cmdline").split("\0")
        if (launcher := launch.parse(words)) and launcher.name in launch.MPIRUN:
            has_it = f"\0{variable}=" in "\0" + read("/", f"/proc/{ancestor.pid}/environ")
            named = re.split(r"[\s;=]", " ".join([*words, environ.get("OMPI_MCA_mca_base_env_list", "")]))
            is_named = any(
                word == variable or (word.endswith("*") and variable.startswith(word[:-1])) for word in named
            )
            return has_it and not is_named
    return False
