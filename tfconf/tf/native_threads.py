"""This process's threads, as Linux shows them. On other systems there seem to be none."""

import contextlib
import re
import threading

from ..host.files import entries, read

_TASKS = "/proc/self/task"
_TENSORFLOW = "/libtensorflow_framework|/_pywrap_tensorflow_internal"  # Older releases keep pools in the second.
_STACK_BYTES = 1024  # This is enough for the few calls of a worker thread that waits.
_FEWEST_CALLS = 3  # Such a thread is five or six calls deep, and any stack may hold one stray address.


def ids() -> set[int]:
    return set(map(int, entries(_TASKS)))


def outside_python() -> set[int]:
    """Return the ids of the threads that Python did not start."""
    return ids() - {thread.native_id for thread in threading.enumerate()}


def count_tensorflows() -> int:
    """Return how many threads TensorFlow's pools have. No getter tells, but their stacks point at its code."""
    maps = (line.split() for line in read("/", "/proc/self/maps").splitlines() if re.search(_TENSORFLOW, line))
    code = [range(*(int(end, 16) for end in span.split("-"))) for span, rights, *_ in maps if "x" in rights]
    waiting = [thread for thread in outside_python() if not read("/", f"{_TASKS}/{thread}/comm").startswith("tf_cuda")]
    return sum(leads_into(code, _top_of_stack(thread)) for thread in waiting)


def leads_into(code: list[range], stack: list[int]) -> bool:
    """Return whether the words of a stack hold several return addresses inside these ranges of code."""
    # A small int written over half of an old pointer points next to a multiple of 4 GiB, which `code` may span.
    addresses = {word for word in stack if 1 << 16 <= word % (1 << 32) < (1 << 32) - (1 << 16)}
    return sum(address in span for address in addresses for span in code) >= _FEWEST_CALLS


def _top_of_stack(thread: int) -> list[int]:
    """Return the words at the top of a waiting thread's stack, or none if they cannot be read."""
    with contextlib.suppress(OSError, ValueError, IndexError, TypeError), open("/proc/self/mem", "rb", 0) as memory:
        stack_pointer = read("/", f"{_TASKS}/{thread}/syscall").split()[-2]
        memory.seek(int(stack_pointer, 16))
        return list(memoryview(memory.read(_STACK_BYTES)).cast("P"))
    return []
