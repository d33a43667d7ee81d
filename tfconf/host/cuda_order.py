"""The cards that CUDA shows, in its order. Run as a program, it starts CUDA and prints them."""

from __future__ import annotations

import ctypes
import re
import sys
from typing import NamedTuple

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_MULTIPROCESSORS, _MAJOR, _MINOR = 16, 75, 76  # CUDA's numbers for a device's attributes


class Device(NamedTuple):
    """A number that CUDA does not give is 0."""

    bus: str
    total_mib: int = 0
    multiprocessors: int = 0
    major: int = 0
    minor: int = 0


def devices() -> list[Device]:
    """Empty unless this process has started CUDA. It opens no context."""
    try:
        cuda, count = ctypes.CDLL(LIBRARY), ctypes.c_int()
        return [] if cuda.cuDeviceGetCount(ctypes.byref(count)) else [_device(cuda, at) for at in range(count.value)]
    except (OSError, AttributeError):
        return []


def _device(cuda: ctypes.CDLL, ordinal: int) -> Device:
    device, total, bus = ctypes.c_int(), ctypes.c_size_t(), ctypes.create_string_buffer(32)
    if cuda.cuDeviceGet(ctypes.byref(device), ordinal):
        return Device("")
    cuda.cuDeviceGetPCIBusId(bus, len(bus), device)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(total), device)
    attributes = {which: ctypes.c_int() for which in (_MULTIPROCESSORS, _MAJOR, _MINOR)}
    for which, answer in attributes.items():
        cuda.cuDeviceGetAttribute(ctypes.byref(answer), which, device)
    address = bus.value.decode(errors="replace").lower().partition(".")[0]
    return Device(address, total.value >> 20, *(answer.value for answer in attributes.values()))


def parse(output: str) -> list[Device]:
    """What the program printed, among whatever the driver did."""
    rows = re.findall(r"^device (\S*) ([0-9]+) ([0-9]+) ([0-9]+) ([0-9]+)$", output, re.MULTILINE)
    return [Device(bus, *map(int, numbers)) for bus, *numbers in rows]


if __name__ == "__main__":
    ctypes.CDLL(LIBRARY).cuInit(0)
    for found in devices():
        print("device", *found)
