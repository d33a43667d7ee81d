"""The NVIDIA driver and its cards, through NVML: unlike CUDA, it leaves the process safe to fork."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from .._records import NamedTuple
from . import dependencies

_LIBRARIES = {"linux": ("libnvidia-ml.so.1", "libcuda.so.1"), "win32": ("nvml.dll", "nvcuda.dll")}
_NO_PERMISSION, _DRIVER_NOT_LOADED = 4, 9  # NVML's error codes

Mode = Literal["default", "prohibited", "exclusive"]
_MODES: dict[int, Mode] = {1: "exclusive", 2: "prohibited", 3: "exclusive"}

# What a desktop may hold on an idle card. It is low, since a container hides other jobs' processes too.
_DESKTOP_MIB, _DESKTOP_PART = 1024, 0.05
_EMPTY_MIB = 64  # less than any CUDA context takes


class Card(NamedTuple):
    """A GPU, or one MIG instance of it. `number` is nvidia-smi's. None stands for what the driver does not tell."""

    number: int
    uuid: str
    name: str
    total_mib: int | None
    used_mib: int | None = 0
    processes: int | None = 0  # compute processes, but for the MPS server
    bus: str = ""
    alias: str = ""
    reserved_mib: int = 0  # the part of the total that the driver keeps
    capability: tuple[int, int] | None = None
    mode: Mode = "default"
    display_only: bool = False  # so small that TensorFlow ignores it beside a larger card
    trouble: str = ""  # why it cannot be read
    withheld: bool = False  # this process may not open it, so CUDA does not count it
    cuda_total_mib: int | None = None

    @property
    def usable_mib(self) -> int | None:
        """The total that CUDA has."""
        return self.cuda_total_mib if self.total_mib is None else self.total_mib - self.reserved_mib

    @property
    def is_mig(self) -> bool:
        return self.uuid.startswith("MIG-")

    @property
    def fault(self) -> str | None:
        """Why no job can be given this card."""
        if self.trouble:
            return f"card {self.number} cannot be read ({self.trouble})"
        return f"card {self.number} is in the prohibited compute mode" if self.mode == "prohibited" else None

    @property
    def idle(self) -> bool:
        if self.used_mib is None or self.total_mib is None:
            return False
        if self.processes is None:
            return self.used_mib < _EMPTY_MIB
        return not self.processes and self.used_mib <= max(_DESKTOP_MIB, _DESKTOP_PART * self.total_mib)

    def __str__(self) -> str:
        return f"card {self.number} ({self.name}, {self.uuid or 'no UUID'})"


class Driver(NamedTuple):
    """`cards` is None where there may be some that NVML cannot show. `trouble` says why there are none, or why not."""

    cards: list[Card] | None
    trouble: str = ""
    version: str | None = None
    cuda_version: int | None = None
    is_installed: bool = True

    @property
    def newest_cuda(self) -> str | None:
        return f"{self.cuda_version // 1000}.{self.cuda_version % 1000 // 10}" if self.cuda_version else None


def read(platform: str, modules: Mapping[str, str]) -> Driver:
    if platform not in _LIBRARIES:
        return Driver([], "this platform has no NVIDIA driver", is_installed=False)
    nvml_library, cuda_library = _LIBRARIES[platform]
    if not _opens(nvml_library):
        if _opens(cuda_library):
            return Driver(None, f"{cuda_library} is here, but {nvml_library} is not")
        return Driver([], f"no NVIDIA driver was found ({nvml_library})", is_installed=False)
    try:
        nvml = dependencies.load("pynvml", modules)
        nvml.nvmlInit()
        try:
            return _Reader(nvml).driver()
        finally:
            _Reader(nvml).ask("nvmlShutdown")
    except Exception as error:  # other packages install a pynvml of their own over ours, so it may raise anything
        if _code(error) == _DRIVER_NOT_LOADED:
            return Driver([], "the NVIDIA driver is not loaded")
        if _code(error) is None:
            fix = "pip install --force-reinstall nvidia-ml-py"
            return Driver(None, f"pynvml failed ({type(error).__name__}: {error}), which `{fix}` may cure")
        return Driver(None, f"NVML failed: {error}")


def _opens(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _code(error: Exception) -> int | None:
    """None unless the error is NVML's own."""
    return getattr(error, "value", None)


def _text(answer: Any) -> Any:
    """Old bindings give bytes."""
    return answer.decode() if isinstance(answer, bytes) else answer


class _Reader(NamedTuple):
    nvml: Any

    def ask(self, query: str, *arguments: Any) -> Any:
        """None where the driver, a container or the card withholds the answer, garbles it, or the binding is old."""
        try:
            return _text(getattr(self.nvml, query)(*arguments))
        except Exception:
            return None

    def driver(self) -> Driver:
        cards = [card for number in range(self.nvml.nvmlDeviceGetCount()) for card in self._cards_at(number)]
        versions = self.ask("nvmlSystemGetDriverVersion"), self.ask("nvmlSystemGetCudaDriverVersion")
        if all(card.withheld for card in cards):
            return Driver([], "the NVIDIA driver shows no card", *versions)
        if all(card.trouble for card in cards):
            return Driver(None, f"NVML failed: {'; '.join(str(card.fault) for card in cards)}", *versions)
        return Driver(cards, "", *versions)

    def _cards_at(self, number: int) -> Iterator[Card]:
        """A card that cannot be read keeps its place, so that the numbers of the others stay nvidia-smi's."""
        card = Card(number, "", "NVIDIA GPU", None, None, None)
        try:
            handle = self.nvml.nvmlDeviceGetHandleByIndex(number)
        except self.nvml.NVMLError as error:
            yield card._replace(trouble=str(error), withheld=_code(error) == _NO_PERMISSION)
            return
        pci = self.ask("nvmlDeviceGetPciInfo", handle)
        card = card._replace(
            bus=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}" if pci else "",
            capability=self.ask("nvmlDeviceGetCudaComputeCapability", handle),
            mode=_MODES.get(self.ask("nvmlDeviceGetComputeMode", handle), "default"),
        )
        whole = self._filled(card, handle)
        if not (self.ask("nvmlDeviceGetMigMode", handle) or [0])[0]:
            yield whole
            return
        for slot in range(self.ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0):
            if part := self.ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot):
                ids = self.ask("nvmlDeviceGetGpuInstanceId", part), self.ask("nvmlDeviceGetComputeInstanceId", part)
                yield self._filled(card._replace(alias=f"MIG-{whole.uuid}/{ids[0]}/{ids[1]}"), part)

    def _filled(self, card: Card, handle: Any) -> Card:
        """With the facts that a MIG instance has of its own."""
        card = card._replace(name=self.ask("nvmlDeviceGetName", handle) or card.name, processes=self._jobs_on(handle))
        # Only the second form tells what the driver reserves from what is used.
        memory = self.ask("nvmlDeviceGetMemoryInfo", handle, getattr(self.nvml, "nvmlMemory_v2", None))
        if (memory := memory or self.ask("nvmlDeviceGetMemoryInfo", handle)) and memory.total:
            reserved = getattr(memory, "reserved", 0)
            card = card._replace(total_mib=memory.total >> 20, used_mib=memory.used >> 20, reserved_mib=reserved >> 20)
        try:
            uuid = _text(self.nvml.nvmlDeviceGetUUID(handle))
        except (self.nvml.NVMLError, UnicodeError) as error:
            return card._replace(trouble=str(error))
        return card._replace(uuid=uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}")  # Jetson's is bare

    def _jobs_on(self, handle: Any) -> int | None:
        if (running := self.ask("nvmlDeviceGetComputeRunningProcesses", handle)) is None:
            return None
        names = {process.pid: self.ask("nvmlSystemGetProcessName", process.pid) or "" for process in running}
        servers = {pid for pid, name in names.items() if name.endswith("nvidia-cuda-mps-server")}
        # The MPS server outlives its clients, which have a list of their own.
        clients = self.ask("nvmlDeviceGetMPSComputeRunningProcesses", handle) if servers else []
        return len({process.pid for process in [*running, *(clients or [])]} - servers)
