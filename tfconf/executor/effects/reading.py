from __future__ import annotations

from ..._records import NamedTuple


class Reading(NamedTuple):
    """An echo shows that someone has changed a setting, but not that it is in effect."""

    value: object
    is_evidence: bool


def seen(value: object) -> Reading:
    """In the thing that does the work."""
    return Reading(value, is_evidence=True)


def echo(value: object) -> Reading:
    """From a getter, a variable or a config, which repeat what they were told."""
    return Reading(value, is_evidence=False)
