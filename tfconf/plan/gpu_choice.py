"""Which GPUs are this worker's. The result never holds one that the inherited mask hides."""

from __future__ import annotations

from typing import NamedTuple

from .._text import counted, quoted
from ..host import mask
from ..host.facts import Host
from ..host.mask import Gpu
from ..host.nvml import Card
from ..profile.settings import Settings, value_of
from .model import Cannot

KEY = "gpus.visible"
HIDE_ALL = "-1"


class Lease(NamedTuple):
    """`launcher` is the one whose worker took the lease. Workers of any other share it."""

    uuids: list[str]
    launcher: str | None


class Choice(NamedTuple):
    """`cards` is None where they are not known yet; `mask` is None where the inherited one stays."""

    cards: list[Card] | None
    mask: str | None
    reason: str
    sharers: int | None = None
    warning: str | None = None
    to_lease: list[Card] | None = None


def choose(settings: Settings, host: Host, lease: Lease | None) -> Choice:
    wanted = value_of(settings, KEY, "all")
    if wanted == "none":
        return Choice([], HIDE_ALL, f"{KEY} is none")
    gpus = host.gpus
    if gpus is None:
        return _without_nvml(wanted, host)
    if not gpus:
        return Choice([], None, _why_none(host))
    if wanted == "all":
        return _narrowed(gpus, gpus, f"every GPU {_scope(host)}")
    if wanted == "rank":
        return _by_rank(gpus, settings, host)
    if wanted == "free":
        return _leased(gpus, value_of(settings, "gpus.count", 1), host, lease)
    chosen = [_named(word, gpus, host) for word in wanted]
    if len(set(chosen)) < len(chosen):
        raise Cannot("names one GPU twice, by index or by UUID; name each one once", key=KEY)
    return _narrowed(chosen, None, f"of {counted(len(gpus), 'GPU')} {_scope(host)}")


def sharers(choice: Choice, host: Host) -> int:
    """How many local workers use each of the chosen cards."""
    if choice.sharers or not host.worker:
        return choice.sharers or 1
    return host.gpus_bound_to or host.worker.local_size


def _narrowed(chosen: list[Gpu], unless: list[Gpu] | None, reason: str, sharers: int | None = None) -> Choice:
    words = None if chosen == unless else ",".join(gpu.word for gpu in chosen)
    numbers = ", ".join(str(gpu.card.number) for gpu in chosen)
    return Choice([gpu.card for gpu in chosen], words, f"card{'s' * (len(chosen) > 1)} {numbers}: {reason}", sharers)


def _scope(host: Host) -> str:
    inherited = host.environ.get(mask.VARIABLE)
    return "on this host" if inherited is None else f"within {mask.VARIABLE}={quoted(inherited)}"


def _why_none(host: Host) -> str:
    if host.driver.cards == []:
        return host.driver.trouble
    return f"the inherited {mask.VARIABLE}={quoted(host.environ[mask.VARIABLE])} allows no GPU of this host"


def _named(word: int | str, gpus: list[Gpu], host: Host) -> Gpu:
    matches = gpus[word : word + 1] if isinstance(word, int) else [gpu for gpu in gpus if mask.named(word, [gpu.card])]
    if len(matches) == 1:
        return matches[0]
    listing = "; ".join(f"{index} is {gpu.card}" for index, gpu in enumerate(gpus))
    fault = f"{word} begins several UUIDs" if matches else f"there is no GPU {word}"
    raise Cannot(f"{fault} {_scope(host)}; choose from those visible: {listing}", key=KEY)


def _without_nvml(wanted: list[int | str] | str, host: Host) -> Choice:
    reason = f"not checked, since {host.driver.trouble}"
    if wanted == "all":
        return Choice(None, None, reason)
    if isinstance(wanted, str):
        raise Cannot(f"{wanted} needs the list of cards, but {host.driver.trouble}; repair the driver", key=KEY)
    if mask.VARIABLE not in host.environ:
        return Choice(None, ",".join(map(str, wanted)), reason)
    words = mask.words(host.environ[mask.VARIABLE])[: host.cuda_count]  # an entry that CUDA refused must stay void
    if not words:
        return Choice([], None, f"CUDA shows no GPU {_scope(host)}, and {host.driver.trouble}")
    for word in wanted:
        if word not in words and word not in range(len(words)):
            raise Cannot(f"there is no GPU {word} {_scope(host)}; give an index below {len(words)}", key=KEY)
    return Choice(None, ",".join(words[word] if isinstance(word, int) else word for word in wanted), reason)


def _by_rank(gpus: list[Gpu], settings: Settings, host: Host) -> Choice:
    worker, bound = host.worker, host.gpus_bound_to
    place, among = (worker.local_rank, worker.local_size) if worker and not bound else (0, 1)
    each = value_of(settings, "gpus.count") or max(1, len(gpus) // among)
    reason = f"already bound to {worker}" if bound else f"the share of {worker or 'a lone worker'}"
    if each * among <= len(gpus):
        return _narrowed(gpus[place * each : (place + 1) * each], gpus, reason, bound or 1)
    need = f"{counted(among, 'local worker')} with {counted(each, 'GPU')} each"
    shortage = f"{need}, but only {counted(len(gpus), 'GPU')} {_scope(host)}"
    policy = value_of(settings, "gpus.on_shortage", "error")
    if policy == "cpu":
        return Choice([], HIDE_ALL, shortage, warning=f"{shortage}; every worker runs on the CPU")
    if policy == "share" and each <= len(gpus):
        seats = [seat % len(gpus) for seat in range(each * among)]
        own = seats[place * each : (place + 1) * each]
        return _narrowed([gpus[seat] for seat in own], gpus, f"{reason}, shared", max(map(seats.count, own)))
    fix = "start fewer workers, or set gpus.on_shortage to share or cpu" if each <= len(gpus) else "lower gpus.count"
    raise Cannot(f"{shortage}; {fix}", key=KEY)


def _leased(gpus: list[Gpu], count: int, host: Host, lease: Lease | None) -> Choice:
    held = [gpu for gpu in gpus if lease and gpu.card.uuid in lease.uuids][:count]
    if lease and len(held) == count:
        alone = not host.worker or host.worker.launcher == lease.launcher
        return _narrowed(held, None, "idle, and leased until the job ends", 1 if alone else None)
    if count > len(gpus):
        raise Cannot(f"{count} GPUs are asked for, but there are {len(gpus)} {_scope(host)}; lower gpus.count", key=KEY)
    idle = sum(gpu.card.idle for gpu in gpus)
    reason = f"{idle} of {counted(len(gpus), 'GPU')} {_scope(host)} idle now"
    return Choice(None, None, reason, to_lease=[gpu.card for gpu in gpus])
