"""`tfconf status` shows who holds or uses each GPU, and who waits for one. It only looks."""

import argparse
import itertools
import os
import sys
from collections.abc import Iterator

from .._text import Table
from ..host import installed, nvml, processes
from ..locks import holders, leases
from . import output

_UNKNOWN = "?"
_PROCESS_COLUMNS = ("USER", "PID", "AGE", "COMMAND")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def run_status(arguments: argparse.Namespace) -> int:
    driver = nvml.read(sys.platform, installed.locate_dependencies({}))
    cards, folder = driver.cards or [], os.environ.get("TFCONF_LEASE_DIR")
    pids_by_uuid = {card.uuid: card.pids for card in cards if card.uuid}
    found = holders.find(pids_by_uuid, folder)
    occupants = {card: found.get(card.uuid) or holders.Occupants([], [], str(card.fault)) for card in cards}
    queue = leases.waiting_pids(list(pids_by_uuid), folder)

    for text in _warnings(driver, found):
        output.warn(text)
    if arguments.json:
        cards_data = [_card_data(card, on_card) for card, on_card in occupants.items()]
        output.print_json({"cards": cards_data, "waiting": list(map(_process_data, queue))})
    elif cards:
        output.show(*_for_people(occupants, queue))
    else:
        output.show(f"No GPU to show: {driver.trouble}.")
    return 0


def _warnings(driver: nvml.Driver, found: dict[str, holders.Occupants]) -> Iterator[str]:
    if driver.cards is None:
        yield "the cards cannot be listed; `tfconf doctor` says why"
    yield from (str(card.fault) for card in driver.cards or [] if card.trouble)
    if troubles := [one.trouble for one in found.values() if one.trouble]:
        yield f"some leases are unknown: {troubles[0]}; set TFCONF_LEASE_DIR to the folder that this host's jobs use"


def _card_data(card: nvml.Card, on_card: holders.Occupants) -> dict[str, object]:
    return {
        "index": card.number,
        "uuid": card.uuid or None,
        "name": card.name,
        "memory": card.total_mib,
        "used": card.used_mib,
        "leased": None if on_card.trouble else bool(on_card.holders),
        "processes": [_process_data(pid) for pid in [*on_card.holders, *on_card.users]],
    }


def _process_data(pid: int | None) -> dict[str, object]:
    if process := processes.describe(pid):
        return {"pid": pid, "user": process.user, "command": process.command, "seconds": process.seconds}
    return dict.fromkeys(("pid", "user", "command", "seconds"))


def _for_people(occupants: dict[nvml.Card, holders.Occupants], queue: list[int | None]) -> Iterator[Table | str]:
    card_rows, process_rows = [], []
    for card, on_card in occupants.items():
        # MIG instances share their card's number.
        label = f"{card.number} {card.uuid[:12]}" if card.is_mig else str(card.number)
        memory = _UNKNOWN if card.total_mib is None else f"{card.used_mib} of {card.total_mib} MiB"
        card_rows.append((label, card.name, memory, _state(card, on_card)))
        process_rows += [(label, "holder", *_process_cells(pid)) for pid in on_card.holders]
        role = "in use" if on_card.holders or on_card.trouble else "no lease"
        process_rows += [(label, role, *_process_cells(pid)) for pid in on_card.users]
    waiting_rows = [(str(place), *_process_cells(pid)) for place, pid in enumerate(queue, 1)]

    yield Table(("CARD", "NAME", "MEMORY USED", "STATUS"), card_rows)
    yield Table(("CARD", "ROLE", *_PROCESS_COLUMNS), process_rows)
    yield Table(("WAITING", *_PROCESS_COLUMNS), waiting_rows) if queue else "No job is waiting."
    if any(row[-1] == _UNKNOWN for row in [*process_rows, *waiting_rows]):
        yield f"{_UNKNOWN} is a process of another user or container. Root on the host can see them all."


def _state(card: nvml.Card, on_card: holders.Occupants) -> str:
    if on_card.holders:
        return "leased"
    if card.fault:
        return "unusable"
    if on_card.trouble or card.used_mib is None:
        return "unknown"
    return "free" if card.idle else "busy"


def _process_cells(pid: int | None) -> tuple[str, ...]:
    if process := processes.describe(pid):
        return process.user, str(pid), _age(process.seconds), process.command
    return (_UNKNOWN,) * len(_PROCESS_COLUMNS)


def _age(seconds: int | None) -> str:
    """Return a duration in its two largest units, such as 3h05m."""
    if seconds is None:
        return _UNKNOWN
    for (unit, size), (next_unit, next_size) in itertools.pairwise(_UNITS):
        if seconds >= size:
            return f"{seconds // size}{unit}{seconds % size // next_size:02}{next_unit}"
    return f"{seconds}s"
