"""Keys that are each fine but cannot hold together. Checked after merging, with no knowledge of the host."""

from __future__ import annotations

from collections.abc import Iterator

from .._errors import Problem
from .._text import shown
from . import variables
from .settings import Settings, value_of
from .tf_variables import verbose_key


def conflicts(settings: Settings) -> Iterator[Problem]:
    def clash(key: str, other: str, why: str) -> Problem:
        value, origin = shown(settings[other].value), settings[other].origin
        return settings[key].problem(key, f"conflicts with {other}: {value} ({origin}): {why}")

    if "memory.split" in settings and "memory.limit" in settings:
        yield clash("memory.split", "memory.limit", "a split sets its own limits; set one of them to null")
    if value_of(settings, "memory.gpu_allocator") == "cuda_malloc_async":
        for key in sorted(settings.keys() & {"memory.limit", "memory.split"}):
            yield clash(key, "memory.gpu_allocator", "that allocator enforces no limit; use bfc, or drop the limit")
    if value_of(settings, "gpus.required") and value_of(settings, "gpus.visible") == "none":
        yield clash("gpus.required", "gpus.visible", "no GPU is left; set gpus.required to false")
    if "cluster.connect" in settings and "cluster.workers" in settings:
        yield clash("cluster.connect", "cluster.workers", "TensorFlow cannot do both; set one of them to null")
    if verbose := verbose_key(settings):
        yield clash(verbose, "logging.level", "that level hides verbose logs; set it to info")
    for name, variable in variables.TABLE.items():
        # A key that came from this very variable is only an inherited value, which wins with a warning.
        if variable.key in settings and f"env.{name}" in settings and settings[variable.key].source != name:
            yield clash(f"env.{name}", variable.key, "that key governs this variable; remove one of them")
