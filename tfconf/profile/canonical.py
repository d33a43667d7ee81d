"""The one spelling of a value that `show` prints and the JSON Schema takes, and the schema's verdict on it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from .._errors import Problem
from . import schema
from .paths import escaped, looks_like_path
from .schema import Schema
from .settings import Settings

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


def problems(settings: Settings) -> list[Problem]:
    """What jsonschema finds in the whole merged profile. Its import is slow, so a job's start does not call this."""
    found = []
    for error in _validator().iter_errors(document(settings)):
        key = ".".join(map(str, list(error.absolute_path)[:2])) or None
        message = f"the schema refuses it: {error.message}; see `tfconf schema` for what it takes"
        found.append(settings[key].problem(key, message) if key in settings else Problem(message, key))
    return found


@functools.cache
def _validator() -> Validator:
    import jsonschema

    return jsonschema.Draft202012Validator(schema.root())


def document(settings: Settings) -> dict[str, Any]:
    """The settings as the sections and keys of one file."""
    nested: dict[str, Any] = {}
    for key, setting in settings.items():
        section, _, name = key.partition(".")
        if name:
            nested.setdefault(section, {})[name] = setting.value
        else:
            nested[section] = setting.value
    written: dict[str, Any] = spelled(nested, [schema.root()])
    return written


def spelled(value: Any, bodies: list[Schema]) -> Any:
    """A normalised value as it must be written, where one of `bodies` is its schema, to be read back the same."""
    options = [option for body in bodies for option in schema.options(body)]
    if isinstance(value, list):
        items = [option["items"] for option in options if "items" in option]
        return [spelled(item, items) for item in value]
    if isinstance(value, dict):
        return {
            name: spelled(item, [field for option in options if (field := schema.field(option, name))])
            for name, item in value.items()
        }
    kinds = set(map(schema.kind_of, options))
    if "size" in kinds and isinstance(value, int):
        return f"{value}MiB"  # a small bare number would be refused
    if kinds & {"path", "library_path", "library_name"} and isinstance(value, str) and looks_like_path(value):
        return escaped(value)
    return value
