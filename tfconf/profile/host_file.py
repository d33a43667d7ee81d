"""This module reads and writes host files, which describe a machine. schemas/host.schema.json has the fields."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from .._errors import Problem, TfconfError
from . import nodes, reader, scalars, schema
from .document import Document
from .nodes import Fault, Invalid, Node
from .paths import Paths


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the checked fields of a host file, with defaults for `version` and each card's `count`.

    Sizes are MiB, and `topology` is a list of nodes, each a list of cores, each a sorted list of CPU numbers.
    """
    label = os.fspath(path)
    content = reader.read_bytes(os.path.expanduser(label), label)
    faults: list[Fault] = []
    try:
        root = nodes.parse(content, faults)
        # Format 1 accepts {memory:16GiB} in a host file, and the parser has read it as it was meant.
        faults = [fault for fault in faults if fault.message != nodes.MISSING_SPACE]
        host = _read_host(_without_nulls(root), faults)
    except Invalid as error:
        faults.append(error.fault)
    if faults:
        found = (Problem(fault.message, fault.key, label, fault.node.line, fault.node.column) for fault in faults)
        raise TfconfError(*sorted(dict.fromkeys(found), key=lambda problem: (problem.line, problem.column)))
    return host


def to_yaml(written: Mapping[str, Any]) -> str:
    """Return the text of a host file, given its data in the form that the schema describes."""
    # Each card and each NUMA node gets one line.
    return yaml.safe_dump(dict(written), default_flow_style=None, sort_keys=False, width=math.inf)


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
    document = Document(root._replace(value={}) if root.value is None else root, "host", Paths(None, {}))
    faults += document.faults
    faulty = {fault.key.partition(".")[0] for fault in document.faults if fault.key}
    host: dict[str, Any] = {"version": 1} | {name: document.value[name] for name in root.entries if name not in faulty}
    if "topology" in host:
        _fill_topology(host, *root.entries["topology"], faults)
    if host.get("gpus", "unknown") != "unknown":
        host["gpus"] = [card | {"count": card.get("count", 1)} for card in host["gpus"]]
        faults += _card_faults(host["gpus"], root.entries["gpus"][1])
    return host


def _fill_topology(host: dict[str, Any], key: Node, topology: Node, faults: list[Fault]) -> None:
    """Replace the ends of each core's ranges with its CPUs. Stop at a repeat, so that many wide ranges stay cheap."""
    seen: set[int] = set()
    places = (core for numa_node in topology.items for core in numa_node.items)
    for core, place in zip(itertools.chain(*host["topology"]), places, strict=True):
        core[:] = scalars.cpus_between(core)
        if twice := seen.intersection(core):
            faults.append(Fault(place, f"CPU {min(twice)} is in two cores; name each CPU once", "topology"))
            return
        seen.update(core)
    if len(seen) != host.get("cpus", len(seen)):
        message = f"holds {len(seen)} CPUs, but cpus is {host['cpus']}; correct one of them, or remove the topology"
        faults.append(Fault(key, message, "topology"))


def _card_faults(cards: list[dict[str, Any]], node: Node) -> Iterator[Fault]:
    """Yield a fault for too many cards, and for each that reserves more than it has, or repeats an index or a UUID."""
    [most] = [form["maxItems"] for form in schema.root("host")["properties"]["gpus"]["anyOf"] if "items" in form]
    if sum(card["count"] for card in cards) > most:
        yield Fault(node, f"more than {most} cards; describe one machine, not a cluster", "gpus")
    seen = set()
    for card, place in zip(cards, node.items, strict=True):
        if "memory" in card and card.get("reserved", 0) > card["memory"]:
            message = f"{card['reserved']}MiB is reserved of only {card['memory']}MiB; correct one of them"
            yield Fault(place, message, "gpus")
        for name in (name for name in ("index", "uuid") if name in card):
            if card["count"] > 1 or (name, card[name]) in seen:
                message = f"several cards have the {name} {card[name]}; give each its own, or leave it out"
                yield Fault(place, message, "gpus")
            seen.add((name, card[name]))
