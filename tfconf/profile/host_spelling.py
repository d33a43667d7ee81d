"""A host's description as a file must spell it. Standard library only, since a job's record holds one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 1
_SIZES = ("ram", "ram_limit", "memory", "reserved")
_SMALLEST_BARE_MIB = 128


def as_written(host: Mapping[str, Any]) -> dict[str, Any]:
    """From what `host_file.read` returns, for YAML or JSON. A field that is None is left out."""
    written: dict[str, Any] = _spelled("", {"version": FORMAT_VERSION, **host})
    if "topology" in written:
        written["topology"] = [[",".join(map(str, core)) for core in node] for node in written["topology"]]
    return written


def _spelled(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {field: _spelled(field, item) for field, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_spelled(name, item) for item in value]
    return f"{value}MiB" if name in _SIZES and 0 < value < _SMALLEST_BARE_MIB else value
