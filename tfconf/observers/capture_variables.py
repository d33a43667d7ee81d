"""Decides which of a captured process's variables a profile may hold, and says why not for the others."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._timeline import Phase
from ..plan import lists
from ..profile import variables
from .capture_notes import Notes, Write

NO_PLACE = "a line that tfconf did not see"
_THREAD_LIMIT = r".*_(NUM|MAXIMUM)_THREADS$"
# Images and environment modules set these to describe what is installed.
_ABOUT_THE_HOST = r"(KERAS|CUDA|CUDNN|CUBLAS|NCCL|MKL|OPENBLAS|BLIS)_(.*_)?(VERSION|HOME|ROOT|PATH|DIR)$"
# threadpoolctl and scikit-learn set OpenMP's variables for their own sake whenever they are imported.
_SELF_SERVING = r"threadpoolctl\.py:|sklearn.__init__\.py:"
_READ_IN_PYTHON = r"KERAS_|AUTOGRAPH_|TF2_|TF_USE_LEGACY_KERAS$"
_LONGEST_VALUE = 8 * 1024


class Finding(NamedTuple):
    """One value for a key, or for `env.NAME`, with where it came from."""

    key: str
    value: Any
    sources: tuple[str, ...]
    why_left_out: str = ""  # If there is a reason, the value is only a comment.
    note: str = ""  # This says what will be different under the profile.


def findings(notes: Notes, own_environ: Mapping[str, str]) -> Iterator[Finding]:
    """Yield each variable as one of `env`. `own_environ` is what COMMAND was started with."""
    for name, writes in sorted(notes["variables"].items()):
        writes = [write for write in writes if not re.match(_SELF_SERVING, write["place"] or "")]
        cutoff = _read_by(name)
        in_time = [write for write in writes if write["is_inherited"] or not _is_too_late(name, write, cutoff)]
        text = in_time[-1]["text"] if in_time else None
        later = [write for write in writes if write not in in_time and write["text"] != text]
        if later and cutoff == Phase.RUNNING:
            yield _finding(name, later[-1])._replace(why_left_out="it changes after TensorFlow has started")
            continue
        if later:
            yield _finding(name, later[-1])._replace(why_left_out=_why_too_late(name))
        if not in_time or name == "LD_LIBRARY_PATH" or (text is None and not writes[0]["is_inherited"]):
            continue
        finding = _finding(name, in_time[-1])
        if writes[0]["is_inherited"] and writes[0]["text"] != text:
            if name != variables.MASK:
                finding = finding._replace(note=f"the job also inherits {name}; unset it, or it wins over the profile")
        elif in_time[-1]["phase"] > Phase.IMPORTING and variables.about(name).deadline == Phase.IMPORTED:
            finding = finding._replace(note="the program sets it after TensorFlow's import, and a profile before")
        yield finding._replace(why_left_out=_why_not_frozen(name, in_time[-1], notes, own_environ))


def _finding(name: str, write: Write) -> Finding:
    source = name if write["is_inherited"] else write["place"] or f"{name}, from {NO_PLACE}"
    is_hidden = write["is_secret"] or name == "TF_CONFIG" or len(write["text"] or "") > _LONGEST_VALUE
    return Finding(f"env.{name}", ... if is_hidden else write["text"], (source,))


def _read_by(name: str) -> Phase:
    """Return the phase from which setting a variable has no effect. Where that is not certain, return RUNNING."""
    is_certain = name in variables.TABLE or re.match(variables.LOADERS_OWN, name)
    return variables.about(name).deadline if is_certain and name != "TF_DETERMINISTIC_OPS" else Phase.RUNNING


def _is_too_late(name: str, write: Write, cutoff: Phase) -> bool:
    return write["phase"] >= cutoff or (name in variables.BLAS and write["is_after_numpy"])


def _why_too_late(name: str) -> str:
    if name in variables.BLAS:
        return "it came after NumPy's import, too late for its threads; threads.blas does limit them"
    if variables.about(name).deadline > Phase.STARTED:
        return "TensorFlow had read the variable by then, so it had no effect"
    fix = "; preload.presets and preload.paths find libraries" if name == "LD_LIBRARY_PATH" else ""
    return f"it is read as a process starts, so it reaches only child processes{fix}"


def _why_not_frozen(name: str, write: Write, notes: Notes, own_environ: Mapping[str, str]) -> str:
    text, is_inherited = write["text"], write["is_inherited"]
    if text is None:
        return "the program removes this variable, which a profile cannot do"
    if name == "TF_CONFIG":
        return "it belongs to one worker of one run; cluster.workers can write it"
    if write["is_secret"]:
        return "it may be a secret"
    if write["is_from_putenv"] and re.match(_READ_IN_PYTHON, name):
        return "Python code does not see what os.putenv has set, so it reaches only child processes"
    if len(text) > _LONGEST_VALUE:
        return "it is too long"
    if name in lists.FLAG_VARIABLES and lists.names_a_file(text):
        return "it names a file of flags, and a profile takes only flags"
    if name in variables.LAYER and variables.TABLE[name].parse(text) is None and name != variables.ALLOCATOR:
        return f"TensorFlow ignores this value; it takes {variables.TABLE[name].takes}"
    if not is_inherited:
        return ""
    if name == variables.MASK:
        return "an inherited GPU mask is the scheduler's or the caller's choice, and gpus.visible counts within it"
    if re.match(_ABOUT_THE_HOST, name):
        return "it describes this host"
    is_from_torchrun = notes["launcher"] == "torchrun" and text == "1"
    if (
        re.match(_THREAD_LIMIT, name)
        and own_environ.get(name) != text
        and (is_from_torchrun or notes["is_pool_worker"])
    ):
        return "the launcher or the pool may have set it for this worker; threads.blas: auto gives each its share"
    return ""
