"""The notes that each process of a captured job leaves for the command, as a JSON file."""

from __future__ import annotations

from typing import Any, TypedDict

PARTIAL_GROWTH = "true on some GPUs only"  # This is a reading of memory.growth.


class Call(TypedDict):
    """One call that set a key."""

    place: str | None
    number: int | None  # This is its argument, if that was a whole number.
    is_mid_run: bool  # The runtime had started by then.


class Write(TypedDict):
    """One value that a variable had."""

    text: str | None  # It is None once the variable has been removed. A secret is masked.
    is_secret: bool
    is_inherited: bool
    place: str | None
    phase: int
    is_after_numpy: bool
    is_from_putenv: bool  # Only native code and child processes see such a value.


class Notes(TypedDict):
    has_started: bool  # The runtime has started.
    readings: dict[str, list[Any]]  # Each key has the value that the runtime started with, and then any later ones.
    calls: dict[str, list[Call]]
    variables: dict[str, list[Write]]
    set_by_tensorflow: dict[str, str]  # Its import set these variables, which the process's children then inherit.
    cpus: list[int]  # This is the affinity mask as TensorFlow was imported.
    gpus: list[str] | None  # These are the UUIDs that the inherited mask allows, if TensorFlow listed any GPU.
    launcher: str | None
    workers: int  # The launcher started this many, on all hosts.
    is_pool_worker: bool
    has_profile: bool  # The job has applied a profile by itself.
    faults: list[str]  # These errors kept the observer from seeing something.
