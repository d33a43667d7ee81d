"""The one timeline of a TensorFlow process. A step has a phase in which it may first run, and one that is too late."""

import enum


class Phase(enum.IntEnum):
    STARTED = 0  # The process runs.
    IMPORTING = 1
    IMPORTED = 2
    KERAS_IMPORTED = 3  # Touching Keras any earlier breaks it.
    LISTING = 4
    LISTED = 5  # The physical devices are listed, which starts CUDA.
    MAKING_DEVICES = 6
    DEVICES_MADE = 7  # The intra-op pool and the GPUs' allocators now exist, and last for the whole process.
    RUNNING = 8  # The eager context, a Session or a Server has started.
    NEVER = 9
