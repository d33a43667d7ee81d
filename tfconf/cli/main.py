from __future__ import annotations

import importlib
import io
import os
import sys
from collections.abc import Sequence

from .._errors import TfconfError, problems_of
from . import output
from .arguments import parse

_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parse(sys.argv[1:] if argv is None else argv)
    command = importlib.import_module(f".{arguments.name}_command", __package__)  # each imports only what it needs
    try:
        try:
            return int(command.run(arguments))
        except TfconfError as error:
            output.problems(problems_of(error), as_json=arguments.json)
            return 1
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
        return _BROKEN_PIPE
