"""This module reads the JSON Schema, which is the one source of keys, types and descriptions.

It also checks constraints such as `minimum` itself, since importing jsonschema would slow a job's start.
"""

import functools
import importlib
import json
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .._text import shown

Schema = dict[str, Any]

_NOUNS = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "object": "a mapping",
}


def text(name: str = "profile") -> str:
    """Return the schema's JSON text. `name` is "profile" or "host"."""
    folder = importlib.import_module("..schemas", __package__).__path__[0]
    with open(os.path.join(folder, f"{name}.schema.json"), encoding="utf-8") as file:
        return file.read()


@functools.cache
def root(name: str = "profile") -> Schema:
    """Return the schema with each `$ref` replaced by its definition, whose name is kept as `x-kind`."""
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
    """Return the schema of each `section.key`, in order. `env` takes any name, so its keys are not included."""
    return {
        f"{section}.{name}": key
        for section, body in root()["properties"].items()
        for name, key in body.get("properties", {}).items()
    }


def variable_for(key: str) -> str:
    """Return the name of the environment variable that overrides `key`."""
    return "TFCONF_" + key.upper().replace(".", "_")


def kind_of(schema: Schema) -> str:
    """Return the name of the definition that `schema` came from, or "" if there is none."""
    return str(schema.get("x-kind", ""))


def types_of(schema: Schema) -> list[str]:
    """Return the JSON types that `schema` names, not counting those of its alternatives."""
    named = schema.get("type", [])
    return [named] if isinstance(named, str) else list(named)


def options(schema: Schema) -> list[Schema]:
    """Return `schema` and all its `anyOf` alternatives, however deeply nested."""
    return [schema, *(inner for option in schema.get("anyOf", []) for inner in options(option))]


def field(schema: Schema, name: str) -> Schema | None:
    """Return the schema of a mapping's entry, or None if the mapping may not have that entry."""
    found = schema.get("properties", {}).get(name, schema.get("additionalProperties", True))
    if isinstance(found, dict):
        return found
    return {} if found else None  # In JSON Schema, true allows any value and false allows none.


def kinds_in(schema: Schema) -> set[str]:
    """Return the names of the definitions and JSON types that a value of `schema` may be or contain."""
    inner = [*schema.get("anyOf", []), *schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]
    return {kind_of(schema), *types_of(schema)}.union(*map(kinds_in, inner))


def expectation(schema: Schema) -> str:
    """Describe in words what `schema` accepts."""
    if "title" in schema:
        return str(schema["title"])
    if "anyOf" in schema:
        named = [option for option in schema["anyOf"] if option.get("type") != "null"]
        if named[-1] in [option.get("items") for option in named]:  # A single item is short for a list of one.
            named.pop()
        return ", or ".join(map(expectation, named))
    if words := [shown(choice) for choice in schema.get("enum", []) if choice is not None]:
        return f"{', '.join(words[:-1])} or {words[-1]}" if len(words) > 1 else words[0]
    return ", or ".join(_describe_type(name, schema) for name in types_of(schema) if name != "null") or "any value"


def _describe_type(name: str, schema: Schema) -> str:
    if name == "array":
        return f"a list, each item {expectation(schema.get('items', {}))}"
    if "minimum" in schema and schema["minimum"] == schema.get("maximum"):
        return str(schema["minimum"])
    return _NOUNS[name] + ("" if name in ("boolean", "object") else _describe_constraints(schema))


class _Constraint(NamedTuple):
    """A constraint is a JSON Schema keyword that narrows a type."""

    applies_to: tuple[type, ...]
    holds: Callable[[Any, Any], object]  # It is called with the value and the keyword's argument.
    wording: str


def _not_shorter(value: Any, length: int) -> bool:
    return len(value) >= length


CONSTRAINTS = {
    "minimum": _Constraint((int, float), operator.ge, "{} or more"),
    "exclusiveMinimum": _Constraint((int, float), operator.gt, "above {}"),
    "maximum": _Constraint((int, float), operator.le, "at most {}"),
    "pattern": _Constraint((str,), lambda text, pattern: re.search(pattern, text), "matching {}"),
    "minLength": _Constraint((str,), _not_shorter, "of {} or more characters"),
    "minItems": _Constraint((list,), _not_shorter, "needs {} or more items; add one, or write null to unset the key"),
    "uniqueItems": _Constraint(
        (list,),
        lambda items, wanted: not wanted or len(set(map(repr, items))) == len(items),
        "has an item twice; name each one once",
    ),
}


def broken_constraints(value: object, body: Mapping[str, Any]) -> Iterator[str]:
    """Yield the wording of each constraint in `body` that `value` breaks."""
    for keyword, argument in body.items():
        constraint = CONSTRAINTS.get(keyword)
        if constraint and type(value) in constraint.applies_to and not constraint.holds(value, argument):
            yield constraint.wording.format(argument)


def _describe_constraints(body: Mapping[str, Any]) -> str:
    """Describe the limits on a number or a text, as a phrase such as " from 1 to 8"."""
    if body.keys() & CONSTRAINTS.keys() == {"minimum", "maximum"}:
        return f" from {body['minimum']} to {body['maximum']}"
    return "".join(
        f", {CONSTRAINTS[word].wording.format(argument)}" for word, argument in body.items() if word in CONSTRAINTS
    )
