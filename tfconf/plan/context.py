"""What a rule may look at, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from ..host.facts import Host
from ..host.libraries import Search
from ..host.nvml import Card
from ..profile.settings import Settings, value_of
from . import cpu_budget, gpu_choice
from .model import Decision


class Allotment(NamedTuple):
    """What one worker was given. Workers that it launches in turn divide this, and not the whole host."""

    threads: int | None = None
    gpu_sharers: int = 1
    own_cpus: bool = False
    own_gpus: bool = False


class Context:
    def __init__(
        self,
        settings: Settings,
        host: Host,
        *,
        inherited: Mapping[str, str] | None = None,
        within: Allotment | None = None,
        lease: gpu_choice.Lease | None = None,
        listed: list[Card] | None = None,
    ) -> None:
        """`inherited` is the environment before the profile's `env`. `listed` is TensorFlow's GPUs, once it has any."""
        self.settings = settings
        self.host = host
        self.inherited = host.environ if inherited is None else inherited
        self.within = within or Allotment()
        self.lease = lease
        self.listed = listed

    def replaced(self, *, lease: gpu_choice.Lease | None = None, listed: list[Card] | None = None) -> Context:
        """With what has become known since."""
        lease, listed = lease or self.lease, self.listed if listed is None else listed
        return Context(
            self.settings, self.host, inherited=self.inherited, within=self.within, lease=lease, listed=listed
        )

    def value(self, key: str, default: Any = None) -> Any:
        return value_of(self.settings, key, default)

    @property
    def may_launch_workers(self) -> bool:
        """COMMAND may be a launcher, so what depends on a rank is for each worker to judge."""
        return bool(self.host.command) and not self.host.worker

    @cached_property
    def budget(self) -> cpu_budget.Budget:
        return cpu_budget.budget(self.host, self.value("threads.affinity"), self.within.threads)

    @cached_property
    def gpus(self) -> gpu_choice.Choice:
        return gpu_choice.choose(self.settings, self.host, self.lease)

    @property
    def cards(self) -> list[Card] | None:
        return self.gpus.cards if self.listed is None else self.listed

    @property
    def why_no_gpu(self) -> str | None:
        if self.cards != []:
            return None
        return self.gpus.reason if self.gpus.cards == [] else "TensorFlow registered no GPU; `tfconf doctor` says why"

    @property
    def gpu_sharers(self) -> int:
        return gpu_choice.sharers(self.gpus, self.host) * self.within.gpu_sharers

    @cached_property
    def search(self) -> Search:
        return self.host.search(self.value("preload.paths", []))


Rule = Callable[[Any, Context], Decision]
# In the order that their steps run.
RULES: dict[str, Rule] = {}


def rule(key: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES[key] = function
        return function

    return register
