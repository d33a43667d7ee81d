"""The one timeline of a TensorFlow process. A step has a phase in which it may first run, and one that is too late."""

from __future__ import annotations

import enum


class Phase(enum.IntEnum):
    STARTED = 0  # the process runs
    IMPORTING = 1
    IMPORTED = 2
    KERAS_IMPORTED = 3  # touching Keras any earlier breaks it
    LISTED = 4  # the physical devices are listed, which starts CUDA
    RUNNING = 5  # the devices and thread pools are made
    NEVER = 6
