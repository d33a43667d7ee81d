"""The level of TensorFlow's and Keras's Python lines. They share absl's logger with the program, whose lines stay."""

from __future__ import annotations

import logging
import os
import sys

from ...profile.variables import CPP_LEVELS
from ..live import Live
from .reading import Reading, echo

_PACKAGES = ("tensorflow", "keras", "tf_keras")


class _AbslLevel(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self.level = logging.NOTSET

    @property
    def lowered(self) -> int:
        """What absl's logger is set to where it would hide lines that are wanted. No program chooses this number."""
        return self.level - 1

    def filter(self, record: logging.LogRecord) -> bool:
        folders = [os.path.dirname(getattr(sys.modules.get(name), "__file__", None) or "") for name in _PACKAGES]
        if any(folder and record.pathname.startswith(folder + os.sep) for folder in folders):
            return record.levelno >= self.level
        return logging.getLogger("absl").level != self.lowered or record.levelno >= logging.root.level


_absl_level = _AbslLevel()


def set_level(live: Live, name: str | None) -> None:
    level = getattr(logging, name.upper()) if name else logging.NOTSET
    live.tf.get_logger().setLevel(level)
    absl = logging.getLogger("absl")
    if absl.level == _absl_level.lowered:
        absl.setLevel(logging.NOTSET)
    _absl_level.level = level
    absl.addFilter(_absl_level)
    if absl.level == logging.NOTSET < level < logging.root.level:
        absl.setLevel(_absl_level.lowered)


def read_level(live: Live, wanted: str) -> Reading:
    """The C++ logger cannot be asked."""
    in_cpp = str(live.environment.parsed("TF_CPP_MIN_LOG_LEVEL") or "info")
    if CPP_LEVELS[in_cpp] != CPP_LEVELS[wanted]:
        return echo(in_cpp)
    in_python = logging.getLevelName(live.tf.get_logger().getEffectiveLevel())
    return echo(in_python.lower().replace("critical", "fatal"))
