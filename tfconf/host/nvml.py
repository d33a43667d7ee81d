"""The NVIDIA driver and its cards, through NVML: unlike CUDA, it leaves the process safe to fork."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import dependencies

_LIBRARIES = {"linux": ("libnvidia-ml.so.1", "libcuda.so.1"), "win32": ("nvml.dll", "nvcuda.dll")}


class Card(NamedTuple):
    """A GPU, or one MIG instance of it. `number` is nvidia-smi's."""

    number: int
    uuid: str
    name: str
    total_mib: int | None
    used_mib: int | None = 0
    processes: int | None = 0
    bus: str = ""
    alias: str = ""

    @property
    def idle(self) -> bool:
        barely_used = not self.total_mib or (self.used_mib or 0) < 0.05 * self.total_mib
        return barely_used and not self.processes

    def __str__(self) -> str:
        return f"card {self.number} ({self.name}, {self.uuid})"


class Driver(NamedTuple):
    """`cards` is None where there may be some that NVML cannot show. `trouble` says why there are none, or why not."""

    cards: list[Card] | None
    trouble: str = ""
    version: str | None = None
    cuda_version: int | None = None
    is_installed: bool = True


def read(platform: str, modules: Mapping[str, str]) -> Driver:
    if platform not in _LIBRARIES:
        return Driver([], "this platform has no NVIDIA driver", is_installed=False)
    nvml_library, cuda_library = _LIBRARIES[platform]
    if not _opens(nvml_library):
        if _opens(cuda_library):
            return Driver(None, f"{cuda_library} is here, but {nvml_library} is not")
        return Driver([], f"no NVIDIA driver was found ({nvml_library})", is_installed=False)
    nvml = dependencies.load("pynvml", modules)
    try:
        nvml.nvmlInit()
        try:
            return _driver(nvml)
        finally:
            nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_DRIVER_NOT_LOADED:
            return Driver([], "the NVIDIA driver is not loaded")
        return Driver(None, f"NVML failed: {error}")


def _opens(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _driver(nvml: Any) -> Driver:
    def ask(query: Callable[..., Any], *arguments: Any) -> Any:
        """Drivers, containers and cards each withhold some answers."""
        try:
            return query(*arguments)
        except nvml.NVMLError:
            return None

    def card(number: int, handle: Any, bus: str, alias: str = "") -> Card:
        # The second form does not count what the driver reserves as used.
        memory = ask(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
        memory = memory or ask(nvml.nvmlDeviceGetMemoryInfo, handle)
        total, used = (memory.total >> 20, memory.used >> 20) if memory else (None, None)
        running = ask(nvml.nvmlDeviceGetComputeRunningProcesses, handle)
        uuid, name = nvml.nvmlDeviceGetUUID(handle), ask(nvml.nvmlDeviceGetName, handle) or "NVIDIA GPU"
        return Card(number, uuid, name, total, used, None if running is None else len(running), bus, alias)

    cards = []
    for number in range(nvml.nvmlDeviceGetCount()):
        if not (handle := ask(nvml.nvmlDeviceGetHandleByIndex, number)):  # one that this cgroup may not use
            continue
        pci = ask(nvml.nvmlDeviceGetPciInfo, handle)
        whole = card(number, handle, f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}" if pci else "")
        if not (ask(nvml.nvmlDeviceGetMigMode, handle) or [0])[0]:
            cards.append(whole)
            continue
        for slot in range(ask(nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
            if part := ask(nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot):
                ids = ask(nvml.nvmlDeviceGetGpuInstanceId, part), ask(nvml.nvmlDeviceGetComputeInstanceId, part)
                cards.append(card(number, part, whole.bus, f"MIG-{whole.uuid}/{ids[0]}/{ids[1]}"))
    trouble = "" if cards else "the NVIDIA driver shows no card"
    return Driver(cards, trouble, ask(nvml.nvmlSystemGetDriverVersion), ask(nvml.nvmlSystemGetCudaDriverVersion))
