"""This module is the entry point of the `tfconf` command. usage.py has each command's flags and help."""

import argparse
import contextlib
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn, TextIO

from .. import __version__
from .._errors import Problem, TfconfError, print_problem, say
from .._slips import did_you_mean, likely_meant, suggestion
from .._text import fitted, printable
from ..profile.secrets import masked_arguments
from . import output
from .usage import ABOUT, COMMANDS, FIRST_STEP, FLAGS, SCORES, USAGES_WITH_A_JOB

# A shell gives these exit codes for SIGINT, SIGPIPE and a mistake in the usage.
_INTERRUPTED = 130
_BROKEN_PIPE = 141
_WRONG_USAGE = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    words = sys.argv[1:] if argv is None else argv
    code: object = 1
    try:
        return (code := _exit_code_of(words))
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
    try:
        return _function_of(arguments.name)(arguments)
    except TfconfError as error:
        output.print_problems(error.problems, as_json=arguments.json)
        return 1


def _function_of(command: str) -> Callable[[argparse.Namespace], int]:
    """Import only the code that this command needs."""
    if command == "apply":
        from .apply_command import run_apply as run
    elif command == "doctor":
        from .doctor.command import run_doctor as run
    elif command == "tune":
        from .tune.command import run_tune as run
    elif command == "capture":
        from .capture.command import run_capture as run
    elif command == "status":
        from .status_command import run_status as run
    elif command in ("env", "host"):
        from .planning_commands import run_env, run_host

        return run_env if command == "env" else run_host
    else:
        from .reading_commands import run_list, run_schema, run_show, run_validate

        return {"validate": run_validate, "show": run_show, "list": run_list, "schema": run_schema}[command]
    return run


class _Parser(argparse.ArgumentParser):
    """This parser fits to the terminal what argparse prints as it is: our own usage lines, examples and errors."""

    def format_usage(self) -> str:
        return _fitted_lines(super().format_usage(), sys.stderr)

    def format_help(self) -> str:
        return _fitted_lines(super().format_help(), sys.stdout)

    def error(self, message: str) -> NoReturn:
        say(self.format_usage() + fitted(printable(f"{self.prog}: error: {message}"), sys.stderr, "error"))
        self.exit(_WRONG_USAGE)


def _fitted_lines(text: str, stream: TextIO) -> str:
    return "".join(f"{fitted(line, stream)}\n" for line in text.splitlines())


def _parser(first_word: str) -> tuple[_Parser, dict[str, _Parser]]:
    """Return the main parser, and the commands' parsers by name. If the first word is a command, only it gets one."""
    # Abbreviations are off, since a new flag could break one in use.
    parser = _Parser(prog="tfconf", description=ABOUT, epilog=FIRST_STEP, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tfconf {__version__}")
    parser.set_defaults(json=False)
    subparsers = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")
    for name in [first_word] if first_word in COMMANDS else COMMANDS:
        summary, example = COMMANDS[name]
        subparsers.add_parser(
            name,
            help=summary,
            description=summary,
            usage=USAGES_WITH_A_JOB.get(name),
            epilog=f"example:\n  {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        _add_flags(name, subparsers.choices[name])
    return parser, subparsers.choices


def _add_flags(command: str, parser: _Parser) -> None:
    scores = parser.add_mutually_exclusive_group() if command == "tune" else parser
    for commands, flag, options in FLAGS:
        if command in commands.split():
            (scores if flag in SCORES else parser).add_argument(flag, **options)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Parse the command line. For a command that runs a job, all after the first `--` becomes `command`, unchanged."""
    parser, commands = _parser(argv[0] if argv else "")
    if not argv:
        parser.exit(_WRONG_USAGE, parser.format_help())
    if argv[0] not in (*COMMANDS, "-h", "--help", "--version"):
        [word] = masked_arguments(argv[:1])
        parser.error(f"unknown command {word!a}; {suggestion(word, [*COMMANDS, '--help', '--version'])}")
    has_separator = "--" in argv and argv[0] in USAGES_WITH_A_JOB
    cut = argv.index("--") if has_separator else len(argv)
    arguments, unknown = parser.parse_known_args(argv[:cut])
    arguments.command = list(argv[cut + 1 :])
    usage_error = commands[arguments.name].error
    if unknown:
        usage_error(_complaint_about(list(masked_arguments(unknown)), arguments))
    if not arguments.command and (has_separator or arguments.name in ("tune", "capture")):
        usage_error("give a command after --")
    if arguments.name == "apply" and arguments.host is not None and not arguments.dry_run:
        usage_error("--host needs --dry-run, since a job can run only here")
    if arguments.name == "capture" and arguments.allow and not arguments.stop_early:
        usage_error("--allow needs --stop-early, since the job is otherwise kept from nothing")
    return arguments


def _complaint_about(unknown: list[str], arguments: argparse.Namespace) -> str:
    """Say what to do about the words that the command does not take."""
    flag = unknown[0].partition("=")[0]
    flags = [name for commands, name, _ in FLAGS if arguments.name in commands.split() and name.startswith("-")]
    if flag.startswith("-") and (meant := likely_meant(flag, [*flags, "--help"])):
        return f"unknown flag {flag}; {did_you_mean(meant)}"
    fix = f"see `tfconf {arguments.name} --help`"
    if (getattr(arguments, "profile", None) or "").endswith(","):
        fix = "put no space after the comma between two profiles"
    elif arguments.name in USAGES_WITH_A_JOB and not arguments.command:
        fix = f"put -- before a command to run, or {fix}"
    return f"unrecognized arguments: {' '.join(map(ascii, unknown))}; {fix}"
