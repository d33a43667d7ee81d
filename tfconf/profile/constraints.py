"""The keywords of JSON Schema that narrow a type. They are checked here, since jsonschema would slow a job's start."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from .._records import NamedTuple


class Constraint(NamedTuple):
    applies_to: tuple[type, ...]
    holds: Callable[[Any, Any], object]  # takes the value and the keyword's argument
    wording: str


def _is_multiple(number: float, step: float) -> bool:
    quotient = Decimal(str(number)) / Decimal(str(step))
    return quotient == int(quotient)


def _not_shorter(value: Any, length: int) -> bool:
    return len(value) >= length


def _not_longer(value: Any, length: int) -> bool:
    return len(value) <= length


KEYWORDS = {
    "minimum": Constraint((int, float), operator.ge, "{} or more"),
    "exclusiveMinimum": Constraint((int, float), operator.gt, "above {}"),
    "maximum": Constraint((int, float), operator.le, "at most {}"),
    "exclusiveMaximum": Constraint((int, float), operator.lt, "below {}"),
    "multipleOf": Constraint((int, float), _is_multiple, "a multiple of {}"),
    "pattern": Constraint((str,), lambda text, pattern: re.search(pattern, text), "matching {}"),
    "minLength": Constraint((str,), _not_shorter, "of {} or more characters"),
    "maxLength": Constraint((str,), _not_longer, "of at most {} characters"),
    "minItems": Constraint((list,), _not_shorter, "needs {} or more items; add one, or write null to unset the key"),
    "maxItems": Constraint((list,), _not_longer, "takes at most {} items; remove some"),
    "uniqueItems": Constraint(
        (list,),
        lambda items, wanted: not wanted or len(set(map(repr, items))) == len(items),
        "has an item twice; name each one once",
    ),
    "minProperties": Constraint((dict,), _not_shorter, "needs {} or more entries; add one"),
    "maxProperties": Constraint((dict,), _not_longer, "takes at most {} entries; remove some"),
}


def broken(value: object, body: Mapping[str, Any]) -> Iterator[str]:
    """The wording of each constraint in `body` that `value` breaks."""
    for keyword, argument in body.items():
        constraint = KEYWORDS.get(keyword)
        if constraint and type(value) in constraint.applies_to and not constraint.holds(value, argument):
            yield constraint.wording.format(argument)


def described(body: Mapping[str, Any]) -> str:
    """The constraints of a number or a text, to follow its noun."""
    if body.keys() & KEYWORDS.keys() == {"minimum", "maximum"}:
        return f" from {body['minimum']} to {body['maximum']}"
    return "".join(
        f", {KEYWORDS[word].wording.format(argument)}" for word, argument in body.items() if word in KEYWORDS
    )
