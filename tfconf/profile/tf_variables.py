"""TensorFlow's own variables as a layer, read as TensorFlow reads them. Standard library only."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import Problem
from .._text import quoted, shown
from .settings import BUILT_IN, Setting, Settings

CPP_LEVELS = {"debug": "0", "info": "0", "warning": "1", "error": "2", "fatal": "3"}


def _count(highest: int) -> Callable[[str], int | None]:
    return lambda text: min(int(text), highest) if re.fullmatch(r"\s*\+?[0-9]{1,9}\s*", text) else None


def _level(text: str) -> str | None:
    number = _count(3)(text)
    return None if number is None else ("info", "warning", "error", "fatal")[number]


def _vmodule(text: str) -> dict[str, int] | None:
    pairs = [re.fullmatch(r"([A-Za-z0-9_*?/.-]+)=([0-9]{1,9})", part) for part in text.split(",") if part]
    return {pair[1]: min(int(pair[2]), 10) for pair in pairs if pair} if pairs and all(pairs) else None


def _switch(text: str) -> bool | None:
    return {"1": True, "true": True, "0": False, "false": False}.get(text.lower())


# Variable: its key, its reader (None for a value that means nothing), and what it takes.
VARIABLES: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "TF_CPP_MIN_LOG_LEVEL": ("logging.level", _level, "0, 1, 2 or 3"),
    "TF_CPP_MAX_VLOG_LEVEL": ("logging.verbosity", _count(4), "a whole number"),
    "TF_CPP_VMODULE": ("logging.vmodule", _vmodule, "file=level,file=level"),
    "TF_NUM_INTRAOP_THREADS": ("threads.intra_op", _count(10000), "a whole number"),
    "TF_NUM_INTEROP_THREADS": ("threads.inter_op", _count(10000), "a whole number"),
    "TF_FORCE_GPU_ALLOW_GROWTH": ("memory.growth", {"true": True, "false": False}.get, "true or false, in lower case"),
    "TF_GPU_ALLOCATOR": (
        "memory.gpu_allocator",
        {name: name for name in ("bfc", "cuda_malloc_async")}.get,
        "cuda_malloc_async",
    ),
    "TF_ENABLE_ONEDNN_OPTS": ("runtime.onednn", _switch, "0 or 1"),
}
# TensorFlow honours these, but a profile has no word for them.
_DEBUG_ALLOCATORS = ("cuda_malloc", "memory_guard")


def adopt(settings: Settings, variables: Mapping[str, str], problems: list[Problem]) -> None:
    """Lay those of `variables` that are TensorFlow's over `settings`."""
    for name, (key, read, takes) in VARIABLES.items():
        if not (text := variables.get(name)) or text in _DEBUG_ALLOCATORS:
            continue
        value, earlier = read(text), settings.get(key)
        if value is None:
            message = f"TensorFlow would ignore {name}={quoted(text)}; it takes {takes}"
            problems.append(Problem(message, key).as_warning())
            continue
        if earlier and (earlier.value, value) == ("debug", "info"):  # one level to C++
            continue
        if earlier and earlier.value not in (None, value) and earlier.source != f"{BUILT_IN}default.yaml":
            message = f"{name}={text} replaces {shown(earlier.value)} from {earlier.origin} with {shown(value)}"
            problems.append(Problem(f"{message}; unset the variable to keep the former", key).as_warning())
        settings[key] = Setting(value, name)


def verbose_key(settings: Settings) -> str | None:
    """The key whose verbose logs `logging.level` would hide."""
    level = settings.get("logging.level")
    if level and CPP_LEVELS.get(level.value, "0") != "0":
        for key in ("logging.verbosity", "logging.vmodule"):
            value = settings[key].value if key in settings else None
            if any(value.values()) if isinstance(value, dict) else value:
                return key
    return None


def admit_verbose_logs(settings: Settings) -> None:
    """A level that only a built-in chose gives way to verbose logs that the user asked for."""
    if (key := verbose_key(settings)) and settings["logging.level"].built_in:
        settings["logging.level"] = settings[key]._replace(value="info")
