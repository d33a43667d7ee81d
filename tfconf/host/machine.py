"""The facts about a host that planning may use. A `Machine` holds them as data, and a `LiveMachine` reads them.

A machine can be converted to the data of a host file, and back.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, TypeVar, cast

from .._text import whole_number
from . import cpus, installed, libraries, mask, nvml, programs, trial_child
from .files import cgroup_folders, read
from .installed import TensorFlow, dotted, version_in
from .nvml import Card, Driver
from .programs import Interpreter
from .trial_child import CudaDevice

_Fact = TypeVar("_Fact")

Data = dict[str, Any]

_FORMAT_VERSION = 1
_SIZE_FIELDS = ("ram", "ram_limit", "memory", "reserved")
_SMALLEST_BARE_MIB = 128  # The reader refuses a smaller size that has no unit.


class Machine:
    """A host that is described by a host file or a test. A fact that is not assigned keeps its default."""

    platform: str = "linux"
    architecture: str = "x86_64"
    instruction_sets: frozenset[str] = frozenset()
    quota: cpus.Quota | None = None
    ram_mib: int | None = None
    ram_limit_mib: int | None = None  # This is the cgroup's limit.
    free_ram_mib: int | None = None  # It is read once in a process, so that every plan agrees.
    driver: nvml.Driver = nvml.Driver([], "that host has no GPU")
    cuda_order: Sequence[CudaDevice] = ()  # These are the cards as CUDA lists them with no mask.
    cuda_count: int = 0  # CUDA shows this many GPUs under the inherited mask. Use it if NVML fails.
    plug_in_mib: Mapping[str, int] = {}  # This is the memory of each device of a plug-in, by a name such as XPU:0.
    python: Interpreter = Interpreter("that host's Python", "", [])  # This interpreter will import TensorFlow.
    tensorflow: installed.TensorFlow | None = None
    files: libraries.Files | None = None  # It is None for a host that is known only from a host file.

    def __init__(self, topology: list[cpus.Node]) -> None:
        self.topology = topology

    @cached_property
    def cpus(self) -> list[int]:
        """The CPUs that the inherited affinity mask allows."""
        return sorted(cpu for node in self.topology for core in node for cpu in core)


def _lazy(reader: Callable[[Any], _Fact]) -> _Fact:
    """Make a cached property that a type checker lets stand in for a plain attribute."""
    return cast(_Fact, cached_property(reader))


@cache
def _free_ram_mib_when_first_asked() -> int | None:
    return _total_and_free_ram_mib()[1]


class LiveMachine(Machine):
    """This host. Each fact is read when it is first needed."""

    platform = sys.platform
    topology = _lazy(lambda self: cpus.topology("/", self.cpus))
    instruction_sets = _lazy(lambda self: cpus.instruction_sets("/"))
    quota = _lazy(lambda self: cpus.quota("/"))
    ram_mib = _lazy(lambda self: _total_and_free_ram_mib()[0])
    free_ram_mib = _lazy(lambda self: _free_ram_mib_when_first_asked())
    ram_limit_mib = _lazy(lambda self: memory_limit_mib("/"))
    driver = _lazy(lambda self: nvml.read(self.platform, self._modules))
    tensorflow = _lazy(lambda self: installed.tensorflow(self.python.path))
    cuda_count = _lazy(lambda self: len(_ask_cuda(_without_new_code(self._environ))))
    files = _lazy(lambda self: libraries.Files(self._environ, self.platform, "/"))

    def __init__(
        self,
        environ: Mapping[str, str],
        allowed_cpus: list[int],
        command: Sequence[str],
        modules: Mapping[str, str],
        python: Interpreter | None = None,
    ) -> None:
        """`command` is the program that this process will exec. `modules` has the paths of tfconf's dependencies."""
        self.cpus, self._python = allowed_cpus, python
        self._environ, self._command, self._modules = environ, command, modules

    @_lazy
    def architecture(self) -> str:
        return os.uname().machine if hasattr(os, "uname") else os.environ.get("PROCESSOR_ARCHITECTURE", "")

    @_lazy
    def cuda_order(self) -> Sequence[CudaDevice]:
        return _ask_cuda({name: value for name, value in self._environ.items() if name != mask.VARIABLE})

    @_lazy
    def plug_in_mib(self) -> Mapping[str, int]:
        return _ask_plug_ins(self.python.executable, frozenset(self._environ.items()))

    @_lazy
    def python(self) -> Interpreter:
        if self._command:
            return programs.interpreter_for(self._command, _without_new_code(self._environ))
        return self._python or programs.running_interpreter()


def memory_limit_mib(root: str) -> int | None:
    """Return the tightest memory limit on this process, if it has one."""
    # In a container, cgroups v1 shows the limit of the parents that are not mounted only in memory.stat.
    names = ("memory.max", "memory.limit_in_bytes", "memory.stat")
    text = "\n".join(read(root, f"{folder}/{name}") for folder in cgroup_folders(root, "memory") for name in names)
    texts = re.findall(r"^(?:hierarchical_memory_limit )?([0-9]+)$", text, re.MULTILINE)
    # For no limit, cgroups v1 writes a number of 19 digits, which `whole_number` rejects.
    return min((limit >> 20 for limit in map(whole_number, texts) if limit), default=None)


def _total_and_free_ram_mib() -> tuple[int | None, int | None]:
    """Return the size of the RAM, and the figure that TensorFlow reads for how much of it is free."""
    if sys.platform == "win32":
        from . import windows

        return windows.total_and_free_ram_mib()
    return _pages_in_mib("SC_PHYS_PAGES"), _pages_in_mib("SC_AVPHYS_PAGES")  # The page cache does not count as free.


def _pages_in_mib(name: str) -> int | None:
    try:
        return os.sysconf(name) * os.sysconf("SC_PAGE_SIZE") >> 20
    except (ValueError, OSError):  # macOS does not count free pages.
        return None


def _without_new_code(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for a child that only answers a question. It loads no code that a profile's `env` names."""
    loads_code = ("LD_", "DYLD_", "PYTHON")
    return {name: text for name, text in environ.items() if name in os.environ or not name.startswith(loads_code)}


def _ask_cuda(environ: Mapping[str, str]) -> Sequence[CudaDevice]:
    """List CUDA's devices in a child process, since starting CUDA here would make a later fork unsafe."""
    return trial_child.ask(programs.own_python(), trial_child.Request(cuda=True), environ).devices


@cache
def _ask_plug_ins(python: str, variables: frozenset[tuple[str, str]]) -> Mapping[str, int]:
    """Ask a child process, since TensorFlow tells a device's memory only once its limit is fixed."""
    request = trial_child.Request(tensorflow=True, plug_in_memory=True)
    return trial_child.ask(python, request, dict(variables)).plug_in_mib


def describe_host(machine: Machine) -> Data:
    """Return the machine as the data of a host file. None stands for a field that is left out.

    The data names no user, host or variable.
    """
    driver, build, cards = machine.driver, machine.tensorflow, machine.driver.cards
    if cards and nvml.are_mixed(cards):
        cards = nvml.with_cuda_facts(cards, machine.cuda_order)
    has_own_numbers = len({card.number for card in cards or []}) == len(cards or [])  # MIG instances share a number.
    return {
        "platform": machine.platform if machine.platform in ("linux", "darwin", "win32") else None,
        "architecture": machine.architecture,
        "cpus": len(machine.cpus),
        "topology": machine.topology,
        "quota": machine.quota and machine.quota.cpus,
        "ram": machine.ram_mib,
        "ram_limit": machine.ram_limit_mib if (machine.ram_limit_mib or 0) <= (machine.ram_mib or 0) else None,
        "driver": {"version": driver.version, "cuda": driver.newest_cuda, "trouble": driver.trouble or None},
        "gpus": "unknown" if cards is None else [_of_card(card, has_own_numbers) for card in cards],
        "tensorflow": build
        and {"version": build.version, "cuda": build.cuda, "tensorrt": build.tensorrt, "kernels": list(build.kernels)},
    }


def _of_card(card: Card, with_index: bool) -> Data:
    return {
        "index": card.number if with_index else None,
        "name": card.name,
        "uuid": card.uuid or None,
        "memory": card.total_mib or None,
        "reserved": card.reserved_mib or None,
        "capability": card.capability and dotted(card.capability),
        "mode": None if card.mode == "default" else card.mode,
        "display_only": card.display_only or None,
        "trouble": card.trouble or None,
        "withheld": card.withheld or None,
    }


def machine_from(host: Mapping[str, Any]) -> Machine:
    """Return the machine that a host file describes. Its cards count as idle, and none as leased."""
    machine = Machine(host.get("topology") or [[[cpu] for cpu in range(host["cpus"])]])
    machine.platform = host.get("platform", machine.platform)
    machine.architecture = host.get("architecture", machine.architecture)
    machine.quota = cpus.Quota(host["quota"], "in the host file") if "quota" in host else None
    machine.ram_mib, machine.ram_limit_mib = host.get("ram"), host.get("ram_limit")
    machine.driver = _driver(host.get("driver", {}), host.get("gpus", []))
    if build := host.get("tensorflow"):
        machine.tensorflow = TensorFlow(
            "", build.get("version"), [], build.get("cuda"), build.get("tensorrt", False), {}, build.get("kernels", ())
        )
    return machine


def _driver(driver: Data, gpus: list[Data] | str) -> Driver:
    cards = None if isinstance(gpus, str) else list(_cards(gpus))  # The only text that is allowed is "unknown".
    trouble = "" if cards else "that host's cards are not known" if cards is None else "that host has no GPU"
    is_installed = cards != [] or "version" in driver
    return Driver(cards, driver.get("trouble", trouble), driver.get("version"), driver.get("cuda"), is_installed)


def _cards(gpus: list[Data]) -> Iterator[Card]:
    for place, card in enumerate(kind for kind in gpus for _ in range(kind.get("count", 1))):
        major, minor = (*version_in(card.get("capability", "")), 0, 0)[:2]
        yield Card(
            card.get("index", place),
            card.get("uuid", f"GPU-{place:08x}-0000-0000-0000-000000000000"),
            card.get("name", "GPU"),
            card.get("memory"),
            reserved_mib=card.get("reserved", 0),
            capability=(major, minor) if major else None,
            mode=card.get("mode", "default"),
            display_only=card.get("display_only", False),
            trouble=card.get("trouble", ""),
            withheld=card.get("withheld", False),
        )


def host_as_written(host: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a result of `describe_host` or of `host_file.read` to data for YAML or JSON, without Nones."""
    written: dict[str, Any] = _field_as_written("", {"version": _FORMAT_VERSION, **host})
    if "topology" in written:
        written["topology"] = [[",".join(map(str, core)) for core in node] for node in written["topology"]]
    return written


def _field_as_written(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {field: _field_as_written(field, item) for field, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_field_as_written(name, item) for item in value]
    return f"{value}MiB" if name in _SIZE_FIELDS and 0 < value < _SMALLEST_BARE_MIB else value
