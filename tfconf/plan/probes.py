"""How a setting is read back, as plain data. `executor/effects` has each read-back beside its setter.

A record with no fields is an empty tuple, and so is false: test for `None`.
"""

from __future__ import annotations

from .._records import NamedTuple
from .._timeline import Phase
from .steps import Switch


class ReadThreads(NamedTuple):
    pool: str


class ReadBlas(NamedTuple): ...


class ReadAffinity(NamedTuple): ...


class ReadGpus(NamedTuple):
    ordered: bool


class ReadHasGpu(NamedTuple): ...


class ReadGrowth(NamedTuple): ...


class ReadGpuAllocator(NamedTuple): ...


class ReadLimits(NamedTuple):
    is_split: bool


class ReadLogLevel(NamedTuple):
    wanted: str


class ReadLoaded(NamedTuple):
    files: dict[str, list[str]]  # the answer is the labels whose files are all loaded


class ReadMalloc(NamedTuple):
    variable: str
    wanted: str


class ReadSwitch(NamedTuple):
    switch: Switch


class ReadCpuDevices(NamedTuple): ...


class ReadSeed(NamedTuple): ...


class ReadDeterminism(NamedTuple): ...


class ReadPrecision(NamedTuple): ...


class ReadOneDnn(NamedTuple): ...


class ReadInterrupt(NamedTuple): ...


class ReadServer(NamedTuple):
    server: str


Probe = (
    (ReadThreads | ReadBlas | ReadAffinity)
    | (ReadGpus | ReadHasGpu | ReadGrowth | ReadGpuAllocator | ReadLimits)
    | (ReadLogLevel | ReadLoaded | ReadMalloc)
    | (ReadSwitch | ReadCpuDevices | ReadSeed | ReadDeterminism | ReadPrecision | ReadOneDnn | ReadInterrupt)
    | ReadServer
)


def ready_at(probe: Probe) -> Phase:
    """From when it is both meaningful and harmless: most of TensorFlow's getters list the devices."""
    if isinstance(probe, ReadAffinity | ReadMalloc):
        return Phase.STARTED
    if isinstance(probe, ReadBlas | ReadLogLevel | ReadOneDnn):
        return Phase.IMPORTED
    if isinstance(probe, ReadGrowth | ReadGpuAllocator | ReadLimits):
        return Phase.DEVICES_MADE
    if isinstance(probe, ReadThreads) and probe.pool == "intra_op":
        return Phase.DEVICES_MADE
    return Phase.LISTED if isinstance(probe, ReadGpus | ReadHasGpu) else Phase.RUNNING
