"""The one rule for when a word that tfconf does not know is a slip for one that it does."""

import re
from collections.abc import Iterable

from ._text import quoted

_SHORTEST_START = 3
_MOST_GUESSES = 3


def likely_meant(word: str, known: Iterable[str]) -> list[str]:
    """Return the names that the word is likely a slip for, whatever its case and punctuation. Often there are none.

    It may be the start of a name, or have a letter wrong, missing, added or out of place. A long word may have two.
    """
    typed = _letters(word)
    slips = {name: _slips_between(typed, _letters(name)) for name in known}
    likely = {name: count for name, count in slips.items() if count is not None}
    nearest = [name for name, count in likely.items() if count == min(likely.values())]
    return nearest if len(nearest) <= _MOST_GUESSES else []


def _letters(word: str) -> str:
    return re.sub(r"[-_. ]", "", word.lower())


def _slips_between(typed: str, name: str) -> int | None:
    """Return how many slips make the one text of the other, or None if the user more likely means something else."""
    if typed == name:
        return 0
    if len(typed) >= _SHORTEST_START and name.startswith(typed):
        return 1
    length = max(len(typed), len(name))
    most = 2 if length >= 10 else 1 if length >= 4 else 0
    # Another first letter or another number makes another word, as in cpu-dev and float64.
    has_other_digits = sorted(filter(str.isdigit, typed)) != sorted(filter(str.isdigit, name))
    if typed[:1] != name[:1] or abs(len(typed) - len(name)) > most or has_other_digits:
        return None
    import difflib

    count = length - sum(block.size for block in difflib.SequenceMatcher(None, typed, name).get_matching_blocks())
    return count if count <= most else None


def did_you_mean(names: Iterable[str]) -> str:
    """Return the question that offers these names, or "" if there are none."""
    offered = " or ".join(map(quoted, names))
    return offered and f"did you mean {offered}?"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return "did you mean ...?" for a likely slip, and otherwise list the names to choose from."""
    names = list(known)
    return did_you_mean(likely_meant(word, names)) or f"choose from {', '.join(names)}"
