"""Presets -> the files to load, for the installed TensorFlow."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable, Iterator

from .._records import NamedTuple
from .._timeline import Phase
from ..host import libraries
from ..host.installed import TensorFlow, Version
from ..host.libraries import Place
from . import catalogue, lists
from .catalogue import Entry
from .context import Context
from .decision import CannotHold, Decision, IfLate, NotDescribed, Scheduled, add_to_variable
from .outcome import Status
from .probes import ReadLoaded
from .steps import LoadLibrary
from .trials import LibrariesLoad

_DATA_FLAG = "xla_gpu_cuda_data_dir"


class Lookup(NamedTuple):
    """`file` is the name that TensorFlow opens. `copies` has the one to load first."""

    entry: Entry
    file: str
    patterns: list[str]
    copies: list[Place]


def load(place: Place, deadline: Phase, *, is_global: bool = False, answers_to: str | None = None) -> Scheduled:
    step = LoadLibrary(place.path, is_global, answers_to)
    return Scheduled(step, f"load {place.path} (found in {place.how})", Phase.STARTED, deadline)


def loads_in(steps: Iterable[Scheduled]) -> list[LoadLibrary]:
    return [item.step for item in steps if isinstance(item.step, LoadLibrary)]


def decide(names: list[str], own: list[Place], context: Context) -> Decision:
    """`own` is the profile's own libraries, which take the place of a preset's."""
    steps: list[Scheduled] = []
    reasons, warnings, faults, files = [], [], [], {}
    for name in (name for name in catalogue.PRESETS if name in names):
        if why := why_skipped(name, context):
            reasons.append(f"{name} skipped: {why}")
            if name == "tensorrt" and not context.why_no_gpu:
                warnings.append(reasons[-1])
            continue
        lookups = list(look_up(name, own, context))
        if missing := [lookup.file for lookup in lookups if lookup.entry.required and not lookup.copies]:
            fix = f"{catalogue.INSTALL[name]}, or add the folder to preload.paths"
            faults.append(f"{name} needs {', '.join(missing)}, not found in {context.search.described()}; {fix}")
            continue
        found = [lookup for lookup in lookups if lookup.copies]
        steps += [load(one.copies[0], _deadline(name, one.entry), answers_to=_answers_to(one)) for one in found]
        files[name] = [_answers_to(lookup) for lookup in found if lookup.entry.required]
        note = ", though PyPI's TensorFlow does not call MKL" if name == "mkl" else ""
        reasons.append(f"{name}: {len(found)} libraries{note}")
        steps += xla_tools(context) if name == "cuda" else []
    if context.command and not context.machine.python.certain:
        return Decision(
            names, "looked for by each Python process, as COMMAND does not show which", status=Status.PENDING
        )
    if faults:
        raise CannotHold(*faults)
    reason = "; ".join(reasons) or "the list is empty"
    if not files:
        return Decision(None, reason, status=Status.SKIPPED, warnings=warnings)
    return Decision(list(files), reason, steps, ReadLoaded(files), [LibrariesLoad(loads_in(steps))], warnings=warnings)


def why_skipped(name: str, context: Context) -> str | None:
    if name == "mkl":
        return None
    if context.machine.platform == "darwin":
        return "macOS has no CUDA"
    if context.gpus.cards == []:
        return context.gpus.reason
    build = context.machine.tensorflow
    if not build and context.machine.files is None:
        raise NotDescribed("which TensorFlow is there")
    if not build:
        return f"{context.machine.python.executable} has no TensorFlow"
    if build.cuda is False:
        return "this TensorFlow is a CPU-only build"
    if name == "tensorrt" and not build.tensorrt:
        return f"TensorFlow {build.version} was built without TensorRT, so it cannot use it"
    return None


def look_up(name: str, own: list[Place], context: Context) -> Iterator[Lookup]:
    platform, build = context.machine.platform, context.machine.tensorflow
    cuda = cuda_major(context)
    cudnn_folder: list[Place] = []
    for entry in catalogue.PRESETS[name]:
        stem = entry.on_windows if platform == "win32" and entry.on_windows else entry.name
        patterns = libraries.file_patterns(stem, entry.version or _major(entry, build), platform)
        # Parts of two cuDNNs do not work together.
        copies = context.search.copies(patterns, cudnn_folder if entry.name.startswith("cudnn_") else None)
        if name == "cuda":  # some files have one name in two major versions
            copies = [
                at for at in copies if at.how == libraries.PROFILE or not libraries.is_of_another_cuda(at.path, cuda)
            ]
        copies.sort(key=lambda place: is_too_old(entry, context.files.version_of(place.path), build))
        copies[:0] = [at for at in own if any(fnmatch.fnmatch(os.path.basename(at.path), one) for one in patterns)]
        if entry.name == "cudnn":
            cudnn_folder = [Place(os.path.dirname(place.path), place.how) for place in copies[:1]]
        yield Lookup(entry, patterns[0], patterns, copies)


def cuda_major(context: Context) -> int | None:
    build = context.machine.tensorflow
    return next(iter(build.needs.get("cuda-runtime", ())), None) if build else None


def is_too_old(entry: Entry, version: Version, build: TensorFlow | None) -> bool:
    """TensorFlow refuses a cuDNN with a lower minor version than it was built for. It checks no other library."""
    return entry.name == "cudnn" and bool(version and build and version[:2] < build.needs.get("cudnn", ())[:2])


def _major(entry: Entry, build: TensorFlow | None) -> str | None:
    needs = build.needs if build else {}
    follows_cuda = entry.package in ("cublas", "cusparse", "cuda-nvrtc", "nvjitlink")
    version = needs.get(entry.package) or (needs.get("cuda-runtime") if follows_cuda else None)
    return str(version[0]) if version else None


def _answers_to(lookup: Lookup) -> str:
    """Where the version is open, whatever the found file calls itself will do."""
    return lookup.file if lookup.file[-1].isdigit() else lookup.copies[0].path


def _deadline(preset: str, entry: Entry) -> Phase:
    if not entry.required:
        return Phase.NEVER
    # The import opens the runtime, and remembers a failure. The first listing opens the rest.
    return Phase.LISTED if preset == "cuda" and entry.name != "cudart" else Phase.IMPORTED


def xla_tools(context: Context) -> list[Scheduled]:
    cuda = cuda_major(context)
    steps, data, compiler = [], context.search.libdevice(cuda), context.search.ptxas(cuda)
    flags = f"{context.inherited.get('XLA_FLAGS', '')} {context.value('env.XLA_FLAGS', '')}"
    names_a_file = not flags.lstrip().startswith("-") and flags.strip()
    if names_a_file or lists.counterpart("XLA_FLAGS", flags, f"--{_DATA_FLAG}"):
        data = None
    if data:
        steps.append(add_to_variable("XLA_FLAGS", lists.flag(_DATA_FLAG, data.path), IfLate.IGNORE))
    if compiler and not (data and os.path.dirname(compiler) == os.path.join(data.path, "bin")):  # XLA looks there
        steps.append(add_to_variable("PATH", os.path.dirname(compiler), IfLate.IGNORE))
    return steps
