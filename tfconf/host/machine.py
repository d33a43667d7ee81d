"""Every fact that a rule may ask. `live.LiveMachine` reads them from this host; `DescribedMachine` is plain data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from .._records import NamedTuple
from .cgroups import Quota
from .cpus import Node
from .cuda_order import Device
from .installed import TensorFlow
from .interpreter import Interpreter
from .libraries import Files
from .nvml import Driver


class Machine(Protocol):
    @property
    def platform(self) -> str: ...
    @property
    def architecture(self) -> str: ...
    @property
    def cpus(self) -> list[int]: ...  # those that the inherited affinity mask allows
    @property
    def topology(self) -> list[Node]: ...
    @property
    def instruction_sets(self) -> frozenset[str]: ...
    @property
    def quota(self) -> Quota | None: ...
    @property
    def ram_mib(self) -> int | None: ...
    @property
    def ram_limit_mib(self) -> int | None: ...  # the cgroup's
    @property
    def driver(self) -> Driver: ...
    @property
    def cuda_order(self) -> Sequence[Device]: ...  # the cards as CUDA shows them under no mask
    @property
    def cuda_count(self) -> int: ...  # how many GPUs CUDA shows under the inherited mask, for where NVML cannot say
    @property
    def python(self) -> Interpreter: ...  # the one that will import TensorFlow
    @property
    def tensorflow(self) -> TensorFlow | None: ...
    @property
    def files(self) -> Files | None: ...  # None for a host that is known only from its file


class DescribedMachine(NamedTuple):
    topology: list[Node]
    files: Files | None = None
    platform: str = "linux"
    architecture: str = "x86_64"
    instruction_sets: frozenset[str] = frozenset()
    quota: Quota | None = None
    ram_mib: int | None = None
    ram_limit_mib: int | None = None
    driver: Driver = Driver([], "that host has no GPU")
    cuda_order: Sequence[Device] = ()
    cuda_count: int = 0
    python: Interpreter = Interpreter("that host's Python", "", [])
    tensorflow: TensorFlow | None = None

    @property
    def cpus(self) -> list[int]:
        return sorted(cpu for node in self.topology for core in node for cpu in core)
