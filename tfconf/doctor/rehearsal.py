"""Imports TensorFlow in a child, with the profile's variables and libraries, and asks what it sees."""

from __future__ import annotations

import bisect
import json
import re
from typing import Any, NamedTuple

from ..executor import handoff
from ..host import children
from ..plan.context import Context
from ..plan.planner import Plan

_SECONDS = 300
_MARK = "tfconf-rehearsal:"
_PROGRAM = f"""
import ctypes, json, os, sys
sys.path[:] = filter(None, sys.path)
for path, name in json.loads(sys.argv[1]):
    ctypes.CDLL(path, ctypes.RTLD_LOCAL if name else ctypes.RTLD_GLOBAL)
import tensorflow as tf
gpus = len(tf.config.list_physical_devices("GPU"))
maps = open("/proc/self/maps", errors="surrogateescape").read().splitlines() if sys.platform == "linux" else []
mapped = sorted({{line[line.index("/"):] for line in maps if "/" in line}})
print("\\n{_MARK}" + json.dumps([tf.__version__, gpus, mapped]), flush=True)
os._exit(0)
"""


class Rehearsal(NamedTuple):
    """`complaint` is TensorFlow's last words if it failed, else the first thing that it said against the GPUs."""

    failure: str | None = None
    complaint: str = ""
    version: str | None = None
    gpus: int | None = None
    mapped: tuple[str, ...] = ()
    culprit: tuple[str, str | None] | None = None


def rehearse(context: Context, plan: Plan | None) -> Rehearsal:
    variables = plan.variables if plan else {}
    loads = [step.args for _, step in plan.steps() if step.action == "load"] if plan else []
    environ = handoff.overlaid(context.inherited, {**variables, "TF_CPP_MIN_LOG_LEVEL": "0"})
    seen = _attempt(context, environ, loads)
    if seen.failure and loads and not _attempt(context, environ, []).failure:
        fatal = bisect.bisect(
            range(1, len(loads)), False, key=lambda n: bool(_attempt(context, environ, loads[:n]).failure)
        )
        return seen._replace(culprit=loads[fatal])
    return seen


def _attempt(context: Context, environ: dict[str, str], loads: list[Any]) -> Rehearsal:
    answer = children.ask([context.host.interpreter.executable, "-c", _PROGRAM, json.dumps(loads)], environ, _SECONDS)
    found = re.search(f"^{_MARK}(.*)", answer.output, re.MULTILINE)
    if not found:
        return Rehearsal(answer.failure or "ended early", answer.last_words)
    complaint = re.search(
        r"\] (.*(?:failed call to|Ignoring visible gpu|Could not find cuda drivers).*)", answer.errors
    )
    version, gpus, mapped = json.loads(found[1])
    return Rehearsal(None, complaint[1][:300] if complaint else "", version, gpus, tuple(mapped))
