"""Reads the manual's code blocks, so that tests can run its commands and check its samples."""

import re
from typing import NamedTuple

from .shell import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The manual installs tfconf from this address and this tag, and tells its reader to replace them.
ADDRESS = "https://example.com/tfconf.git"
TAG = re.search(rf"{ADDRESS}@([\w.]+)", (ROOT / "docs/install.md").read_text())[1]


class Block(NamedTuple):
    language: str
    text: str


def section(page, heading=None):
    """Returns a page of docs/, or the part of it from a heading up to the next one."""
    text = (ROOT / "docs" / page).read_text()
    return re.split(r"\n##+ ", text.split(f"# {heading}\n")[1])[0] if heading else text


def blocks(text):
    return [Block(*found) for found in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)]


def texts(text, language):
    return [block.text for block in blocks(text) if block.language == language]


def assert_shows(sample, output):
    """Checks that the output holds the sample. Spacing may differ, and "..." stands for any text."""
    parts = (re.escape(" ".join(part.split())) for part in sample.split("..."))
    assert re.search(".*?".join(parts), " ".join(output.split())), f"The manual has:\n{sample}\nBut we got:\n{output}"


def without_keras_home(command, home):
    """Returns the command with a home of its own in place of the tests' KERAS_HOME, which `capture` would list."""
    return f"env -u KERAS_HOME HOME={home} {command}"
