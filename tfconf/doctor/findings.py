"""This module finds the machine's problems, each with its fix.

A problem that would stop the job or defeat the profile is an error, and the rest are warnings.
"""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections.abc import Iterator

from .._errors import Problem
from .._text import counted, quoted
from ..host import installed, mask, programs
from ..host.files import read
from ..host.machine import Machine
from ..plan import card_warnings, catalogue
from ..plan.context import Context
from ..settings import presets
from . import library_survey
from .rehearsal import Rehearsal

OLDEST_PYTHON = (3, 10)
TESTED_TENSORFLOW = ((2, 10), (2, 22))  # These are the oldest and the newest release.
# On some platforms `tensorflow` is an empty package that depends on one of these.
_PLATFORM_BUILDS = ("tensorflow_intel", "tensorflow_macos", "tensorflow_cpu_aws", "tensorflow_aarch64")
# NVIDIA's wheels of these libraries install the same files for every CUDA version, so one overwrites another.
_OVERLAPPING_WHEELS = {"cudnn": "cuDNN", "nccl": "NCCL"}


def tensorflow_packages(machine: Machine) -> list[installed.Package]:
    return [one for one in installed.packages(machine.python.path) if one.name in installed.TENSORFLOW_PACKAGES]


def version_of(package: str, machine: Machine) -> str | None:
    return next((one.version for one in installed.packages(machine.python.path) if one.name == package), None)


def has_hook(machine: Machine) -> bool:
    return any(os.path.isfile(os.path.join(folder, "tfconf.pth")) for folder in machine.python.path)


def _another_active_python(context: Context) -> str | None:
    """Return the active environment's Python if it is not the one being examined, as when pipx installed tfconf."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        prefix = context.environ.get(name)
        if prefix and os.path.realpath(prefix) != os.path.realpath(context.machine.python.prefix):
            return programs.python_in(prefix)
    return None


def of_installation(context: Context, rehearsal: Rehearsal) -> Iterator[Problem]:
    """Yield the problems of the Python environment: TensorFlow, NVIDIA's wheels, tf-keras and tfconf's hook."""
    machine = context.machine
    if not machine.tensorflow:
        other = _another_active_python(context)
        fix = other and f"for the active environment, run `tfconf doctor --python {programs.spelled([other])}`"
        yield Problem(f"TensorFlow is not installed for {machine.python.executable}; {fix or 'pip install tensorflow'}")
    elif rehearsal.culprit:
        fix = "remove it from the profile"
        if rehearsal.culprit.is_global:
            fix = f"give it `scope: local`, or {fix}"
        yield Problem(
            f"with {rehearsal.culprit.path} loaded, a process that imported TensorFlow {rehearsal.failure}; {fix}"
        )
    elif rehearsal.failure:
        yield Problem(rehearsal.complaint)

    packages = machine.tensorflow.packages if machine.tensorflow else []
    rivals = [one for one in packages if one.name not in _PLATFORM_BUILDS]
    if len(rivals) > 1:
        found = " and ".join(f"{one.name} {one.version}" for one in rivals).replace("_", "-")
        names = " ".join(dict.fromkeys(one.name.replace("_", "-") for one in rivals))
        message = f"{found} overwrite each other's files; pip uninstall {names}, then install one of them"
        yield Problem(message).as_warning()
    if cuda := presets.cuda_major(context):
        yield from _overwritten_wheels(machine.python.path, cuda)
    if context.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True") and not version_of("tf_keras", machine):
        yield Problem("TF_USE_LEGACY_KERAS is set, but tf-keras is not installed; pip install tf-keras, or unset it")
    yield from _of_tensorflows_version(rehearsal.version or (machine.tensorflow and machine.tensorflow.version))
    if installed.version_in(machine.python.version) < OLDEST_PYTHON:
        oldest = installed.dotted(OLDEST_PYTHON)
        cause = f"Python {machine.python.version} is too old for tfconf, so no profile can be applied to it"
        yield Problem(f"{cause}; use Python {oldest} or later, or get just the variables from `tfconf env`")
    elif not has_hook(machine):
        fix = "install tfconf with pip into this environment, or use `tfconf apply PROFILE -- COMMAND`"
        problem = Problem(f"the hook (tfconf.pth) is not installed, so TFCONF_PROFILE configures nothing; {fix}")
        yield problem if context.environ.get("TFCONF_PROFILE") else problem.as_warning()


def _of_tensorflows_version(version: str | None) -> Iterator[Problem]:
    release, (oldest, newest) = installed.version_in(version or "")[:2], TESTED_TENSORFLOW
    if release and not oldest <= release <= newest:
        tested = f"tfconf is tested with TensorFlow {installed.dotted(oldest)} to {installed.dotted(newest)}"
        outdated = "tfconf" if release > newest else "TensorFlow"
        fix = f"upgrade {outdated}, or check with `tfconf apply PROFILE` what takes effect"
        yield Problem(f"{tested}, and this is {version}; {fix}").as_warning()


def of_gpus(context: Context, found: list[library_survey.Library], rehearsal: Rehearsal) -> Iterator[Problem]:
    """Yield the reasons why TensorFlow would not use this machine's GPUs."""
    machine, build = context.machine, context.machine.tensorflow
    if context.value("gpus.visible") == "none" or not build:
        return
    if machine.driver.cards is None:
        fix = (
            "reinstall the driver, or reboot after an upgrade; in a container, add `utility` to its driver capabilities"
        )
        problem = Problem(f"{machine.driver.trouble}; {fix}")
        may_have_lost_gpus = rehearsal.gpus == 0 and context.allowed_gpus is None and build.cuda is not False
        yield problem if may_have_lost_gpus else problem.as_warning()
    if machine.driver.cards and not context.allowed_gpus:
        hidden = f"{mask.VARIABLE}={quoted(context.environ[mask.VARIABLE])} hides every GPU"
        yield Problem(f"{hidden}; to use one, unset the variable").as_warning()
    if not context.allowed_gpus:
        return

    cards = counted(len(context.allowed_gpus), "GPU")
    if build.cuda is False:
        fix = catalogue.gpu_build(machine)
        problem = Problem(f"this host has {cards}, but this TensorFlow is a CPU-only build; {fix}")
        wants_gpus = context.settings.keys() & {"gpus.visible", "memory.limit", "memory.split"}
        yield problem if wants_gpus else problem.as_warning()
        return

    allowed = [gpu.card for gpu in context.allowed_gpus]
    for text in [*card_warnings.of_faults(allowed), *card_warnings.of_kernels(allowed, machine)]:
        yield Problem(text).as_warning()
    causes = list(library_survey.problems(found, context))
    needed = presets.cuda_major(context) or 0
    offered = (machine.driver.cuda_version or 0) // 1000  # NVML gives CUDA 12.4 as 12040.
    if 0 < offered < needed:
        message = (
            f"driver {machine.driver.version} runs CUDA {offered} at most, and this TensorFlow needs CUDA {needed}"
        )
        causes.append(Problem(f"{message}; upgrade the driver"))
    yield from causes
    lacks_library = any(library.required and not library.winner for library in found)
    if rehearsal.gpus == 0 and not causes and not lacks_library:
        has_preset = "cuda" in context.value("preload.presets", [])
        fix = (
            "check that this user may open /dev/nvidia*"
            if has_preset or rehearsal.complaint
            else library_survey.ADD_PRESET
        )
        cause = f": {rehearsal.complaint}" if rehearsal.complaint else ""
        yield Problem(f"the driver shows {cards}, but TensorFlow registered none{cause}; {fix}")


def _overwritten_wheels(path: list[str], cuda: int) -> Iterator[Problem]:
    """Warn of each wheel for TensorFlow's major CUDA version, `cuda`, that another version's wheel has overwritten."""
    for site in dict.fromkeys(path):
        packages = {package.name: package for package in installed.packages([site])}
        for name, title in _OVERLAPPING_WHEELS.items():
            own = packages.get(f"nvidia_{name}_cu{cuda}")
            rivals = [other for other in packages if re.fullmatch(rf"nvidia_{name}_cu(?!{cuda}$)[0-9]+", other)]
            if own and rivals and not _is_intact(own, site):
                ours, theirs = own.name.replace("_", "-"), " and ".join(rivals).replace("_", "-")
                cause = f"{theirs} has overwritten the {title} of {ours}, and this TensorFlow is for CUDA {cuda}"
                fix = f"pip install --force-reinstall --no-deps {ours}=={own.version}"
                yield Problem(f"{cause}; {fix}, and give what needs the other an environment of its own").as_warning()


def _is_intact(package: installed.Package, site: str) -> bool:
    """Return whether the package's libraries still have the hashes that pip recorded."""
    recorded = re.findall(r"^(.*\.so[.0-9]*),sha256=([^,]*),", read(package.metadata_folder, "RECORD"), re.MULTILINE)
    return bool(recorded) and all(_digest(os.path.join(site, file)) == digest for file, digest in recorded)


def _digest(path: str) -> str | None:
    """Return a file's SHA-256 in the form of a wheel's RECORD, or None if the file cannot be read."""
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return None
    return base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
