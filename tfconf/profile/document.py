"""This module reads the values of a profile or a host file, in three steps.

First each typed form, such as `4 gb` or `yes`, becomes the JSON that it spells. Then jsonschema checks that JSON. Last,
what it has accepted gets its meaning, such as an absolute path. Throughout, `body` is a part of the schema.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Callable
from typing import Any

from .._text import shown
from . import scalars, schema
from .nodes import Fault, Node
from .paths import BACKSLASH_FIX, Paths, looks_like_path
from .scalars import Mismatch, Refused
from .schema import Schema
from .validation import Mistake, Route, mistakes_in


class Document:
    """A document is a profile or a host file. The part of `value` under a key in `faults` must not be used."""

    def __init__(self, root: Node, schema_name: str, paths: Paths) -> None:
        self.faults: list[Fault] = []
        self.warnings: list[Fault] = []
        self._paths = paths
        self._nodes: dict[Route, Node] = {}
        self._names: dict[Route, Node] = {}  # This has the node of each entry's name.
        self._kinds: dict[Route, str] = {}
        self._lists_of_one: set[Route] = set()  # At these routes, a single item is short for a list.
        self._refused: set[Route] = set()
        spelled = self._as_json((), root, schema.root(schema_name))
        for mistake in mistakes_in(spelled, schema_name, self._nodes):
            self._add_fault(mistake)
        self.value = self._meaning((), spelled)

    def _add_fault(self, mistake: Mistake) -> None:
        route = mistake.route
        while route not in self._nodes:  # A text such as 0-3,8 spells a list, whose items have no nodes.
            route = route[:-1]
        self._refused.add(route)
        node = self._names[route] if mistake.is_in_name else self._nodes[route]
        self.faults.append(Fault(node, mistake.message, _key_at(route)))

    def _as_json(self, route: Route, node: Node, body: Schema) -> Any:
        """Return the JSON that a node spells. If it spells none, return the exception, which no JSON type allows."""
        self._nodes[route] = node
        try:
            return self._spelled(route, node, body)
        except (Mismatch, Refused) as error:
            return error

    def _spelled(self, route: Route, node: Node, body: Schema) -> Any:
        """Return the JSON of the first alternative in `body` that the node spells, or raise `Mismatch`."""
        kind = self._kinds[route] = schema.kind_of(body)
        if kind in _FORMS:
            return _FORMS[kind](node, body)
        if kind == "vmodule" and not isinstance(node.value, dict):
            node = _levels_by_file(node)
        if "enum" in body:
            return _choice(node, body["enum"])
        types = schema.types_of(body) or ([] if "anyOf" in body else ["null", "string", "object", "array"])
        if isinstance(node.value, dict) and "object" in types:
            self._names |= {(*route, name): key for name, (key, _) in node.value.items()}
            return {
                name: self._as_json((*route, name), value, schema.field(body, name))
                for name, (_, value) in node.value.items()
            }
        if isinstance(node.value, list) and "array" in types:
            return [self._as_json((*route, at), item, body.get("items", {})) for at, item in enumerate(node.value)]
        if node.value is None and "null" in types:
            return None
        for name in filter(_FORMS.__contains__, types):
            with contextlib.suppress(Mismatch):
                return _FORMS[name](node, body)
        for at, option in enumerate(body.get("anyOf", [])):
            with contextlib.suppress(Mismatch):
                spelled = self._spelled(route, node, option)
                if option in [earlier.get("items") for earlier in body["anyOf"][:at]]:
                    self._lists_of_one.add(route)
                return spelled
        raise Mismatch

    def _meaning(self, route: Route, spelled: Any) -> Any:
        kind, value = self._kinds[route], spelled
        if kind in _MEANINGS:
            value = None if route in self._refused else self._meaning_of_kind(route, spelled)
        elif isinstance(spelled, list) and kind not in _FORMS:
            value = [self._meaning((*route, at), item) for at, item in enumerate(spelled)]
        elif isinstance(spelled, dict):
            fields = {name: self._meaning((*route, name), item) for name, item in spelled.items()}
            value = fields.get("path") if kind == "variable_path" else fields
        if route in self._lists_of_one and kind in ("path", "library_name") and "," in spelled:
            message = "the comma is read as part of one name; write a list as [a, b], or such a name as ['a,b']"
            self.warnings.append(Fault(self._nodes[route], message, _key_at(route)))
        return [value] if route in self._lists_of_one else value

    def _meaning_of_kind(self, route: Route, spelled: Any) -> Any:
        try:
            return _MEANINGS[self._kinds[route]](spelled, self._paths)
        except Refused as refusal:
            self._add_fault(Mistake(route, str(refusal)))
        finally:
            self.warnings += [Fault(self._nodes[route], text, _key_at(route)) for text in self._paths.take_warnings()]


def _key_at(route: Route) -> str | None:
    """Return the key, such as `memory.limit`, under which a value lies."""
    return ".".join(map(str, itertools.takewhile(lambda step: isinstance(step, str), route[:2]))) or None


def _choice(node: Node, choices: list[Any]) -> Any:
    """Return the choice that the node spells, in any case, or raise `Mismatch`."""
    word = None if node.value is None else _text(node).strip().lower()
    for choice in choices:
        if word == (None if choice is None else shown(choice).lower()):
            return choice
    raise Mismatch


def _text(node: Node) -> str:
    if not isinstance(node.value, str):
        raise Mismatch
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", node.value):  # The other surrogates encode a path's raw bytes.
        fix = BACKSLASH_FIX if re.match("[A-Za-z]:", node.value) else "remove it"
        raise Refused(f"holds a NUL or half a character, which no variable or path can carry; {fix}")
    return node.value


def _words(node: Node) -> list[str]:
    """Return the items of a list, or of comma-separated text."""
    return [word.strip() for item in node.items for word in _text(item).split(",")]


def _levels_by_file(node: Node) -> Node:
    """Return the mapping for a text such as a=1,b=2, which is how TensorFlow itself writes verbose levels."""
    pairs = [word.partition("=") for word in _words(node)]
    if not all(equals for _, equals, _ in pairs):
        raise Mismatch
    return node._replace(value={name.strip(): (node, node._replace(value=level)) for name, _, level in pairs})


def _size(node: Node, body: Schema) -> int | str:
    least_bare = max(option.get("minimum", 1) for option in schema.options(body))
    return scalars.size(_text(node).strip(), least_bare)


def _ends_of_ranges(node: Node, body: Schema) -> list[int]:
    """Return the first and last CPU of each range, so that no range is filled in before the schema has bounded it."""
    return [end for ends in set(map(scalars.cpu_range, _words(node))) for end in ends]


def _gpus(node: Node, body: Schema) -> list[int | str] | int:
    chosen = [scalars.gpu(word) for word in _words(node)]
    return -1 if chosen == [-1] else chosen


def _one_word(parse: Callable[[str], Any]) -> Callable[[Node, Schema], Any]:
    return lambda node, body: parse(_text(node).strip())


# These give the JSON that a node spells, for a JSON type or for a kind, which is a definition in the schema.
_FORMS: dict[str, Callable[[Node, Schema], Any]] = {
    "string": lambda node, body: _text(node),
    "boolean": _one_word(scalars.boolean),
    "integer": _one_word(scalars.integer),
    "number": _one_word(scalars.number),
    "off": _one_word(scalars.off),
    "duration": _one_word(scalars.duration),
    "address": _one_word(scalars.address),
    "server": _one_word(scalars.server),
    "library_version": _one_word(str),
    **dict.fromkeys(("size", "amount", "amount_or_zero"), _size),
    **dict.fromkeys(("cpus", "core"), _ends_of_ranges),
    "gpus": _gpus,
}


def _mib(size: int | str, paths: Paths) -> int | str:
    return int(size.removesuffix("MiB")) if isinstance(size, str) and size.endswith("MiB") else size


def _system_text(text: str) -> str:
    """Return text for a variable or a path, which the system's encoding must be able to hold."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise Refused(f"this locale's {error.encoding} cannot carry it; use a UTF-8 locale") from None
    return text


def _path(text: str, paths: Paths) -> str:
    return paths.absolute(_system_text(text))


# These give the meaning of JSON that the schema has accepted, where that is not the JSON itself.
_MEANINGS: dict[str, Callable[[Any, Paths], Any]] = {
    "off": lambda false, paths: None,
    "text": lambda text, paths: paths.as_typed(_system_text(text)),
    **dict.fromkeys(("path", "library_path"), _path),
    "library_name": lambda text, paths: _path(text, paths) if looks_like_path(text) else _system_text(text),
    "profile": lambda text, paths: _system_text(text),
    **dict.fromkeys(("size", "amount", "amount_or_zero"), _mib),
    "cpus": lambda ends, paths: scalars.cpus_between(ends),
    "gpus": lambda chosen, paths: "none" if chosen in (-1, []) else chosen,
}
