"""Finds and wraps another library's functions, where that version has them."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

_wrapped: set[tuple[int, str]] = set()


def find(module: str, *names: str) -> Any:
    try:
        return functools.reduce(getattr, names, sys.modules.get(module) or importlib.import_module(module))
    except (ImportError, AttributeError):
        return None


def wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the original first. Does nothing the second time, or where there is no such name."""
    if (original := getattr(owner, name, None)) and (id(owner), name) not in _wrapped:
        _wrapped.add((id(owner), name))
        setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: replacement(original, *args, **kwargs)))
