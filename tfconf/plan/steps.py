"""What can be done to a process, as plain data. `executor/effects` does it.

A value of None puts back what was there before tfconf.
"""

from __future__ import annotations

from typing import Literal

from .._records import NamedTuple

Switch = Literal["device_placement", "soft_placement", "tf32", "xla"]


class SetVariable(NamedTuple):
    name: str
    value: str | None  # None removes it


class AddToVariable(NamedTuple):
    name: str
    item: str
    first: bool = False


class SetAffinity(NamedTuple):
    cpus: list[int]


class TakeLease(NamedTuple):
    candidates: list[str]
    cards: int
    wait: float
    per_worker: bool = False


class TakeSeat(NamedTuple): ...


class FilterNoise(NamedTuple):
    no_driver: bool = False  # then CUDA's failure to start is noise too


class ImportFast(NamedTuple): ...


class LoadLibrary(NamedTuple):
    path: str
    is_global: bool = False  # its symbols are offered to libraries loaded later
    answers_to: str | None = None  # the name by which TensorFlow will open it


class LoadOps(NamedTuple):
    path: str


class ExtendPythonPath(NamedTuple):
    folders: list[str]


class SetThreads(NamedTuple):
    pool: str
    threads: int


class ResizeBlas(NamedTuple):
    threads: int | None


class SetDataThreads(NamedTuple):
    pool: int | None
    budget: int | None


class SetDataRam(NamedTuple):
    mib: int | None


class HideGpus(NamedTuple): ...


class ShowGpus(NamedTuple):
    uuids: list[str] | None


class SetGrowth(NamedTuple):
    on: bool


class LimitGpus(NamedTuple):
    mib_per_card: list[list[int]] | None


class SetLogLevel(NamedTuple):
    level: str | None


class PrintReport(NamedTuple): ...


class WriteRecord(NamedTuple):
    folder: str


class SetSwitch(NamedTuple):
    switch: Switch
    on: bool | None


class SplitCpu(NamedTuple):
    devices: int


class SetSeed(NamedTuple):
    seed: int | None


class SetDeterminism(NamedTuple):
    on: bool


class SetPrecision(NamedTuple):
    policy: str | None


class SetInterrupt(NamedTuple):
    how: str


class Connect(NamedTuple):
    server: str


# These pass through exec, so they reach any program.
ProcessStep = SetVariable | AddToVariable | SetAffinity | TakeLease
# These last for as long as the import or the first listing does.
SurroundingStep = FilterNoise | ImportFast
PythonStep = (
    (LoadLibrary | LoadOps | ExtendPythonPath)
    | (SetThreads | ResizeBlas | SetDataThreads | SetDataRam)
    | (HideGpus | ShowGpus | SetGrowth | LimitGpus)
    | (SetLogLevel | PrintReport | WriteRecord)
    | (SetSwitch | SplitCpu | SetSeed | SetDeterminism | SetPrecision | SetInterrupt)
    | Connect
)
# A seat or a lease is taken before a plan is carried out, and leads to a new plan.
Step = ProcessStep | SurroundingStep | PythonStep | TakeSeat
