"""The PCI addresses of the cards that CUDA shows, in its order. Run as a program, it starts CUDA and prints them."""

from __future__ import annotations

import ctypes
import sys

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def buses() -> list[str] | None:
    """None unless this process has started CUDA."""
    try:
        cuda = ctypes.CDLL(LIBRARY)
    except OSError:
        return None
    count, device, text = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(32)
    if cuda.cuDeviceGetCount(ctypes.byref(count)):
        return None
    found = []
    for ordinal in range(count.value):
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetPCIBusId(text, len(text), device):
            return None
        found.append(text.value.decode().lower().partition(".")[0])
    return found


if __name__ == "__main__":
    ctypes.CDLL(LIBRARY).cuInit(0)
    print(*buses() or [])
