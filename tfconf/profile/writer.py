"""This module writes settings in the standard form that `tfconf show` prints and the JSON Schema accepts."""

import math
import os
from typing import Any

import yaml

from .._text import concealed, printable
from . import schema
from .paths import as_written, looks_like_path
from .schema import Schema
from .setting import Settings
from .urls import is_url


def to_yaml(settings: Settings) -> str:
    """Return YAML that loads again to the same settings, with each value's origin in a comment."""
    lines = []

    def add(label: str, value: Any, key: str) -> None:
        lines.append(f"{label}: {inline(value)}  # {printable(settings[key].origin)}")

    for section, content in as_document(settings).items():
        if section in settings:
            add(section, content, section)
            continue
        lines.append(f"{section}:")
        for name, value in content.items():
            add(f"  {inline(name)}", value, f"{section}.{name}")
    return "\n".join(lines) or "{}"


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Double quotes keep a value on one line and spell out its control characters.
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if text.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def inline(value: Any) -> str:
    """Return `value` as one line of YAML."""
    text = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, allow_unicode=True, width=math.inf)
    return text.strip().removeprefix("[").removesuffix("]")


def as_document(settings: Settings) -> dict[str, Any]:
    """Return the settings nested in sections, as a profile file would have them."""
    nested: dict[str, Any] = {}
    for key, setting in settings.items():
        section, _, name = key.partition(".")
        if name:
            nested.setdefault(section, {})[name] = setting.value
        else:
            nested[section] = setting.value
    written: dict[str, Any] = _as_written(nested, [schema.root()])
    return written


def _as_written(value: Any, bodies: list[Schema]) -> Any:
    """Return `value` in a form that reads back unchanged. `bodies` are the schemas that it may match."""
    options = [option for body in bodies for option in schema.options(body)]
    if isinstance(value, list):
        items = [option["items"] for option in options if "items" in option]
        return [_as_written(item, items) for item in value]
    if isinstance(value, dict):
        return {
            name: _as_written(item, [field for option in options if (field := schema.field(option, name))])
            for name, item in value.items()
        }
    kinds = set(map(schema.kind_of, options))
    if "size" in kinds and isinstance(value, int):
        return f"{value}MiB"  # The reader refuses a small number with no unit.
    if kinds & {"path", "library_path", "library_name"} and isinstance(value, str) and looks_like_path(value):
        return as_written(value)
    if "variable_path" in kinds and concealed(value) != value and (os.path.isabs(value) or is_url(value)):
        return {"path": as_written(value)}
    return value
