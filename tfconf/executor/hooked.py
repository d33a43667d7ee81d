"""The hook of every release looks for this file, and calls this function in it."""

from ..entry.hook import import_tensorflow

__all__ = ["import_tensorflow"]
