"""Prints docs/footprint.md, from the table of other libraries' names."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfconf._boot import foreign, names  # noqa: F401  (importing the table fills the list of features)

_HEAD = """\
# See what tfconf touches

<!-- Made by: python docs/make_footprint.py > docs/footprint.md -->

TensorFlow has no hooks for its start, so tfconf wraps some of its functions, and a few of other libraries. This page
lists them all. It is made from the table from which tfconf installs them.

Every Python under a profile gets tfconf's environment variables, one import hook, and a check at exit. `tfconf apply`
also adds a folder to `PYTHONPATH`. The garbage collector is paused while TensorFlow is imported. Everything else
happens only when the table below says so.

If a release of a library lacks one of these names, the job goes on. The setting that needs the name is reported as
`failed`, with a warning, and only a strict job stops. Even if tfconf cannot follow TensorFlow's start at all, the
settings that are environment variables still hold, and one warning names the others.

## What it does, and when

A key in this table means that the profile sets that key, and a section means any of its keys.

| When | tfconf steps in to |
|---|---|"""
_NAMES_HEAD = """
## The names

tfconf puts a wrapper or a stand-in in the place of each name under "Replaces". It only calls, reads or sets those under
"Uses". They are listed because they are private to their library. A module has another path in some releases."""


def _when(feature: names.Feature) -> str:
    return ", ".join(filter(None, [*(f"`{key}`" for key in feature.keys), feature.when]))


def _heading(feature: names.Feature) -> str:
    return f"To {feature.purpose}"


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _cell(rows: list[names.Name], module: str, *, is_patch: bool) -> str:
    """Return the names of one kind in a module, each on a line of its own."""
    paths = [row.path for row in rows if row.modules[0] == module and row.is_patch == is_patch]
    return "<br>".join(f"`{path}`" if path else "The module itself" for path in dict.fromkeys(paths))


def _section(feature: names.Feature) -> Iterator[str]:
    yield f"\n### {_heading(feature)}\n\n| In the module | Replaces | Uses |\n|---|---|---|"
    for module in dict.fromkeys(row.modules[0] for row in feature.names):
        replaced, used = _cell(feature.names, module, is_patch=True), _cell(feature.names, module, is_patch=False)
        yield f"| `{module}` | {replaced} | {used} |"


def lines() -> Iterator[str]:
    yield _HEAD
    # The features that need no key come first, since any job may meet them.
    features = sorted(names.features, key=lambda feature: bool(feature.keys))
    for feature in features:
        yield f"| {_when(feature)} | [{feature.purpose}](#{_anchor(_heading(feature))}) |"
    yield _NAMES_HEAD
    for feature in features:
        yield from _section(feature)


if __name__ == "__main__":
    print(*lines(), sep="\n")
