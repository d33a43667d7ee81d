"""The host as one object. Each fact is read when it is first needed."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from functools import cached_property

from . import binding, borrowed, cgroups, children, cpus, cuda_order, installed, interpreter, launchers, mask, nvml
from .libraries import Search


class Host:
    def __init__(
        self,
        environ: Mapping[str, str],
        *,
        allowed_cpus: list[int] | None = None,
        command: Sequence[str] = (),
        parent_worker: launchers.Worker | None = None,
        own_cpus: bool = False,
        own_gpus: bool = False,
        modules: Mapping[str, str] | None = None,
        platform: str = sys.platform,
        root: str = "/",
    ) -> None:
        """`command` is what this process is about to become.

        The rest is from an ancestor: its worker, the masks that it made that worker's own, and where it found pynvml.
        """
        self.environ = environ
        self.allowed_cpus = allowed_cpus or cpus.allowed()
        self.command = command
        self.modules = borrowed.locate(modules or {})
        self.platform = platform
        self.root = root
        self._parent_worker, self._own_cpus, self._own_gpus = parent_worker, own_cpus, own_gpus

    @cached_property
    def worker(self) -> launchers.Worker | None:
        return launchers.detect(self.environ) or self._parent_worker

    @cached_property
    def quota(self) -> cgroups.Quota | None:
        return cgroups.cpu_quota(self.root)

    @cached_property
    def topology(self) -> list[cpus.Node]:
        return cpus.topology(self.root, self.allowed_cpus)

    @cached_property
    def cpu_share(self) -> binding.Share:
        if not self.worker or self._own_cpus:
            return binding.Share(0, 1)
        return binding.of_cpus(self.worker, self.environ, self.allowed_cpus, self.root)

    @cached_property
    def driver(self) -> nvml.Driver:
        return nvml.read(self.platform, self.modules)

    @cached_property
    def gpus(self) -> list[mask.Gpu] | None:
        """Those that the inherited mask allows, in its order."""
        inherited, cards = self.environ.get(mask.VARIABLE), self.driver.cards
        if cards is None:
            return [] if inherited is not None and not mask.words(inherited) else None
        by_speed = self.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and len({card.name for card in cards}) > 1
        if inherited and by_speed and mask.has_indices(inherited):  # only CUDA knows which it takes for the fastest
            order = _ask_cuda({name: value for name, value in self.environ.items() if name != mask.VARIABLE})
            cards = sorted(cards, key=lambda card: order.index(card.bus) if card.bus in order else len(order))
        return mask.allowed(inherited, cards)

    @cached_property
    def cuda_count(self) -> int:
        """How many GPUs CUDA itself shows under the inherited mask. For where NVML cannot say."""
        return len(_ask_cuda(self.environ))

    @cached_property
    def gpus_bound_to(self) -> int | None:
        """How many workers have this GPU mask, where it is not the whole job's."""
        if self._own_gpus:
            return 1
        return binding.gpu_sharers(self.worker, self.environ, len(self.gpus or [])) if self.worker else None

    @cached_property
    def interpreter(self) -> interpreter.Interpreter:
        return interpreter.behind(self.command, self.environ) if self.command else interpreter.running()

    @cached_property
    def tensorflow(self) -> installed.TensorFlow | None:
        return installed.tensorflow(self.interpreter.path)

    def search(self, paths: Sequence[str]) -> Search:
        return Search(paths, self.interpreter, self.environ, self.platform, self.root)


def _ask_cuda(environ: Mapping[str, str]) -> list[str]:
    """In a child, since starting CUDA makes a fork unsafe."""
    return children.ask([sys.executable, "-I", "-S", cuda_order.__file__], environ, 60).output.split()
