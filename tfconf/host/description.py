"""Converts a `Machine` to the data of a host file, and back. The data names no user, host or variable."""

from collections.abc import Iterator, Mapping
from typing import Any

from . import nvml
from .cpus import Quota
from .installed import TensorFlow, dotted, version_in
from .machine import Machine
from .nvml import Card, Driver

Data = dict[str, Any]

_FORMAT_VERSION = 1
_SIZE_FIELDS = ("ram", "ram_limit", "memory", "reserved")
_SMALLEST_BARE_MIB = 128  # The reader refuses a smaller size that has no unit.


def of(machine: Machine) -> Data:
    """Return the machine as the data of a host file. None stands for a field that is left out."""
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
    machine.quota = Quota(host["quota"], "in the host file") if "quota" in host else None
    machine.ram_mib, machine.ram_limit_mib = host.get("ram"), host.get("ram_limit")
    machine.driver = _driver(host.get("driver", {}), host.get("gpus", []))
    if build := host.get("tensorflow"):
        machine.tensorflow = TensorFlow(
            "", build.get("version"), [], build.get("cuda"), build.get("tensorrt", False), {}, build.get("kernels", ())
        )
    return machine


def _driver(driver: Data, gpus: list[Data] | str) -> Driver:
    cards = None if isinstance(gpus, str) else list(_cards(gpus))  # The only text that is allowed is "unknown".
    major, minor = (*version_in(driver.get("cuda", "")), 0, 0)[:2]
    trouble = "" if cards else "that host's cards are not known" if cards is None else "that host has no GPU"
    return Driver(
        cards,
        driver.get("trouble", trouble),
        driver.get("version"),
        1000 * major + 10 * minor or None,
        is_installed=cards != [] or "version" in driver,
    )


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


def as_written(host: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a result of `of` or of `host_file.read` to data for YAML or JSON, without the fields that are None."""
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
