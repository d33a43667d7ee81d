from __future__ import annotations

import argparse

from ..profile import schema


def run(arguments: argparse.Namespace) -> int:
    print(schema.text(), end="")
    return 0
