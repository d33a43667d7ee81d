"""The JSON Schema, which is the one source of keys, types and descriptions."""

from __future__ import annotations

import functools
import importlib
import json
import os
from typing import Any

Schema = dict[str, Any]


def text() -> str:
    folder = importlib.import_module("..schemas", __package__).__path__[0]
    with open(os.path.join(folder, "profile.schema.json"), encoding="utf-8") as file:
        return file.read()


@functools.cache
def root() -> Schema:
    schema: Schema = json.loads(text())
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
    """The name of the definition that `schema` refers to, if any."""
    return str(schema.get("$ref", "")).rpartition("/")[2]


def resolved(schema: Schema) -> Schema:
    definition: Schema = root()["$defs"][kind_of(schema)] if "$ref" in schema else schema
    return definition


def kinds_in(schema: Schema) -> set[str]:
    """The definitions and JSON types that a value of `schema` may be or hold."""
    body = resolved(schema)
    inner = [*body.get("anyOf", []), *body.get("properties", {}).values(), *filter(None, [body.get("items")])]
    return {kind_of(schema), str(body.get("type"))}.union(*map(kinds_in, inner))


def expectation(schema: Schema) -> str:
    """What `schema` takes, in words."""
    body = resolved(schema)
    if "title" in body:
        return str(body["title"])
    if "anyOf" in body:
        options = [option for option in body["anyOf"] if option.get("type") != "null"]
        if options[-1] in [option.get("items") for option in options]:  # one item stands for a list of one
            options.pop()
        return ", or ".join(map(expectation, options))
    if "enum" in body:
        *others, last = body["enum"]
        return f"{', '.join(others)} or {last}" if others else str(last)
    if body["type"] == "integer":
        low, high = body["minimum"], body["maximum"]
        return str(low) if low == high else f"a whole number from {low} to {high}"
    if body["type"] == "array":
        return f"a list, each item {expectation(body['items'])}"
    return {"boolean": "true or false", "object": "a mapping"}.get(body["type"], str(body["type"]))
