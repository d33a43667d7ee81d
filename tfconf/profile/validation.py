"""This module has jsonschema check a document, and words each of its errors as a cause and a fix."""

import functools
import importlib.util
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._errors import TfconfError
from .._slips import did_you_mean, likely_meant, suggestion
from .._text import quoted, shown
from . import glance, schema
from .nodes import Invalid, Node, missing_space
from .scalars import Refused
from .schema import Schema

ValidationError = Any  # This is jsonschema's class, whose fields have no useful types.
Route = tuple[str | int, ...]  # These are the names and indices that lead from a document's root to one of its values.

_URL_CHECKER = "rfc3987_syntax"
_KEYWORDS_OF_KIND = ("type", "enum", "anyOf", "pattern", "minLength")
_BOUNDS = ("minimum", "exclusiveMinimum", "maximum")
_NOUNS: dict[type, str] = {list: "a list", dict: "a mapping", type(None): "nothing"}
_USUAL_ADVICE = {
    "minItems": "needs {limit} or more items; add one, or write null to unset the key",
    "uniqueItems": "has an item twice; name each one once",
}
# TensorFlow's variable counts the levels of a log from 0 to 3, and Python's logging in tens.
_LEVELS = ("debug", "info", "warning", "error", "fatal")
_OTHER_NAMES = {
    **{str(number): [level] for number, level in enumerate(_LEVELS[1:])},
    **{str(10 * number): [level] for number, level in enumerate(_LEVELS, 1)},
    "critical": ["fatal"],
    "16": ["mixed_float16", "mixed_bfloat16"],
    "32": ["float32"],
    "64": ["float64"],
}


class _NoValidator(TfconfError, ImportError):
    """A command stops on this error. A job whose Python lacks one of our dependencies goes on with a warning."""


class Mistake(NamedTuple):
    route: Route
    message: str
    is_in_name: bool = False


def mistakes_in(document: Any, schema_name: str, nodes: Mapping[Route, Node]) -> Iterator[Mistake]:
    """Yield all that the schema refuses in a document. `nodes` has each value as it was typed."""
    if glance.is_unchecked.get():
        return
    try:
        validator = _jsonschema().Draft202012Validator
    except ImportError as error:
        fix = "install or upgrade it, or rename a file of yours that hides a module"
        raise _NoValidator(f"jsonschema checks every profile, and cannot be imported: {error}; {fix}") from None
    errors = validator(schema.root(schema_name)).iter_errors(document)
    for cause in (cause for error in errors for cause in _causes(error)):
        route = tuple(cause.absolute_path)
        if route == ("version",) and cause.validator == "maximum":
            # The keys of a newer format may mean something else, so nothing else is reported of such a file.
            raise Invalid(nodes[route], _message(cause, nodes[route].value), "version")
        if cause.validator == "additionalProperties":
            known = cause.schema.get("properties", {})
            for name in (name for name in cause.instance if name not in known):
                yield Mistake((*route, name), _unknown_key(name, known, route, schema_name), is_in_name=True)
        elif _is_about_a_name(cause):
            yield Mistake((*route, cause.instance), _message(cause, cause.instance), is_in_name=True)
        else:
            yield Mistake(route, _message(cause, nodes[route].value if route in nodes else shown(cause.instance)))


@functools.cache
def _jsonschema() -> Any:
    """Import jsonschema without the checker of URLs that Jupyter installs, which takes over a second to import.

    Our schemas name no format. A copy that lacks the checker is kept out of `sys.modules`, so the job gets its own.
    """
    is_kept_out = not sys.modules.keys() & {"jsonschema", _URL_CHECKER} and importlib.util.find_spec(_URL_CHECKER)
    if is_kept_out:
        sys.modules[_URL_CHECKER] = None  # type: ignore[assignment]
    try:
        import jsonschema  # It is slow to import, and some commands read no profile.
    finally:
        for name in list(sys.modules) if is_kept_out else []:
            if name.partition(".")[0] in ("jsonschema", _URL_CHECKER):
                del sys.modules[name]
    return jsonschema


def _causes(error: ValidationError) -> list[ValidationError]:
    """Return the errors of the alternative that the user meant, or `error` itself if the value is of no such kind."""
    by_alternative = defaultdict(list)
    for inner in error.context or []:
        for cause in _causes(inner):
            is_inside = len(cause.absolute_path) > len(error.absolute_path) or _is_about_a_name(cause)
            if is_inside or _advice(cause) or cause.validator not in _KEYWORDS_OF_KIND:
                by_alternative[inner.relative_schema_path[0]].append(cause)
    return [error] if _advice(error) else next(iter(by_alternative.values()), [error])


def _is_about_a_name(error: ValidationError) -> bool:
    return "propertyNames" in error.absolute_schema_path


def _advice(error: ValidationError) -> str:
    """Return the schema's own words for a value that breaks this keyword, if it has any."""
    return str(error.schema.get("x-advice", {}).get(error.validator, ""))


def _message(error: ValidationError, typed: object) -> str:
    if isinstance(error.instance, Refused):
        return str(error.instance)
    is_mapping_meant = "object" in schema.kinds_in(error.schema) and not _is_about_a_name(error)
    if is_mapping_meant and isinstance(typed, str) and (complaint := missing_space(typed)):
        return complaint
    found = quoted(typed) if isinstance(typed, str) else _NOUNS[type(typed)]
    if advice := _advice(error) or _USUAL_ADVICE.get(error.validator):
        return advice.format(found=found, limit=error.validator_value)
    if error.validator not in (*_KEYWORDS_OF_KIND, *_BOUNDS):
        return f"the schema refuses it: {error.message}; see `tfconf schema` for what it takes"
    # A number that is out of range is told of the key's other forms too, such as auto.
    is_alternative = error.parent and not error.relative_path and "title" not in error.parent.schema
    body = error.parent.schema if is_alternative else error.schema
    return f"expected {schema.expectation(body)}, not {found}{_hint(typed, body)}"


def _hint(typed: object, body: Schema) -> str:
    """Return the likeliest fix for a value of the wrong kind, as the end of a message."""
    if "object" in schema.types_of(body) and "title" not in body:
        return "; indent keys under it"
    if not isinstance(typed, str):
        return ""
    if not typed.strip():
        return "; the value is empty, so give one, or write null to unset the key"
    if re.fullmatch(r"[0-9]{1,2},[0-9]+[^0-9,]*", typed) and not schema.kinds_in(body) & {"gpus", "cpus"}:
        return "; write a number with no comma, as in 4096 or 1.5"
    if "," in typed and "array" in schema.kinds_in(body):
        return f"; write a list as [{', '.join(filter(None, map(str.strip, typed.split(','))))[:200]}]"
    words = [word for option in schema.options(body) for word in option.get("enum", []) if isinstance(word, str)]
    meant = [word for word in _OTHER_NAMES.get(typed.lower(), []) if word in words] or likely_meant(typed, words)
    return f"; {did_you_mean(meant)}" if meant else ""


def _unknown_key(name: str, siblings: Schema, route: Route, schema_name: str) -> str:
    if len(route) > 1:
        return f"unknown key {quoted(name)}; {suggestion(name, siblings)}"
    if "." in name and not route:
        return "unknown key; in a file, indent each key under its section"
    every_key = schema.by_key(schema_name)
    elsewhere = [key for key in every_key if key.endswith(f".{name}")]
    short_names = likely_meant(name, {key.partition(".")[2] for key in every_key})
    nearly_elsewhere = [key for key in every_key if key.partition(".")[2] in short_names]
    meant = elsewhere or likely_meant(name, siblings) or nearly_elsewhere or likely_meant(name, every_key)
    return f"unknown key; {did_you_mean(meant) or suggestion(name, siblings)}"
