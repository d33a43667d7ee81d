"""Reads and extends the variables that hold a list of paths or flags. A profile adds to these, and never replaces."""

import os
import re

FLAG_VARIABLES = ("XLA_FLAGS", "TF_XLA_FLAGS")
# XLA lets a flag's value be quoted, with backslash escapes inside double quotes.
_FLAG = r"""[^\s=]+="(?:\\.|[^"\\])*"|[^\s=]+='[^']*'|\S+"""


def items(name: str, text: str) -> list[str]:
    """Split the text of the named variable into its paths or flags."""
    if name in FLAG_VARIABLES:
        return re.findall(_FLAG, text, re.DOTALL)
    return [item for item in re.split("[ :]" if name == "LD_PRELOAD" else os.pathsep, text) if item]


def names_a_file(flags: str) -> bool:
    """Return whether XLA would take this text for the name of a file of flags."""
    return bool(flags.strip()) and not flags.lstrip().startswith("-")


def flag(name: str, value: str) -> str:
    """Return an XLA flag with this value, quoted if need be."""
    if re.search(r"""[\s"'\\]""", value):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"--{name}={value}"


def counterpart(name: str, text: str, item: str) -> str | None:
    """Return the entry of `text` that already stands for `item`: the same path, or the same flag with any value."""
    if name in FLAG_VARIABLES:
        return next((old for old in reversed(items(name, text)) if old.split("=")[0] == item.split("=")[0]), None)
    return item if item in items(name, text) else None


def added(name: str, text: str, item: str, first: bool) -> str:
    """Return the variable's text with the item at its end or, with `first`, at its start. No item is repeated."""
    separator = " " if name in FLAG_VARIABLES else os.pathsep
    if first and item in items(name, text)[1:]:
        text = separator.join(old for old in text.split(separator) if old != item)
    if counterpart(name, text, item):
        return text
    return separator.join(filter(None, (item, text) if first else (text, item)))
