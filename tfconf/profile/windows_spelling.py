"""This module notices text that is typed as on Windows, and will not mean what its author intended."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from .._text import quoted

BACKSLASH_FIX = "in double quotes a backslash starts an escape, so write the path in single quotes or with / instead"
_VARIABLE = r"%([A-Za-z_]\w{2,})%"  # A shorter name is more likely part of a date's format or of a URL.
_MADE_BY_AN_ESCAPE = "[\a\b\t\n\v\f\r\x1b\x85\xa0\u2028\u2029]"
_STARTS_AS_PATH = rf"[A-Za-z]:(?:[\\/]|{_MADE_BY_AN_ESCAPE})|{_VARIABLE}(?:[\\/;]|{_MADE_BY_AN_ESCAPE}|$)"


def path_warnings(path: str) -> Iterator[str]:
    """Yield the warnings about a path, as it was typed."""
    for name in re.findall(_VARIABLE, path):
        yield f'"%{name}%" stays as typed in a path; write ${{{name}}} to expand it'
    if re.search(_MADE_BY_AN_ESCAPE, path):
        yield _about_escapes(path)
    elif os.name != "nt" and re.match(r"[A-Za-z]:[\\/]", path):
        yield f"{quoted(path)} names a drive only on Windows, and here it is a relative path; use ~ or ${{NAME}}"
    elif os.name != "nt" and "\\" in path:
        yield f"a backslash separates folders only on Windows, and here it is part of a name in {quoted(path)}; write /"


def text_warnings(text: str) -> Iterator[str]:
    """Yield the warnings about a variable's text. It may be anything, so only what starts as a path does is judged."""
    if re.match(_STARTS_AS_PATH, text):
        for name in re.findall(_VARIABLE, text):
            yield f"\"%{name}%\" stays as typed; to expand it, give the value as {{path: '${{{name}}}/...'}}"
        if re.search(_MADE_BY_AN_ESCAPE, text):
            yield _about_escapes(text)


def _about_escapes(path: str) -> str:
    return f"{quoted(path)} holds a tab or another invisible character; {BACKSLASH_FIX}"
