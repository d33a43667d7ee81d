from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from .._errors import Problem, TfconfError, print_problem, problems_of
from . import output
from .arguments import parse

_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _run(parse(sys.argv[1:] if argv is None else argv))
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
        if isinstance(error, BrokenPipeError):
            return _BROKEN_PIPE
        subject = error.filename or ("the working folder" if isinstance(error, FileNotFoundError) else "the output")
        print_problem(Problem(f"cannot use {subject}: {error.strerror}; choose another, or repair it"))
        return 1


def _run(arguments: argparse.Namespace) -> int:
    becomes_command = arguments.name == "apply" and arguments.command and not arguments.dry_run
    if not sys.stdout and not becomes_command:
        print_problem(Problem("stdout is closed, so the result cannot be printed; send it to a file or /dev/null"))
        return 1
    if becomes_command:
        gc.disable()  # this interpreter is about to be replaced
    command = importlib.import_module(f".{arguments.name}_command", __package__)  # each imports only what it needs
    try:
        return int(command.run(arguments))
    except TfconfError as error:
        output.problems(problems_of(error), as_json=arguments.json)
        return 1
