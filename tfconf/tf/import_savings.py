"""Saves work in TensorFlow's import that changes no result. That pays for tfconf's own start, under any profile."""

import functools
import typing
from collections.abc import Callable


def run(execute: Callable[[], None]) -> None:
    """Call `execute` to import TensorFlow or a Keras."""
    # For the annotations of TensorFlow's ops, the module `typing` compiles the same few names some 18,000 times.
    vars(typing)["compile"] = functools.cache(compile)
    try:
        call_with_room(execute)
    finally:
        vars(typing).pop("compile", None)


def call_with_room(function: Callable[[], None]) -> None:
    """Call the function with room for a deep import on Python's stack of frames.

    Since 3.11 that stack grows in chunks of 16 KiB, and each is unmapped as soon as it is empty. A loop at a chunk's
    edge pays two system calls and a page fault for every call. `import tensorflow` does so 10,000 times or more, and
    how often depends on the depth at which it starts, which the finder changes.
    """
    function()


# A frame of 256 KiB gets a chunk of twice that, and what it calls fits in the rest.
call_with_room.__code__ = call_with_room.__code__.replace(co_stacksize=1 << 15)
