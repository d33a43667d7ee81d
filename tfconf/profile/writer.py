"""Settings -> YAML that loads again to the same settings, each value's origin in a comment."""

from __future__ import annotations

import itertools
import math
from typing import Any

import yaml

from .._text import printable
from . import schema
from .paths import escaped, looks_like_path
from .settings import Settings


def to_yaml(settings: Settings) -> str:
    lines = []
    for section, keys in itertools.groupby(settings, lambda key: key.partition(".")[0]):
        if section not in settings:
            lines.append(f"{section}:")
        for key in keys:
            name = key.partition(".")[2]
            kinds = schema.kinds_in(schema.by_key()[key]) if key in schema.by_key() else set()
            entry = f"  {inline(name)}" if name else section
            setting = settings[key]
            lines.append(f"{entry}: {inline(_as_written(setting.value, kinds))}  # {printable(setting.origin)}")
    return "\n".join(lines) or "{}"


def _as_written(value: Any, kinds: set[str]) -> Any:
    if isinstance(value, list):
        return [_as_written(item, kinds) for item in value]
    if isinstance(value, dict):
        return {name: _as_written(item, kinds) for name, item in value.items()}
    if "size" in kinds and isinstance(value, int):
        return f"{value}MiB"  # a small bare number would be refused
    if kinds & {"path", "library_path", "library_name"} and isinstance(value, str) and looks_like_path(value):
        return escaped(value)
    return value


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Double quotes keep a value on one line and spell out its control characters.
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if text.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def inline(value: Any) -> str:
    text = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, allow_unicode=True, width=math.inf)
    return text.strip()[1:-1]
