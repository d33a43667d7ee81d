"""Problems of the machine, each with its fix. An error would stop or defeat the profile; the rest are warnings."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator

from .._errors import Problem
from .._text import counted, quoted
from ..host import installed, mask
from ..host.machine import Machine
from ..plan import card_warnings, catalogue, presets
from ..plan.context import Context
from . import libraries, wheels
from .rehearsal import Rehearsal

# On some platforms `tensorflow` is an empty package that depends on one of these.
_PLATFORM_BUILDS = ("tensorflow_intel", "tensorflow_macos", "tensorflow_cpu_aws")


def tensorflow_packages(machine: Machine) -> list[installed.Package]:
    return [one for one in installed.packages(machine.python.path) if one.name in installed.TENSORFLOW_PACKAGES]


def version_of(package: str, machine: Machine) -> str | None:
    return next((one.version for one in installed.packages(machine.python.path) if one.name == package), None)


def has_hook(machine: Machine) -> bool:
    return any(os.path.isfile(os.path.join(folder, "tfconf.pth")) for folder in machine.python.path)


def _another_active_python(context: Context) -> str | None:
    """As where pipx has installed tfconf beside a project's environment."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        prefix = context.environ.get(name)
        if prefix and os.path.realpath(prefix) != os.path.realpath(context.machine.python.prefix):
            return shutil.which("python", path=os.pathsep.join([os.path.join(prefix, "bin"), prefix]))
    return None


def of_installation(context: Context, seen: Rehearsal) -> Iterator[Problem]:
    machine = context.machine
    if not machine.tensorflow:
        other = _another_active_python(context)
        fix = f"for the active environment, run `tfconf doctor --python {shlex.quote(other)}`" if other else None
        yield Problem(f"TensorFlow is not installed for {machine.python.executable}; {fix or 'pip install tensorflow'}")
    elif seen.culprit:
        fix = f"{'give it `scope: local`, or ' * seen.culprit.is_global}remove it from the profile"
        yield Problem(f"with {seen.culprit.path} loaded, a process that imported TensorFlow {seen.failure}; {fix}")
    elif seen.failure:
        yield Problem(seen.complaint)

    rivals = (
        [one for one in machine.tensorflow.packages if one.name not in _PLATFORM_BUILDS] if machine.tensorflow else []
    )
    if len(rivals) > 1:
        found = " and ".join(f"{one.name} {one.version}" for one in rivals).replace("_", "-")
        names = " ".join(dict.fromkeys(one.name.replace("_", "-") for one in rivals))
        message = f"{found} overwrite each other's files; pip uninstall {names}, then install one of them"
        yield Problem(message).as_warning()
    if cuda := presets.cuda_major(context):
        yield from wheels.problems(machine.python.path, cuda)
    if context.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True") and not version_of("tf_keras", machine):
        yield Problem("TF_USE_LEGACY_KERAS is set, but tf-keras is not installed; pip install tf-keras, or unset it")
    if not has_hook(machine):
        fix = "install tfconf with pip into this environment, or use `tfconf apply PROFILE -- COMMAND`"
        problem = Problem(f"the hook (tfconf.pth) is not installed, so TFCONF_PROFILE configures nothing; {fix}")
        yield problem if context.environ.get("TFCONF_PROFILE") else problem.as_warning()


def of_gpus(context: Context, found: list[libraries.Library], seen: Rehearsal) -> Iterator[Problem]:
    machine, build = context.machine, context.machine.tensorflow
    if context.value("gpus.visible") == "none" or not build:
        return
    if machine.driver.cards is None:
        fix = (
            "reinstall the driver, or reboot after an upgrade; in a container, add `utility` to its driver capabilities"
        )
        problem = Problem(f"{machine.driver.trouble}; {fix}")
        yield (
            problem
            if seen.gpus == 0 and context.allowed_gpus is None and build.cuda is not False
            else problem.as_warning()
        )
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
    causes = list(libraries.problems(found, context))
    needed, offered = presets.cuda_major(context) or 0, (machine.driver.cuda_version or 0) // 1000
    if 0 < offered < needed:
        message = (
            f"driver {machine.driver.version} runs CUDA {offered} at most, and this TensorFlow needs CUDA {needed}"
        )
        causes.append(Problem(f"{message}; upgrade the driver"))
    yield from causes
    lacks_library = any(library.required and not library.winner for library in found)
    if seen.gpus == 0 and not causes and not lacks_library:
        has_preset = "cuda" in context.value("preload.presets", [])
        fix = "check that this user may open /dev/nvidia*" if has_preset or seen.complaint else libraries.ADD_PRESET
        cause = f": {seen.complaint}" if seen.complaint else ""
        yield Problem(f"the driver shows {cards}, but TensorFlow registered none{cause}; {fix}")
