"""Settings -> YAML that loads again to the same settings, each value's origin in a comment."""

from __future__ import annotations

import math
from typing import Any

import yaml

from .._text import printable
from . import canonical
from .settings import Settings


def to_yaml(settings: Settings) -> str:
    lines = []

    def add(label: str, value: Any, key: str) -> None:
        lines.append(f"{label}: {inline(value)}  # {printable(settings[key].origin)}")

    for section, content in canonical.document(settings).items():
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


def inline(value: Any, *, sort_keys: bool = True) -> str:
    text = yaml.dump(
        [value], Dumper=_Dumper, default_flow_style=True, allow_unicode=True, width=math.inf, sort_keys=sort_keys
    )
    return text.strip()[1:-1]
