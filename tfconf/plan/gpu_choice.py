"""Chooses a worker's GPUs. The choice never includes one that the inherited CUDA_VISIBLE_DEVICES mask hides."""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from .._text import counted, quoted
from ..host import launchers, mask, nvml
from ..host.launchers import Sharing
from ..host.machine import Machine
from ..host.mask import Gpu
from ..host.nvml import Card
from ..profile.setting import Settings, memory_key, shares_cards, value_of
from .decision import SOMEONE, CannotApply
from .placement import Placement, Seat

KEY = "gpus.visible"
HIDE_ALL = "-1"
SMALL_CARD_VARIABLE = "TF_MIN_GPU_MULTIPROCESSOR_COUNT"


class Choice(NamedTuple):
    cards: list[Card] | None  # None means that they are not known yet.
    mask: str | None  # None means that the inherited mask stays.
    reason: str
    sharers: int | None = None  # This many workers use each card. None means all that inherited the same mask.
    warning: str | None = None
    to_lease: list[Card] | None = None  # These are the candidates, if a lease has yet to be taken.


class Part(NamedTuple):
    """One worker's GPUs, and the number of workers on the most crowded of them."""

    gpus: list[Gpu]
    sharers: int


def each_gets(gpus: list[Gpu], among: int) -> int:
    """Return how many GPUs make an equal share. With MIG it is 1, since CUDA may show a process only one instance."""
    equal_share = len(gpus) // among
    return 1 if equal_share <= 1 or any(gpu.card.is_mig for gpu in gpus) else equal_share


def divide(gpus: list[Gpu], share: Sharing, each: int) -> Part:
    """Deal `each` GPUs to every worker in turn, starting over when they run out. There must be at least `each` GPUs."""
    own = [turn % len(gpus) for turn in range(share.place * each, (share.place + 1) * each)]
    full_rounds, in_last_round = divmod(each * share.among, len(gpus))
    sharers = full_rounds + 1 if min(own) < in_last_round else full_rounds
    return Part([gpus[index] for index in own], sharers)


class _Offer:
    """The GPUs from which a worker may choose, and the facts about them that are the same for every worker."""

    def __init__(self, gpus: list[Gpu] | None, machine: Machine, environ: Mapping[str, str]) -> None:
        self.gpus, self._machine, self._environ = gpus, machine, environ

    @functools.cached_property
    def shown(self) -> list[Gpu]:
        """The GPUs that CUDA lists if the mask stays as it is."""
        return [gpu for gpu in self.gpus or [] if not gpu.card.withheld]

    @functools.cached_property
    def usable(self) -> list[Gpu]:
        """The GPUs that can run a job."""
        sound = [gpu for gpu in self.gpus or [] if not gpu.card.fault]
        small = self.display_cards(sound)
        return [gpu for gpu in sound if gpu not in small]

    @functools.cached_property
    def passed_over(self) -> str:
        """A note that names the GPUs that are not usable, or "" if all are."""
        usable = set(self.usable)
        others = [gpu.card for gpu in self.gpus or [] if gpu not in usable]
        causes = [card.fault or f"card {card.number} is a display card" for card in others]
        return f" (passed over: {'; '.join(causes)})" if causes else ""

    def display_cards(self, gpus: list[Gpu]) -> list[Gpu]:
        """Return the small cards that TensorFlow ignores when larger ones are present."""
        if self._environ.get(SMALL_CARD_VARIABLE):  # The user has changed what counts as small.
            return []
        cards = [gpu.card for gpu in gpus]
        if nvml.are_mixed(cards):
            cards = nvml.with_cuda_facts(cards, self._machine.cuda_order)
        small = [gpu for gpu, card in zip(gpus, cards, strict=True) if card.display_only]
        return small if len(small) < len(gpus) else []


def allowed(machine: Machine, environ: Mapping[str, str]) -> list[Gpu] | None:
    """Return the GPUs that the inherited mask allows, in its order, or None if NVML cannot list them."""
    return _on_host(machine, frozenset(environ.items())).gpus


@functools.lru_cache(maxsize=1)
def _on_host(machine: Machine, variables: frozenset[tuple[str, str]]) -> _Offer:
    """Return the allowed GPUs. A dry run asks for them for each of its workers, so they are looked at only once."""
    environ = dict(variables)
    return _Offer(_allowed(machine, environ), machine, environ)


def _allowed(machine: Machine, environ: Mapping[str, str]) -> list[Gpu] | None:
    inherited, cards = environ.get(mask.VARIABLE), machine.driver.cards
    if cards is None:
        return [] if inherited is not None and not mask.words(inherited) else None
    if machine.driver.has_mps(environ):
        return _allowed_under_mps(inherited, cards, machine)
    if inherited is None and _numbers_are_sure(cards, environ):  # Many programs can read only numbers in a mask.
        return [Gpu(str(number), card) for number, card in enumerate(cards)]
    if inherited and mask.has_indices(inherited) and _is_ordered_by_speed(cards, environ):
        order = [device.bus for device in machine.cuda_order]  # Only CUDA knows which card it ranks as the fastest.
        cards = sorted(cards, key=lambda card: order.index(card.bus) if card.bus in order else len(order))
    return mask.allowed(inherited, cards)


def _allowed_under_mps(inherited: str | None, cards: list[Card], machine: Machine) -> list[Gpu]:
    """Return the allowed GPUs, each under its UUID. A daemon may serve only some cards, which it numbers from 0."""
    if len(cards) > 1 and (inherited is None or mask.has_indices(inherited)):
        served = dict.fromkeys(device.bus for device in machine.cuda_order)
        cards = [card for bus in served for card in cards if card.bus == bus] or cards
    return [Gpu(gpu.card.uuid, gpu.card) for gpu in mask.allowed(inherited, cards)]


def _numbers_are_sure(cards: list[Card], environ: Mapping[str, str]) -> bool:
    """Return whether nvidia-smi's numbers mean the same cards to CUDA."""
    return not any(card.is_mig or card.trouble for card in cards) and not _is_ordered_by_speed(cards, environ)


def _is_ordered_by_speed(cards: list[Card], environ: Mapping[str, str]) -> bool:
    return environ.get(mask.ORDER) != mask.BY_BUS and nvml.are_mixed(cards)


def _fitting(text: str, named: list[Gpu], among: list[Gpu]) -> list[Gpu]:
    """Return those GPUs of `among` that a mask names, or none unless each of its entries is one of them."""
    found = [gpu for one in named for gpu in among if gpu.card.uuid == one.card.uuid]
    return found if len(found) == len(mask.words(text)) else []


class Chooser(NamedTuple):
    """Turns `gpus.visible` into a choice of cards for one worker on one host."""

    settings: Settings
    machine: Machine
    placement: Placement
    environ: Mapping[str, str]
    listed: list[Card] | None = None  # Where NVML shows no card, these are the GPUs that TensorFlow lists.

    def choose(self) -> Choice:
        wanted = value_of(self.settings, KEY, "all")
        if wanted == "none":
            return Choice([], HIDE_ALL, f"{KEY} is none")
        offer = self._offer
        gpus = offer.gpus
        if gpus is None:
            return self._without_nvml(wanted)
        if not gpus:
            return Choice([], None, self._why_none())
        if self.placement.assigned_gpus:
            gpus = self._assigned(gpus)
            offer = _Offer(gpus, self.machine, self.environ)
        if KEY not in self.settings:
            has_sizes = memory_key(self.settings) in self.settings
            return _as_inherited(offer, has_sizes, self._scope)
        if isinstance(wanted, str):
            return self._among_usable(wanted, offer)
        chosen = [self._named(word, gpus) for word in wanted]
        if len(set(chosen)) < len(chosen):
            raise CannotApply("names one GPU twice, by index or by UUID; name each one once", key=KEY)
        return self._in_order(chosen, f"of {counted(len(gpus), 'GPU')} {self._scope}")

    def with_same_mask(self) -> int:
        """Return how many local workers inherited this GPU mask."""
        worker = self.placement.checked_worker()
        by_launcher = self._bound_to() or (worker.local_size if worker else 1)
        return by_launcher * math.prod(seat.among for seat in self._seats)

    @property
    def _offer(self) -> _Offer:
        if self.listed:
            return _Offer([Gpu(str(card.number), card) for card in self.listed], self.machine, self.environ)
        return _on_host(self.machine, frozenset(self.environ.items()))

    @property
    def _seats(self) -> tuple[Seat, ...]:
        """Return this worker's seats in the pools that have not yet divided the inherited mask."""
        return () if self._has_own_mask else self.placement.seats

    @property
    def _has_own_mask(self) -> bool:
        """Return whether the inherited mask is this worker's alone. No mask divides another vendor's GPUs."""
        return self.placement.within.own_gpus and not self.listed

    def _bound_to(self) -> int | None:
        """Return how many workers the launcher bound to this GPU mask, or None if the whole job has the same mask."""
        worker = self.placement.checked_worker()
        if self._has_own_mask:
            return 1
        visible = len(self._offer.gpus or [])
        return launchers.gpu_sharers(worker, self.environ, visible) if worker else None

    @property
    def _scope(self) -> str:
        """Return the words that tell the user which GPUs were considered."""
        if self.placement.assigned_gpus:
            return "that Spark has assigned"
        if self.listed:
            return "that TensorFlow lists"
        inherited = self.environ.get(mask.VARIABLE)
        return "on this host" if inherited is None else f"within {mask.VARIABLE}={quoted(inherited)}"

    def _why_none(self) -> str:
        if self.machine.driver.cards == []:
            return self.machine.driver.trouble
        return f"the inherited {mask.VARIABLE}={quoted(self.environ[mask.VARIABLE])} allows no GPU of this host"

    def _named(self, word: int | str, gpus: list[Gpu]) -> Gpu:
        """Return the GPU that has this index, or whose UUID starts with this text."""
        cards = [gpu.card for gpu in gpus]
        named = cards[word : word + 1] if isinstance(word, int) else mask.named(word, cards)
        matches = [gpu for gpu in gpus if gpu.card in named]
        if len(matches) == 1:
            if fault := matches[0].card.fault:
                raise CannotApply(f"{fault}; choose another, or see what nvidia-smi says of it", key=KEY)
            return matches[0]
        listing = "; ".join(f"{index} is {gpu.card}" for index, gpu in enumerate(gpus))
        fault = f"{word} begins several UUIDs" if matches else f"there is no GPU {word}"
        raise CannotApply(f"{fault} {self._scope}; choose from those visible: {listing}", key=KEY)

    def _without_nvml(self, wanted: list[int | str] | str) -> Choice:
        trouble = self.machine.driver.trouble
        reason = f"not checked, since {trouble}"
        if wanted == "all":
            return Choice(None, None, reason)
        if isinstance(wanted, str):
            raise CannotApply(f"{wanted} needs the list of cards, but {trouble}; repair the driver", key=KEY)
        if mask.VARIABLE not in self.environ:
            return Choice(None, ",".join(map(str, wanted)), reason)
        # The entries that CUDA has refused are dropped.
        words = mask.words(self.environ[mask.VARIABLE])[: self.machine.cuda_count]
        if not words:
            return Choice([], None, f"CUDA shows no GPU {self._scope}, and {trouble}")
        for word in wanted:
            if word not in words and word not in range(len(words)):
                raise CannotApply(f"there is no GPU {word} {self._scope}; give an index below {len(words)}", key=KEY)
        return Choice(None, ",".join(words[word] if isinstance(word, int) else word for word in wanted), reason)

    def _among_usable(self, wanted: str, offer: _Offer) -> Choice:
        """Choose among the cards that can run a job, and name any others in the reason, warning or error."""
        note = offer.passed_over
        try:
            choice = {"all": self._all, "rank": self._by_rank, "free": self._leased}[wanted](offer.usable)
        except CannotApply as refusal:
            raise CannotApply(*(message + note for message in refusal.messages), key=KEY) from None
        return choice._replace(reason=choice.reason + note, warning=choice.warning and choice.warning + note)

    def _all(self, gpus: list[Gpu]) -> Choice:
        if not gpus:
            reason = f"no GPU {self._scope} can be used"
            return Choice(
                [], HIDE_ALL, reason, warning=f"{reason}, so the job runs on the CPU; see what nvidia-smi says"
            )
        return self._in_any_order(gpus, f"every GPU {self._scope}")

    def _by_rank(self, gpus: list[Gpu]) -> Choice:
        """Choose this worker's share. A mask that the script has set counts within it, and cannot leave it."""
        text, worker = self.placement.scripts_mask, self.placement.checked_worker()
        if not text:
            return self._share_of(gpus)
        on_host = _allowed(self.machine, {**self.environ, mask.VARIABLE: text}) or []
        named = _fitting(text, on_host, gpus)
        if not worker and len(named) >= self.placement.local_workers() * value_of(self.settings, "gpus.count", 1):
            return self._share_of(named)  # The script has chosen enough cards for its whole pool.
        share = self._share_of(gpus)
        own = [gpu for card in share.cards or [] for gpu in gpus if gpu.card == card]
        if not own:
            return share
        chosen = _fitting(text, on_host, own) or _fitting(text, mask.allowed(text, share.cards or []), own)
        if not chosen and worker and text == str(worker.local_rank):  # Such a script gives each rank one card.
            chosen = own[:1]
        set_it = f"{SOMEONE} set {mask.VARIABLE}={quoted(text)}"
        if chosen:
            return self._in_any_order(chosen, f"{set_it}, which counts within this worker's share", share.sharers)
        cause = f"{set_it}, which does not fit the {counted(len(own), 'GPU')} of this worker, so it is ignored"
        return share._replace(warning=f"{cause}; remove that line, or export the variable before the job starts")

    def _share_of(self, gpus: list[Gpu]) -> Choice:
        """Divide the GPUs among the launcher's workers, and then divide this worker's part among each pool's seats."""
        worker, bound = self.placement.checked_worker(), self._bound_to()
        shares = [Sharing(worker.local_rank, worker.local_size)] if worker and not bound else []
        sharers = bound or 1
        for seat in self._seats:
            if seat.place is not None and seat.can_choose_gpus:
                shares.append(Sharing(seat.place, seat.among))
            else:
                sharers *= seat.among
        reason = f"already bound to {worker}" if bound and not shares else f"the share of {self.placement}"
        if self.placement.assigned_gpus and not shares:
            reason = "what Spark has assigned to this task"
        may_share = value_of(self.settings, "gpus.on_shortage") == "share"
        is_shared = False
        for level, share in enumerate(shares or [Sharing(0, 1)], 1):
            asked = value_of(self.settings, "gpus.count") if level >= len(shares) else None
            each = asked or each_gets(gpus, share.among)
            is_shared |= each * share.among > len(gpus)
            if is_shared and not (may_share and each <= len(gpus)):
                return self._on_shortage(gpus, share, each)
            part = divide(gpus, share, each)
            gpus, sharers = part.gpus, sharers * part.sharers
        return self._in_any_order(gpus, reason + ", shared" * is_shared, sharers)

    def _assigned(self, gpus: list[Gpu]) -> list[Gpu]:
        """Return those of the GPUs that Spark has assigned. The script's own mask may hide some of them."""
        assigned, on_host = self.placement.assigned_gpus, {card.uuid for card in self.machine.driver.cards or []}
        chosen = [gpu for uuid in assigned for gpu in gpus if gpu.card.uuid == uuid]
        if missing := [address for address in assigned if address not in on_host]:
            fault = f"Spark has assigned GPU {', '.join(missing)} to this task, but this process has no such GPU"
            or_mask = f", or {mask.VARIABLE}" if mask.VARIABLE in self.environ else ""
            raise CannotApply(f"{fault}; correct the cluster's discovery script{or_mask}", key=KEY)
        if not chosen:
            fault = f"{mask.VARIABLE}={quoted(self.environ[mask.VARIABLE])} hides every GPU of this Spark task"
            raise CannotApply(f"{fault}; leave the variable as the task has it", key=KEY)
        return mask.unambiguous(chosen, assigned)

    def _on_shortage(self, gpus: list[Gpu], share: Sharing, each: int) -> Choice:
        need = f"{counted(share.among, 'local worker')} with {counted(each, 'GPU')} each"
        shortage = f"{need}, but only {counted(len(gpus), 'GPU')} {self._scope}"
        if value_of(self.settings, "gpus.on_shortage") == "cpu":
            fix = "start fewer workers, or set gpus.on_shortage to share"
            return Choice([], HIDE_ALL, shortage, warning=f"{shortage}, so every worker runs on the CPU; {fix}")
        fix = "start fewer workers, or set gpus.on_shortage to share or cpu"
        if each > len(gpus):
            fix = "lower gpus.count" if gpus else "to run without one, set gpus.on_shortage to cpu"
        raise CannotApply(f"{shortage}; {fix}", key=KEY)

    def _leased(self, gpus: list[Gpu]) -> Choice:
        """Choose the cards that the job has leased, or ask for a lease if it has too few."""
        if self.listed:
            cause = "free needs NVML to see which cards are in use, and it shows only NVIDIA's"
            raise CannotApply(f"{cause}; name the GPUs, as in [0], or use rank", key=KEY)
        if self.machine.platform == "win32":
            raise CannotApply("leases need flock, which Windows lacks; name the GPUs, as in [0]", key=KEY)
        count, lease = value_of(self.settings, "gpus.count", 1), self.placement.lease
        if lease and lease.room and not shares_cards(self.settings):
            cause = "this job has leased only a share of a card, so it cannot have a whole one"
            raise CannotApply(f"{cause}; set gpus.exclusive to false here too, or to true from the start", key=KEY)
        held = [gpu for gpu in gpus if lease and gpu.card.uuid in lease.uuids][:count]
        if lease and held and len(lease.uuids) >= count:  # The script's own mask may hide some of them.
            worker = self.placement.checked_worker()
            is_own = value_of(self.settings, "gpus.lease") == "worker"
            alone = is_own or (not self._seats and (not worker or worker.launcher == lease.launcher))
            held = mask.unambiguous(held, lease.uuids)
            reason = "a share is leased" if lease.room else "idle, and leased"
            return self._in_order(held, f"{reason} until the job ends", 1 if alone else None)
        if count > len(gpus):
            found = f"it needs {counted(count, 'GPU')}, and can use {len(gpus)} {self._scope}"
            raise CannotApply(f"{found}; {'lower gpus.count' if gpus else 'see what nvidia-smi says'}", key=KEY)
        reason = f"{counted(len(gpus), 'GPU')} {self._scope}; `tfconf status` shows what is free on each"
        return Choice(None, None, reason, to_lease=[gpu.card for gpu in gpus])

    def _in_any_order(self, chosen: list[Gpu], reason: str, sharers: int | None = None) -> Choice:
        """Choose these GPUs. Write a mask only if it hides a card, or takes the place of the script's."""
        needs_mask = chosen != self._offer.shown or bool(self.placement.scripts_mask)
        return _choice(chosen, reason, sharers, needs_mask=needs_mask)

    def _in_order(self, chosen: list[Gpu], reason: str, sharers: int | None = None) -> Choice:
        """Choose these GPUs in this order. Write a mask unless CUDA is sure to list just these, in that order."""
        cards = [gpu.card for gpu in chosen]
        is_whole_host = mask.VARIABLE not in self.environ and cards == self.machine.driver.cards
        needs_mask = not is_whole_host or _is_ordered_by_speed(cards, self.environ)
        return _choice(chosen, reason, sharers, needs_mask=needs_mask)


@functools.lru_cache(maxsize=1)
def _as_inherited(offer: _Offer, has_sizes: bool, scope: str) -> Choice:
    """Return the cards that TensorFlow takes when the profile does not choose any. Every worker gets the same."""
    ignored = offer.display_cards(offer.gpus or []) if has_sizes else []  # Only sizes justify a slow CUDA query.
    return _choice([gpu for gpu in offer.shown if gpu not in ignored], f"every GPU {scope}", needs_mask=False)


def _choice(chosen: list[Gpu], reason: str, sharers: int | None = None, *, needs_mask: bool) -> Choice:
    words = ",".join(gpu.word for gpu in chosen) if needs_mask else None
    numbers = ", ".join(str(gpu.card.number) for gpu in chosen)
    return Choice([gpu.card for gpu in chosen], words, f"card{'s' * (len(chosen) > 1)} {numbers}: {reason}", sharers)
