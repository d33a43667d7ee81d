from __future__ import annotations

import argparse
import sys

from ..profile.loaded import Profile
from . import output, profiles


def run(arguments: argparse.Namespace) -> int:
    settings, warnings = profiles.load(arguments.profile, arguments.set)
    output.problems(warnings)
    if arguments.json:
        output.print_json(Profile(settings).to_dict())
    else:
        sys.stdout.buffer.write(f"{Profile(settings)}\n".encode())  # UTF-8 in any locale, so that it loads again
    return 0
