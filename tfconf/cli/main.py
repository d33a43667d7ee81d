"""This module is the entry point of the `tfconf` command."""

import argparse
import contextlib
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from .._errors import Problem, TfconfError, print_problem
from . import output
from .arguments import parse

# A shell gives these exit codes for SIGINT and SIGPIPE.
_INTERRUPTED = 130
_BROKEN_PIPE = 141

# Each command names its module and function, so that only the command that runs is imported.
_COMMANDS = {
    "apply": ("apply_command", "run"),
    "validate": ("reading_commands", "run_validate"),
    "show": ("reading_commands", "run_show"),
    "list": ("reading_commands", "run_list"),
    "schema": ("reading_commands", "run_schema"),
    "env": ("planning_commands", "run_env"),
    "host": ("planning_commands", "run_host"),
    "doctor": ("doctor.command", "run"),
    "status": ("status_command", "run"),
    "capture": ("capture.command", "run"),
    "tune": ("tune.command", "run"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    words = sys.argv[1:] if argv is None else argv
    code: object = 1
    try:
        code = result = _exit_code_of(words)
        return result
    except SystemExit as stop:  # argparse has printed the help, or a mistake in the usage.
        code = stop.code
        raise
    finally:
        if code and words and words[0] == "env" and "--json" not in words:
            _make_eval_fail()


def _make_eval_fail() -> None:
    """Print a line that fails. `eval "$(tfconf env)"` drops our exit code, and the script would go on unconfigured."""
    with contextlib.suppress(OSError):
        if not os.isatty(1):
            os.write(1, b"false  # tfconf env failed\n")


def _exit_code_of(words: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _run(parse(words))
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Otherwise Python reports the error again as it exits.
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
        gc.disable()  # This interpreter is about to be replaced, so collecting garbage would waste time.
    module_name, function_name = _COMMANDS[arguments.name]
    run = getattr(importlib.import_module(f".{module_name}", __package__), function_name)
    try:
        return int(run(arguments))
    except TfconfError as error:
        output.print_problems(error.problems, as_json=arguments.json)
        return 1
