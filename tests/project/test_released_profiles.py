"""What was released keeps its meaning.

`released/VERSION/` holds that release's examples and built-ins. Beside each is what that release printed for
`tfconf show FOLDER/NAME.yaml --json`, run in `released/VERSION/`. Add a folder for a new release, and never edit one.
"""

import json
import re
from pathlib import Path

import pytest

RELEASED = Path(__file__).parent / "released"


def each(pattern):
    profiles = sorted(RELEASED.glob(pattern))
    assert profiles
    return pytest.mark.parametrize("profile", profiles, ids=lambda path: str(path.relative_to(RELEASED)))


def as_released(profile):
    return json.loads(profile.with_suffix(".json").read_text())["settings"]


def meaning(settings):
    """Each value and its origin. Lines may move inside today's built-ins."""
    return {key: (one["value"], re.sub(r"^(built-in .*):\d+$", r"\1", one["origin"])) for key, one in settings.items()}


def values(settings):
    return {key: one["value"] for key, one in settings.items() if key != "description"}


@each("*/*/*.yaml")
def test_a_released_file_means_the_same(sh, profile):
    release = profile.parent.parent
    result = sh.tfconf("show", profile.relative_to(release), "--json", cwd=release)
    assert meaning(result.json["settings"]) == meaning(as_released(profile))
    assert result.err == ""


@each("*/builtin/*.yaml")
def test_a_released_built_in_keeps_its_keys_and_values(sh, profile):
    assert values(sh.tfconf("show", profile.stem, "--json").json["settings"]) == values(as_released(profile))
