"""The settings, the machine and the placement, which are all that a setting's rule may look at."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ..host.installed import Version
from ..host.launchers import Worker
from ..host.libraries import Files, Search
from ..host.machine import Machine
from ..host.mask import Gpu
from ..host.nvml import Card
from ..profile.setting import Settings, value_of
from . import cpu_budget, gpu_choice
from .decision import NotDescribed, OnAnotherHost
from .placement import Placement, Seat


def environ_with(settings: Settings, inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the inherited variables over the profile's `env`, where a search may find CUDA_HOME and the like."""
    return {key[4:]: setting.value for key, setting in settings.items() if key.startswith("env.")} | dict(inherited)


class _WorkersHost:
    """The host of a launcher's workers. It is taken to have this host's software, and its hardware is not known."""

    def __init__(self, here: Machine) -> None:
        self._here = here

    def __getattr__(self, fact: str) -> object:
        if fact not in ("platform", "architecture", "python", "tensorflow", "files"):
            raise OnAnotherHost
        return getattr(self._here, fact)


class Context:
    def __init__(
        self,
        settings: Settings,
        machine: Machine,
        placement: Placement,
        inherited: Mapping[str, str],
        command: Sequence[str] = (),
        listed: list[Card] | None = None,
    ) -> None:
        """`command` is what this process is about to become. `listed` is TensorFlow's GPUs, once it has listed them."""
        self.settings, self.machine, self.placement = settings, machine, placement
        self.inherited, self.command, self.listed = inherited, command, listed
        self.environ = environ_with(settings, inherited)

    def replaced(self, **changes: Any) -> Context:
        """Return a copy of this context, with the arguments of its constructor that have changed since."""
        names = "settings", "machine", "placement", "inherited", "command", "listed"
        return Context(**{name: getattr(self, name) for name in names} | changes)

    def for_workers_host(self) -> Context:
        """Return a copy of this context in which asking about the hardware raises `OnAnotherHost`."""
        return self.replaced(machine=_WorkersHost(self.machine), listed=None)

    def seated(self, at_most: int | None = None) -> list[Context]:
        """Return a context for each of `workers.count` workers. There are none for `auto`, for 1, or in a worker."""
        count, placement = self.value("workers.count", 1), self.placement
        if count in (1, "auto") or placement.seats or placement.work_is_elsewhere:
            return []
        seats = (Seat("sibling", "", count, place if self.has_locks else None) for place in range(count)[:at_most])
        return [self.replaced(placement=placement._replace(seats=(seat,), is_assigned=True)) for seat in seats]

    def value(self, key: str, default: Any = None) -> Any:
        return value_of(self.settings, key, default)

    @property
    def worker(self) -> Worker | None:
        return self.placement.checked_worker()

    @property
    def local_rank(self) -> int | None:
        return self.placement.worker.local_rank if self.placement.worker else None

    @property
    def awaits_seat(self) -> bool:
        """Whether the profile divides the host among siblings, and this process has not yet looked for its seat."""
        return self.value("workers.count", 1) != 1 and not self.placement.is_assigned

    @property
    def dividing_keys(self) -> list[str]:
        """The keys whose value is this worker's share of something, and so depends on the placement."""
        keys = (key for key in self.settings if key.startswith(("threads.", "data.", "gpus.visible", "memory.limit")))
        return [key for key in keys if self.value(key) in ("auto", "rank")]

    def tensorflow_is_before(self, release: Version) -> bool:
        """Return whether the machine's TensorFlow is known to be older than this release."""
        return bool(self.machine.tensorflow and self.machine.tensorflow.is_before(release))

    @property
    def has_locks(self) -> bool:
        """Whether the machine has the file locks that leases and numbered seats need."""
        return self.machine.platform != "win32"

    @property
    def may_launch_workers(self) -> bool:
        """Whether COMMAND may be a launcher, or this process a pool's parent. Each worker then decides for itself."""
        return (bool(self.command) and not self.worker) or self.awaits_seat or self.placement.work_is_elsewhere

    @cached_property
    def budget(self) -> cpu_budget.Budget:
        return cpu_budget.budget(self.machine, self.placement, self.value("threads.affinity"))

    @cached_property
    def allowed_gpus(self) -> list[Gpu] | None:
        return gpu_choice.allowed(self.machine, self.environ)

    @cached_property
    def gpus(self) -> gpu_choice.Choice:
        return gpu_choice.Chooser(self.settings, self.machine, self.placement, self.environ).choose()

    @property
    def cards(self) -> list[Card] | None:
        """The cards that TensorFlow will use, or None while they are not known."""
        if self.listed is None or self.value("gpus.scope") != "tensorflow" or self.gpus.cards is None:
            return self.gpus.cards if self.listed is None else self.listed
        chosen = {card.uuid for card in self.gpus.cards}
        return [card for card in self.listed if card.uuid in chosen]

    @property
    def gpu_count(self) -> int:
        """How many cards TensorFlow will use. While they are not known, it is the number that the profile asks for."""
        return int(self.value("gpus.count", 1)) if self.cards is None else len(self.cards)

    @property
    def places_gpus(self) -> bool:
        """Whether the profile decides which cards each worker gets."""
        return self.value("gpus.visible") in ("rank", "none") or self.value("gpus.lease") == "worker"

    @property
    def why_no_gpu(self) -> str | None:
        if self.cards != []:
            return None
        return self.gpus.reason if self.gpus.cards == [] else "TensorFlow registered no GPU; `tfconf doctor` says why"

    @property
    def gpu_sharers(self) -> int:
        """How many local workers use each of the chosen cards."""
        chooser = gpu_choice.Chooser(self.settings, self.machine, self.placement, self.environ)
        return (self.gpus.sharers or chooser.with_same_mask()) * self.placement.within.gpu_sharers

    @property
    def files(self) -> Files:
        if self.machine.files is None:
            raise NotDescribed("which files are there")
        return self.machine.files

    @cached_property
    def search(self) -> Search:
        return self.files.search(self.value("preload.paths", []), self.machine.python)
