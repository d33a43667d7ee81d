"""The JSON Schema, which is the one source of keys, types and descriptions."""

from __future__ import annotations

import functools
import importlib
import json
import os
from typing import Any

from .._text import shown
from . import constraints

Schema = dict[str, Any]

_NOUNS = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "object": "a mapping",
}


def text(name: str = "profile") -> str:
    folder = importlib.import_module("..schemas", __package__).__path__[0]
    with open(os.path.join(folder, f"{name}.schema.json"), encoding="utf-8") as file:
        return file.read()


@functools.cache
def root(name: str = "profile") -> Schema:
    """The schema with each `$ref` replaced by its definition, whose name stays as `x-kind`."""
    document = json.loads(text(name))
    definitions = document.pop("$defs")

    def inlined(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(inlined, part))
        if not isinstance(part, dict):
            return part
        own = {word: inlined(inner) for word, inner in part.items()}
        kind = own.pop("$ref", "").rpartition("/")[2]
        return inlined(definitions[kind]) | own | {"x-kind": kind} if kind else own

    schema: Schema = inlined(document)
    return schema


@functools.cache
def by_key() -> dict[str, Schema]:
    """Every `section.key`, in the schema's order. The names under `env` are free, so they are not here."""
    return {
        f"{section}.{name}": key
        for section, body in root()["properties"].items()
        for name, key in body.get("properties", {}).items()
    }


def variable_for(key: str) -> str:
    return "TFCONF_" + key.upper().replace(".", "_")


def kind_of(schema: Schema) -> str:
    """The name of the definition that `schema` came from, if any."""
    return str(schema.get("x-kind", ""))


def types_of(schema: Schema) -> list[str]:
    """The JSON types that `schema` itself names."""
    named = schema.get("type", [])
    return [named] if isinstance(named, str) else list(named)


def choices(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", []))


def options(schema: Schema) -> list[Schema]:
    """`schema` and all its alternatives."""
    return [schema, *(inner for option in schema.get("anyOf", []) for inner in options(option))]


def field(schema: Schema, name: str) -> Schema | None:
    """The schema of a mapping's entry, or None if the mapping may not have it."""
    found = schema.get("properties", {}).get(name, schema.get("additionalProperties", True))
    return found if isinstance(found, dict) else {} if found else None


def kinds_in(schema: Schema) -> set[str]:
    """The definitions and JSON types that a value of `schema` may be or hold."""
    inner = [*schema.get("anyOf", []), *schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]
    return {kind_of(schema), *types_of(schema)}.union(*map(kinds_in, inner))


def expectation(schema: Schema) -> str:
    """What `schema` takes, in words."""
    if "title" in schema:
        return str(schema["title"])
    if "anyOf" in schema:
        named = [option for option in schema["anyOf"] if option.get("type") != "null"]
        if named[-1] in [option.get("items") for option in named]:  # one item stands for a list of one
            named.pop()
        return ", or ".join(map(expectation, named))
    if words := [shown(choice) for choice in choices(schema) if choice is not None]:
        return f"{', '.join(words[:-1])} or {words[-1]}" if words[1:] else words[0]
    return ", or ".join(_of_type(name, schema) for name in types_of(schema) if name != "null") or "any value"


def _of_type(name: str, schema: Schema) -> str:
    if name == "array":
        return f"a list, each item {expectation(schema.get('items', {}))}"
    if "minimum" in schema and schema["minimum"] == schema.get("maximum"):
        return str(schema["minimum"])
    return _NOUNS[name] + ("" if name in ("boolean", "object") else constraints.described(schema))
