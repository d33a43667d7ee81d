"""This process's threads, as Linux shows them. Elsewhere there seem to be none."""

from __future__ import annotations

import contextlib
import threading

from ..host.files import entries, read

_TASKS = "/proc/self/task"
_STACK_BYTES = 1024  # enough for the few calls of a worker that waits


def ids() -> set[int]:
    return set(map(int, entries(_TASKS)))


def outside_python() -> set[int]:
    return ids() - {thread.native_id for thread in threading.enumerate()}


def any_runs_tensorflow() -> bool:
    """Whether TensorFlow has a thread pool. No name or getter tells, but its workers' stacks lead into its code."""
    maps = (line.split() for line in read("/", "/proc/self/maps").splitlines() if "/libtensorflow_framework" in line)
    spans = [range(*(int(end, 16) for end in span.split("-"))) for span, rights, *_ in maps if "x" in rights]
    waiting = [thread for thread in outside_python() if not read("/", f"{_TASKS}/{thread}/comm").startswith("tf_cuda")]
    return any(word in span for thread in waiting for word in _top_of_stack(thread) for span in spans)


def _top_of_stack(thread: int) -> list[int]:
    with contextlib.suppress(OSError, ValueError, IndexError, TypeError), open("/proc/self/mem", "rb", 0) as memory:
        memory.seek(int(read("/", f"{_TASKS}/{thread}/syscall").split()[-2], 16))
        return list(memoryview(memory.read(_STACK_BYTES)).cast("P"))
    return []
