"""Which GPUs are this worker's. The result never holds one that the inherited mask hides."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .._text import counted, quoted
from ..host import binding, mask
from ..host.machine import Machine
from ..host.mask import Gpu
from ..host.nvml import Card
from ..profile.settings import Settings, value_of
from .decision import CannotHold
from .placement import Placement

KEY = "gpus.visible"
HIDE_ALL = "-1"


class Choice(NamedTuple):
    cards: list[Card] | None  # None where they are not known yet
    mask: str | None  # None where the inherited one stays
    reason: str
    sharers: int | None = None  # None for all the workers that inherited this mask
    warning: str | None = None
    to_lease: list[Card] | None = None


def allowed(machine: Machine, environ: Mapping[str, str]) -> list[Gpu] | None:
    """Those that the inherited mask allows, in its order. None where NVML cannot say."""
    inherited, cards = environ.get(mask.VARIABLE), machine.driver.cards
    if cards is None:
        return [] if inherited is not None and not mask.words(inherited) else None
    by_speed = environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and len({card.name for card in cards}) > 1
    if inherited and by_speed and mask.has_indices(inherited):  # only CUDA knows which it takes for the fastest
        order = machine.cuda_order
        cards = sorted(cards, key=lambda card: order.index(card.bus) if card.bus in order else len(order))
    return mask.allowed(inherited, cards)


class Chooser(NamedTuple):
    settings: Settings
    machine: Machine
    placement: Placement
    environ: Mapping[str, str]

    def choose(self) -> Choice:
        wanted = value_of(self.settings, KEY, "all")
        if wanted == "none":
            return Choice([], HIDE_ALL, f"{KEY} is none")
        gpus = allowed(self.machine, self.environ)
        if gpus is None:
            return self._without_nvml(wanted)
        if not gpus:
            return Choice([], None, self._why_none())
        if wanted == "all":
            return _narrowed(gpus, gpus, f"every GPU {self._scope}")
        if wanted == "rank":
            return self._by_rank(gpus)
        if wanted == "free":
            return self._leased(gpus)
        chosen = [self._named(word, gpus) for word in wanted]
        if len(set(chosen)) < len(chosen):
            raise CannotHold("names one GPU twice, by index or by UUID; name each one once", key=KEY)
        return _narrowed(chosen, None, f"of {counted(len(gpus), 'GPU')} {self._scope}")

    def with_same_mask(self) -> int:
        """How many local workers inherited this GPU mask."""
        worker = self.placement.checked_worker()
        return self._bound_to() or (worker.local_size if worker else 1)

    def _bound_to(self) -> int | None:
        """How many workers have this GPU mask, where it is not the whole job's."""
        worker = self.placement.checked_worker()
        if self.placement.within.own_gpus:
            return 1
        visible = len(allowed(self.machine, self.environ) or [])
        return binding.gpu_sharers(worker, self.environ, visible) if worker else None

    @property
    def _scope(self) -> str:
        inherited = self.environ.get(mask.VARIABLE)
        return "on this host" if inherited is None else f"within {mask.VARIABLE}={quoted(inherited)}"

    def _why_none(self) -> str:
        if self.machine.driver.cards == []:
            return self.machine.driver.trouble
        return f"the inherited {mask.VARIABLE}={quoted(self.environ[mask.VARIABLE])} allows no GPU of this host"

    def _named(self, word: int | str, gpus: list[Gpu]) -> Gpu:
        matches = gpus[word : word + 1] if isinstance(word, int) else [g for g in gpus if mask.named(word, [g.card])]
        if len(matches) == 1:
            return matches[0]
        listing = "; ".join(f"{index} is {gpu.card}" for index, gpu in enumerate(gpus))
        fault = f"{word} begins several UUIDs" if matches else f"there is no GPU {word}"
        raise CannotHold(f"{fault} {self._scope}; choose from those visible: {listing}", key=KEY)

    def _without_nvml(self, wanted: list[int | str] | str) -> Choice:
        trouble = self.machine.driver.trouble
        reason = f"not checked, since {trouble}"
        if wanted == "all":
            return Choice(None, None, reason)
        if isinstance(wanted, str):
            raise CannotHold(f"{wanted} needs the list of cards, but {trouble}; repair the driver", key=KEY)
        if mask.VARIABLE not in self.environ:
            return Choice(None, ",".join(map(str, wanted)), reason)
        words = mask.words(self.environ[mask.VARIABLE])[: self.machine.cuda_count]  # one that CUDA refused stays void
        if not words:
            return Choice([], None, f"CUDA shows no GPU {self._scope}, and {trouble}")
        for word in wanted:
            if word not in words and word not in range(len(words)):
                raise CannotHold(f"there is no GPU {word} {self._scope}; give an index below {len(words)}", key=KEY)
        return Choice(None, ",".join(words[word] if isinstance(word, int) else word for word in wanted), reason)

    def _by_rank(self, gpus: list[Gpu]) -> Choice:
        worker, bound = self.placement.checked_worker(), self._bound_to()
        place, among = (worker.local_rank, worker.local_size) if worker and not bound else (0, 1)
        each = value_of(self.settings, "gpus.count") or max(1, len(gpus) // among)
        reason = f"already bound to {worker}" if bound else f"the share of {worker or 'a lone worker'}"
        if each * among <= len(gpus):
            return _narrowed(gpus[place * each : (place + 1) * each], gpus, reason, bound or 1)
        need = f"{counted(among, 'local worker')} with {counted(each, 'GPU')} each"
        shortage = f"{need}, but only {counted(len(gpus), 'GPU')} {self._scope}"
        policy = value_of(self.settings, "gpus.on_shortage", "error")
        if policy == "cpu":
            return Choice([], HIDE_ALL, shortage, warning=f"{shortage}; every worker runs on the CPU")
        if policy == "share" and each <= len(gpus):
            turns = [turn % len(gpus) for turn in range(each * among)]
            own = turns[place * each : (place + 1) * each]
            return _narrowed([gpus[turn] for turn in own], gpus, f"{reason}, shared", max(map(turns.count, own)))
        fix = "start fewer workers, or set gpus.on_shortage to share or cpu"
        raise CannotHold(f"{shortage}; {fix if each <= len(gpus) else 'lower gpus.count'}", key=KEY)

    def _leased(self, gpus: list[Gpu]) -> Choice:
        count, lease = value_of(self.settings, "gpus.count", 1), self.placement.lease
        held = [gpu for gpu in gpus if lease and gpu.card.uuid in lease.uuids][:count]
        if lease and len(held) == count:
            worker = self.placement.checked_worker()
            alone = not worker or worker.launcher == lease.launcher
            return _narrowed(held, None, "idle, and leased until the job ends", 1 if alone else None)
        if count > len(gpus):
            found = f"{count} GPUs are asked for, but there are {len(gpus)} {self._scope}"
            raise CannotHold(f"{found}; lower gpus.count", key=KEY)
        reason = f"{sum(gpu.card.idle for gpu in gpus)} of {counted(len(gpus), 'GPU')} {self._scope} idle now"
        return Choice(None, None, reason, to_lease=[gpu.card for gpu in gpus])


def _narrowed(chosen: list[Gpu], unless: list[Gpu] | None, reason: str, sharers: int | None = None) -> Choice:
    """The mask is left alone where `chosen` is `unless`."""
    words = None if chosen == unless else ",".join(gpu.word for gpu in chosen)
    numbers = ", ".join(str(gpu.card.number) for gpu in chosen)
    return Choice([gpu.card for gpu in chosen], words, f"card{'s' * (len(chosen) > 1)} {numbers}: {reason}", sharers)
