"""This module reads and writes host files, which describe a machine. schemas/host.schema.json has the fields."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from .._errors import Problem, TfconfError
from .._text import suggestion
from . import nodes, reader, schema, values
from .nodes import Fault, Invalid, Node
from .paths import Paths
from .writer import inline

_NO_PATHS = Paths(None, {})
_MAX_CARDS = 1024  # docs/limits.md states this limit.


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the checked fields of a host file, with defaults for `version` and each card's `count`.

    Sizes are MiB, and `topology` is a list of nodes, each a list of cores, each a sorted list of CPU numbers.
    """
    label = os.fspath(path)
    content = reader.read_bytes(os.path.expanduser(label), label)
    faults: list[Fault] = []
    try:
        host = _read_host(_without_nulls(nodes.parse(content, faults)), faults)
    except Invalid as error:
        faults += error.faults
    if faults:
        found = (Problem(fault.message, fault.key, label, fault.node.line, fault.node.column) for fault in faults)
        raise TfconfError(*sorted(dict.fromkeys(found), key=lambda problem: (problem.line, problem.column)))
    return host


def to_yaml(written: Mapping[str, Any]) -> str:
    """Return the text of a host file, given its data in the form that the schema describes."""
    lines = []
    for name, value in written.items():
        if isinstance(value, list) and value:  # Each card and each NUMA node gets its own line.
            lines += [f"{name}:", *(f"  - {inline(item, sort_keys=False)}" for item in value)]
        else:
            lines.append(f"{name}: {inline(value, sort_keys=False)}")
    return "\n".join(lines) + "\n"


def _without_nulls(node: Node, levels: int = 3) -> Node:
    """Drop the fields that have no value, as in a profile. The deepest fields, a card's, are three levels down."""
    if levels and isinstance(node.value, list):
        return node._replace(value=[_without_nulls(item, levels - 1) for item in node.value])
    if levels and isinstance(node.value, dict):
        entries = node.value.items()
        given = {name: (key, _without_nulls(one, levels - 1)) for name, (key, one) in entries if one.value is not None}
        return node._replace(value=given)
    return node


def _read_host(root: Node, faults: list[Fault]) -> dict[str, Any]:
    entries = reader.entries_of(root, "a host file is a mapping, such as `cpus: 96`; `tfconf host` prints one")
    fields = schema.root("host")["properties"]
    newest_format = fields["version"]["maximum"]
    reader.refuse_newer_format(entries, newest_format)
    if "cpus" not in entries:
        faults.append(Fault(root, '"cpus" is missing; add it, or save a host file with `tfconf host`'))
    host: dict[str, Any] = {"version": newest_format}
    for name, (key, node) in entries.items():
        try:
            if name not in fields:
                raise nodes.invalid(key, f"unknown key; {suggestion(name, fields)}")
            host[name] = _read_field(name, node, fields[name])
        except Invalid as error:
            faults += [fault._replace(key=name) for fault in error.faults]
    cpu_count = sum(len(core) for node in host.get("topology", []) for core in node)
    if cpu_count and cpu_count != host.get("cpus", cpu_count):
        message = f"holds {cpu_count} CPUs, but cpus is {host['cpus']}; correct one of them, or remove the topology"
        faults.append(Fault(entries["topology"][0], message, "topology"))
    return host


def _read_field(name: str, node: Node, body: schema.Schema) -> Any:
    if name == "topology":
        return _read_topology(node, body)
    return _read_cards(node, body) if name == "gpus" else values.read(node, body, _NO_PATHS)


def _read_topology(node: Node, body: schema.Schema) -> list[list[list[int]]]:
    """Return the CPUs by NUMA node and core. Raise at the first repeat, so that many wide ranges stay quick."""
    seen: set[int] = set()

    def members(parent: Node) -> list[Node]:
        if not isinstance(parent.value, list) or not parent.value:
            raise nodes.invalid(parent, f"expected {schema.expectation(body)}")
        return parent.value

    def core(place: Node) -> list[int]:
        cpus: list[int] = values.read(place, body["items"]["items"], _NO_PATHS)
        if twice := seen.intersection(cpus):
            raise nodes.invalid(place, f"CPU {min(twice)} is in two cores; name each CPU once")
        seen.update(cpus)
        return cpus

    return [list(map(core, members(numa_node))) for numa_node in members(node)]


def _read_cards(node: Node, body: schema.Schema) -> list[dict[str, Any]] | str:
    given: list[dict[str, Any]] | str = values.read(node, body, _NO_PATHS)
    if isinstance(given, str):
        return given
    cards = [card | {"count": card.get("count", 1)} for card in given]
    if sum(card["count"] for card in cards) > _MAX_CARDS:
        raise nodes.invalid(node, f"more than {_MAX_CARDS} cards; describe one machine, not a cluster")
    if faults := list(_card_faults(cards, node.value if isinstance(node.value, list) else [node])):
        raise Invalid(*faults)
    return cards


def _card_faults(cards: list[dict[str, Any]], places: list[Node]) -> Iterator[Fault]:
    """Yield a fault for each card that reserves more memory than it has, or repeats an index or a UUID."""
    seen = set()
    for card, place in zip(cards, places, strict=True):
        if "memory" in card and card.get("reserved", 0) > card["memory"]:
            yield Fault(place, f"{card['reserved']}MiB is reserved of only {card['memory']}MiB; correct one of them")
        for name in (name for name in ("index", "uuid") if name in card):
            if card["count"] > 1 or (name, card[name]) in seen:
                yield Fault(place, f"several cards have the {name} {card[name]}; give each its own, or leave it out")
            seen.add((name, card[name]))
