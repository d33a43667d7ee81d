"""Variables that hold a list, which a profile adds to and never replaces."""

from __future__ import annotations

import os
import re

FLAG_VARIABLES = ("XLA_FLAGS", "TF_XLA_FLAGS")
# As XLA reads them: a value may be quoted, with backslash escapes inside double quotes.
_FLAG = r"""[^\s=]+="(?:\\.|[^"\\])*"|[^\s=]+='[^']*'|\S+"""


def items(name: str, text: str) -> list[str]:
    if name in FLAG_VARIABLES:
        return re.findall(_FLAG, text, re.DOTALL)
    return [item for item in re.split("[ :]" if name == "LD_PRELOAD" else os.pathsep, text) if item]


def flag(name: str, value: str) -> str:
    if re.search(r"""[\s"'\\]""", value):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"--{name}={value}"


def counterpart(name: str, text: str, item: str) -> str | None:
    """The entry of `text` that already stands for `item`: the same path, or the same flag with any value."""
    if name in FLAG_VARIABLES:
        return next((old for old in items(name, text)[::-1] if old.split("=")[0] == item.split("=")[0]), None)
    return item if item in items(name, text) else None


def added(name: str, text: str, item: str, first: bool) -> str:
    separator = " " if name in FLAG_VARIABLES else os.pathsep
    if first and item in items(name, text)[1:]:
        text = separator.join(old for old in text.split(separator) if old != item)
    if counterpart(name, text, item):
        return text
    return separator.join(filter(None, (item, text) if first else (text, item)))
