"""Merges the profiles that one `extends` names, and notices where a base that they share undoes one of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from .._text import shown
from .settings import Setting, Settings, merge


def merged(parents: Sequence[Settings]) -> Settings:
    settings: Settings = {}
    for parent in parents:
        merge(settings, parent)
    settings.pop("description", None)
    return settings


def undone(parents: Sequence[Settings], ancestors: Mapping[str, set[str]]) -> Iterator[tuple[str, str]]:
    """Each key that one parent changed from a base and a later one brings back from it, with a message.

    `ancestors` has the files that each file extends, directly or not.
    """
    if len(parents) < 2:
        return
    for key, winner in merged(parents).items():
        for lost in reversed([parent[key] for parent in parents if key in parent]):
            if winner.source in ancestors.get(lost.source, ()) and _replaces(winner, lost):
                cause = f"{key}: {shown(lost.value)} from {lost.origin} is undone by {shown(winner.value)}"
                cause += f" from {winner.origin}, which a later profile in this list brings in again"
                yield key, f"{cause}; set the key here, or list the profile that changes it last"
                break


def _replaces(winner: Setting, lost: Setting) -> bool:
    if isinstance(winner.value, dict) and isinstance(lost.value, dict):  # mappings merge, entry by entry
        return any(winner.value.get(name, item) != item for name, item in lost.value.items())
    return bool(winner.value != lost.value)
