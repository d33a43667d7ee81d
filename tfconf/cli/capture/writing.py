"""This module joins what the processes of a captured job have set, and writes it as a profile that validates."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from ..._text import counted, printable
from ...host import mask
from ...profile import loader, schema, writer
from ...profile.setting import Setting
from .findings import Finding, findings
from .recorder import Notes

_MOST_SOURCES = 4
_WIDTH = 120
# A limit must be larger than the peak, since the allocator leaves gaps between tensors.
_HEADROOM, _LIMIT_STEP_MIB = 1.25, 256


def of_job(
    processes: Sequence[Notes], own_environ: Mapping[str, str], own_cpus: list[int], *, has_lost_notes: bool = False
) -> tuple[str, list[str]]:
    """Return the profile's text, and why it is incomplete. COMMAND was started with `own_environ` and `own_cpus`."""
    _trace_inherited_variables(processes, own_environ)
    # A parent that only starts the workers runs no op, so its own settings do not matter.
    counting = [notes for notes in processes if notes.runs_a_model] or processes
    each = [findings(notes, own_environ, own_cpus) for notes in counting]
    order = {key: place for place, key in enumerate(schema.by_key())}
    joined = sorted(_joined(each), key=lambda found: (order.get(found.key, len(order)), found.key))
    checked = list(_validated(joined))

    kept = [found for found in checked if not found.why_left_out]
    left_out = [_why_left_out(found) for found in checked if found.why_left_out]
    remarks = [f"{found.key}: {found.note}." for found in checked if found.note]
    remarks += _about_the_run(processes, counting)
    with_gpus = [notes for notes in processes if notes.has_started and notes.gpus is not None]
    remarks += _about_the_peak(with_gpus, is_split=any(found.key == "memory.split" for found in checked))
    gaps = list(_gaps(processes, has_lost_notes))
    comments = _comment("Left out:", left_out), _comment("Notes:", remarks)
    return "\n\n".join(filter(None, [_comment("This profile is incomplete:", gaps), _document(kept), *comments])), gaps


def _trace_inherited_variables(processes: Sequence[Notes], own_environ: Mapping[str, str]) -> None:
    """Where a process inherited what its parent had set, name the parent's line. Drop what TensorFlow's import set."""
    by_tensorflow = {pair for notes in processes for pair in notes.set_by_tensorflow.items()}
    by_a_program = {
        (name, write["text"]): write["place"]
        for notes in processes
        for name, writes in notes.variables.items()
        for write in writes
        if not (writes[0]["is_inherited"] and writes[0]["text"] == write["text"])
    }
    for notes in processes:
        for name, writes in notes.variables.items():
            if not writes or not writes[0]["is_inherited"] or own_environ.get(name) == writes[0]["text"]:
                continue
            if (name, writes[0]["text"]) in by_a_program:
                writes[0]["is_inherited"], writes[0]["place"] = False, by_a_program[name, writes[0]["text"]]
                if name == mask.VARIABLE:  # The process has counted its GPUs within a mask that the profile replaces.
                    notes.gpus = notes.gpus and []
            elif (name, writes[0]["text"]) in by_tensorflow:
                del writes[0]


def _joined(each: list[list[Finding]]) -> Iterator[Finding]:
    """Yield each finding once. A value is kept only if every process has it."""
    by_key: dict[str, list[Finding]] = {}
    for found in itertools.chain(*each):
        by_key.setdefault(found.key, []).append(found)
    for key, of_key in by_key.items():
        usable = [found for found in of_key if not found.why_left_out]
        for why in dict.fromkeys(found.why_left_out for found in of_key if found.why_left_out):
            yield _as_one([found for found in of_key if found.why_left_out == why])
        values = sorted({writer.inline(found.value) for found in usable})
        if len(values) == 1 and len(usable) == len(each):
            yield _as_one(usable)
        elif usable and key != "gpus.scope":  # That key means nothing without gpus.visible.
            listed = [*values[:_MOST_SOURCES], *["not set"] * (len(usable) < len(each))]
            fix = "; gpus.visible: rank gives each its own" if key == "gpus.visible" else ""
            yield _as_one(usable)._replace(why_left_out=f"it differs between processes: {', '.join(listed)}{fix}")


def _as_one(findings: list[Finding]) -> Finding:
    return findings[0]._replace(sources=tuple(dict.fromkeys(source for one in findings for source in one.sources)))


def _validated(findings: list[Finding]) -> Iterator[Finding]:
    """Yield the findings, and leave out each that `tfconf validate` would refuse beside the keys before it."""
    keys: list[Finding] = []
    for found in findings:
        if found.key == "gpus.scope" and not any(one.key == "gpus.visible" for one in keys):
            continue
        if not found.why_left_out:
            errors = [
                problem for problem in loader.problems_in(_document([*keys, found])) if problem.severity == "error"
            ]
            if errors:
                reason = errors[0].message.partition("; ")[0]
                found = found._replace(why_left_out=f"a profile cannot hold it: {reason}; keep what sets it")
            elif not found.key.startswith("env."):  # Variables cannot conflict with one another.
                keys.append(found)
        yield found


def _sources(found: Finding) -> str:
    more = len(found.sources) - _MOST_SOURCES
    return ", ".join(found.sources[:_MOST_SOURCES]) + (f" and {more} more" if more > 0 else "")


def _document(findings: list[Finding]) -> str:
    settings = {found.key: Setting(found.value, _sources(found)) for found in findings}
    return f"version: 1\n{writer.to_yaml(settings)}" if settings else "version: 1"


def _why_left_out(found: Finding) -> str:
    value = "" if found.value in (..., None) else f": {writer.inline(found.value)}"
    return f"{found.key}{value} ({_sources(found)}): {found.why_left_out}."


def _about_the_run(processes: Sequence[Notes], counting: Sequence[Notes]) -> Iterator[str]:
    """Yield what the reader must know to judge whether the profile is complete."""
    if not processes:
        yield "COMMAND was not seen to import TensorFlow."
        return
    largest = max(counting, key=lambda notes: notes.workers)
    if largest.launcher:
        seen = f", of which tfconf saw {len(counting)}" if len(counting) < largest.workers else ""
        started = f"{largest.launcher} started {counted(largest.workers, 'worker')}{seen}"
        yield f"{started}. Its variables are left out, since they belong to one run."
    if not any(notes.runs_a_model for notes in processes):
        yield "TensorFlow's runtime never started, so these are the values that it would have started with."
    if not any(notes.gpus is not None for notes in processes):
        yield "TensorFlow listed no GPU, so whatever the program sets for each GPU that it finds is missing."
    if any(notes.has_profile for notes in processes):
        yield "COMMAND applies a profile by itself, and only some of its settings show here. Extend that profile."


def _about_the_peak(with_gpus: Sequence[Notes], *, is_split: bool) -> Iterator[str]:
    """Yield the most GPU memory that any of these processes used on one card, and a limit that would fit."""
    is_unknown = any(notes.gpu_peak is None for notes in with_gpus)
    peak = max((notes.gpu_peak or 0 for notes in with_gpus), default=0)
    if is_unknown:
        yield (
            "The peak of GPU memory is not known. It is read as a process exits normally, so not under --stop-early "
            "or in a forked worker, and not from a job that uses only sessions."
        )
    if is_unknown or not peak:
        return
    used = f"A process used at most {peak} MiB of a card"
    limit = math.ceil(peak * _HEADROOM / _LIMIT_STEP_MIB) * _LIMIT_STEP_MIB
    if any(notes.has_died for notes in with_gpus):
        yield f"{used} before the job failed, so it may need more."
    elif is_split:
        yield f"{used}, in all its logical GPUs together."
    elif any(notes.card_mib and limit > notes.card_mib for notes in with_gpus):
        yield f"{used}, so it needs the whole card."
    else:
        yield f"{used}, so memory.limit: {limit}MiB would fit this run."


def _gaps(processes: Sequence[Notes], has_lost_notes: bool) -> Iterator[str]:
    if has_lost_notes:
        yield (
            "A process could not save its notes, so values may be missing or outdated. Set TMPDIR to a folder that has "
            "room, and run `tfconf capture` as the user that the job runs as."
        )
    for fault in dict.fromkeys(fault for notes in processes for fault in notes.faults):
        yield f"Some settings may be missing, since {fault}."


def _comment(heading: str, paragraphs: list[str]) -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, "# - ", "#   ", break_long_words=False, break_on_hyphens=False)
    items = [wrapper.fill(printable(text)) for text in paragraphs]
    return "\n".join([f"# {heading}", *items]) if items else ""
