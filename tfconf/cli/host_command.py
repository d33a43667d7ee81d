from __future__ import annotations

import argparse
import sys

from ..entry.command import inheritance
from ..host import description
from ..profile import host_file, host_spelling
from . import output


def run(arguments: argparse.Namespace) -> int:
    host = description.of(inheritance().context({}).machine)
    if arguments.json:
        output.print_json(host_spelling.as_written(host))
    else:
        sys.stdout.buffer.write(host_file.to_yaml(host).encode())  # UTF-8 in any locale, so that it reads back
    return 0
