"""`LiveMachine` is the `Machine` for this host. It reads each fact when that fact is first needed."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property

from . import cgroups, cpus, cuda_order, installed, interpreter, libraries, mask, nvml, programs
from .cuda_order import Device


class LiveMachine:
    platform = sys.platform

    def __init__(
        self,
        environ: Mapping[str, str],
        allowed_cpus: list[int],
        command: Sequence[str],
        modules: Mapping[str, str],
        python: interpreter.Interpreter | None = None,
        find_leased: Callable[[list[str], str | None], frozenset[str] | None] | None = None,
    ) -> None:
        """`command` is the program that this process will exec. `modules` has the paths of tfconf's dependencies.

        `find_leased` says which of some cards are leased in a lease folder. Without it, that is not known.
        """
        self.cpus, self._python, self._find_leased = allowed_cpus, python, find_leased
        self._environ, self._command, self._modules = environ, command, modules

    @property
    def architecture(self) -> str:
        return os.uname().machine if hasattr(os, "uname") else os.environ.get("PROCESSOR_ARCHITECTURE", "")

    @cached_property
    def topology(self) -> list[cpus.Node]:
        return cpus.topology("/", self.cpus)

    @cached_property
    def instruction_sets(self) -> frozenset[str]:
        return cpus.instruction_sets("/")

    @cached_property
    def quota(self) -> cgroups.Quota | None:
        return cgroups.cpu_quota("/")

    @cached_property
    def ram_mib(self) -> int | None:
        return _total_and_free_ram_mib()[0]

    @property
    def free_ram_mib(self) -> int | None:
        return _free_ram_mib_when_first_asked()

    @cached_property
    def ram_limit_mib(self) -> int | None:
        return cgroups.memory_limit_mib("/")

    @cached_property
    def driver(self) -> nvml.Driver:
        return nvml.read(self.platform, self._modules)

    @cached_property
    def leased_cards(self) -> frozenset[str] | None:
        uuids = [card.uuid for card in self.driver.cards or []]
        return self._find_leased(uuids, self._environ.get("TFCONF_LEASE_DIR")) if self._find_leased else None

    @cached_property
    def cuda_order(self) -> list[Device]:
        return _ask_cuda({name: value for name, value in self._environ.items() if name != mask.VARIABLE})

    @cached_property
    def cuda_count(self) -> int:
        return len(_ask_cuda(_without_new_code(self._environ)))

    @cached_property
    def python(self) -> interpreter.Interpreter:
        if self._command:
            return interpreter.for_command(self._command, _without_new_code(self._environ))
        return self._python or interpreter.running()

    @cached_property
    def tensorflow(self) -> installed.TensorFlow | None:
        return installed.tensorflow(self.python.path)

    @cached_property
    def files(self) -> libraries.Files:
        return libraries.Files(self._environ, self.platform, "/")


@cache
def _free_ram_mib_when_first_asked() -> int | None:
    return _total_and_free_ram_mib()[1]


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


def _ask_cuda(environ: Mapping[str, str]) -> list[Device]:
    """List CUDA's devices in a child process, since starting CUDA here would make a later fork unsafe."""
    command = [interpreter.own_executable(), "-I", "-S", cuda_order.__file__]
    return cuda_order.parse(programs.run_child(command, environ, 60).output)
