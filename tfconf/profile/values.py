"""One key's node -> its normalised value, by the schema's types."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from .._text import closest, quoted, suggestion
from . import scalars, schema
from .nodes import Fault, Invalid, Node, invalid
from .paths import Paths, is_profile_path, looks_like_path
from .scalars import Mismatch, Refused
from .schema import Schema

_SCALAR_KINDS: dict[str, Callable[[str], Any]] = {
    "size": scalars.size,
    "duration": scalars.duration,
    "address": scalars.address,
    "server": scalars.server,
    "library_version": scalars.library_version,
}
# Keywords that are checked here, or that constrain nothing. jsonschema, slow to import, checks any other.
_OWN_KEYWORDS = {"description", "title", "x-variables", "anyOf", "type", "enum", "minimum", "maximum", "items"}
_OWN_KEYWORDS |= {"properties", "additionalProperties", "required"}


def read(node: Node, body: Schema, paths: Paths) -> Any:
    """Raises `Invalid` with every fault in the value."""
    try:
        return _read(node, body, paths)
    except Refused as refusal:
        raise invalid(node, str(refusal)) from None
    except Mismatch:
        raise invalid(node, _mismatch(node, body)) from None


def _mismatch(node: Node, body: Schema) -> str:
    expected = f"expected {schema.expectation(body)}"
    if not isinstance(node.value, str):
        found = "nothing" if node.value is None else "a list" if isinstance(node.value, list) else "a mapping"
        return f"{expected}, not {found}"
    words = [word for option in body.get("anyOf", [body]) for word in option.get("enum", [])]
    if word := closest(node.value, words):
        return f'{expected}, not {quoted(node.value)}; did you mean "{word}"?'
    hint = "; write a list as [a, b]" if "," in node.value and "array" in schema.kinds_in(body) else ""
    return f"{expected}, not {quoted(node.value)}{hint}"


def _read(node: Node, body: Schema, paths: Paths) -> Any:
    kind = schema.kind_of(body)
    if kind in _SCALAR_KINDS:
        return _SCALAR_KINDS[kind](_text(node).strip())
    if kind in _OTHER_KINDS:
        return _OTHER_KINDS[kind](node, paths)
    body = schema.resolved(body)
    value = _read_by_type(node, body, paths)
    if value is not None and body.keys() - _OWN_KEYWORDS:
        _check_constraints(value, {word: rule for word, rule in body.items() if word not in _OWN_KEYWORDS})
    return value


def _check_constraints(value: Any, constraints: Schema) -> None:
    import jsonschema

    for error in jsonschema.Draft202012Validator(constraints).iter_errors(value):
        fix = {"minItems": "add an item, or write null to unset the key", "uniqueItems": "name each one once"}
        raise Refused(f"{error.message}; {fix.get(str(error.validator), 'see `tfconf schema`')}")


def _read_by_type(node: Node, body: Schema, paths: Paths) -> Any:
    if "anyOf" in body:
        for option in body["anyOf"]:
            try:
                return _read(node, option, paths)
            except Mismatch:
                continue
    elif "enum" in body:
        if (word := _text(node).strip().lower()) in body["enum"]:
            return word
    elif body["type"] == "null":
        if node.value is None:
            return None
    elif body["type"] == "boolean":
        return scalars.boolean(_text(node).strip())
    elif body["type"] == "integer":
        if body["minimum"] <= (number := scalars.integer(_text(node).strip())) <= body["maximum"]:
            return number
    elif body["type"] == "string":
        return _text(node)
    elif body["type"] == "array":
        if isinstance(node.value, list):
            return _read_all([(item, body["items"]) for item in node.value], paths, [])
        return [_read(node, body["items"], paths)]
    elif isinstance(node.value, dict):
        return _record(node, node.value, body, paths)
    raise Mismatch


def _read_all(members: list[tuple[Node, Schema]], paths: Paths, faults: list[Fault]) -> list[Any]:
    values = []
    for node, body in members:
        try:
            values.append(read(node, body, paths))
        except Invalid as error:
            faults += error.faults
    if faults:
        raise Invalid(*faults)
    return values


def _record(node: Node, entries: dict[str, tuple[Node, Node]], body: Schema, paths: Paths) -> dict[str, Any]:
    fields = body["properties"]
    faults = [
        Fault(key, f"unknown key {quoted(name)}; {suggestion(name, fields)}")
        for name, (key, _) in entries.items()
        if name not in fields
    ]
    faults += [Fault(node, f'"{name}" is missing; add it') for name in body["required"] if name not in entries]
    names = [name for name in fields if name in entries]
    values = _read_all([(entries[name][1], fields[name]) for name in names], paths, faults)
    return dict(zip(names, values, strict=True))


def _text(node: Node) -> str:
    if not isinstance(node.value, str):
        raise Mismatch
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", node.value):  # the other surrogates stand for a path's raw bytes
        raise Refused("holds a NUL or half a character, which no variable or path can carry; remove it")
    return node.value


def _system_text(node: Node) -> str:
    """For a variable or a path."""
    text = _text(node)
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise Refused(f"this locale's {error.encoding} cannot carry it; use a UTF-8 locale") from None
    return text


def _name(node: Node) -> str:
    if not (text := _system_text(node)):
        raise Mismatch
    return text


def _words(node: Node) -> list[str]:
    """A list's items, or the parts of "a, b"."""
    items = node.value if isinstance(node.value, list) else [node]
    return [word.strip() for item in items for word in _text(item).split(",")]


def _cpus(node: Node, _: Paths) -> list[int]:
    ranges = {scalars.cpu_range(word) for word in _words(node)}
    if not ranges:
        raise Refused("an empty list leaves no CPU to run on; name one, or write null to unset the key")
    return sorted(set().union(*ranges))


def _gpus(node: Node, _: Paths) -> list[int | str] | str:
    chosen = [scalars.gpu(word) for word in _words(node)]
    if chosen in ([], [-1]):
        return "none"
    if -1 in chosen:
        raise Refused("-1 hides every GPU, so it cannot stand beside others; remove it")
    if len(set(chosen)) < len(chosen):
        raise Refused("names a GPU twice, which makes CUDA hide them all; name each one once")
    return chosen


def _vmodule(node: Node, paths: Paths) -> dict[str, Any]:
    body = schema.root()["$defs"]["vmodule"]
    if isinstance(node.value, dict):
        levels = {name: level for name, (_, level) in node.value.items()}
    else:  # TensorFlow's own spelling: a=1,b=2
        pairs = [word.partition("=") for word in _words(node)]
        if not all(equals for _, equals, _ in pairs):
            raise Mismatch
        levels = {name.strip(): node._replace(value=level) for name, _, level in pairs}
    faults = [
        Fault(level, f"{quoted(name)} is not a C++ file's name; write it like gpu_device")
        for name, level in levels.items()
        if not re.fullmatch(body["propertyNames"]["pattern"], name)
    ]
    values = _read_all([(level, body["additionalProperties"]) for level in levels.values()], paths, faults)
    return dict(zip(levels, values, strict=True))


def _library_path(node: Node, paths: Paths) -> str:
    if not re.search(schema.root()["$defs"]["library_path"]["pattern"], _text(node)):
        raise Mismatch
    return paths.absolute(_name(node))


def _library(node: Node, paths: Paths) -> Any:
    """A mapping's keys say which form is meant, so that a fault is explained by that form."""
    if not isinstance(node.value, dict):
        return _read(node, {"$ref": "#/$defs/library_name"}, paths)
    if "path" in node.value and "name" in node.value:
        raise Refused('has both "name" and "path"; keep the name to search for it, or the path to load that file')
    if "path" in node.value and "version" in node.value:
        raise invalid(node.value["version"][0], "a path names one file, so it takes no version; remove it")
    if not node.value.keys() & {"name", "path"}:
        raise Refused('"name" or "path" is missing; add one of them')
    return _read(node, {"$ref": "#/$defs/library_file" if "path" in node.value else "#/$defs/named_library"}, paths)


def _name_or_path(is_path: Callable[[str], bool]) -> Callable[[Node, Paths], str]:
    return lambda node, paths: paths.absolute(_name(node)) if is_path(_name(node)) else _name(node)


_OTHER_KINDS: dict[str, Callable[[Node, Paths], Any]] = {
    "prose": lambda node, _: _text(node),
    "text": lambda node, _: _system_text(node),
    "path": lambda node, paths: paths.absolute(_name(node)),
    "library": _library,
    "library_path": _library_path,
    "library_name": _name_or_path(looks_like_path),
    "profile": _name_or_path(is_profile_path),
    "cpus": _cpus,
    "gpus": _gpus,
    "vmodule": _vmodule,
}
