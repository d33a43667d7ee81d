from __future__ import annotations

import argparse
import shlex

from .._errors import Problem, TfconfError, print_problem
from .._text import printable, table
from ..executor import command
from ..plan.planner import make_plan
from ..profile.settings import Settings
from . import output, profiles

_CANNOT_RUN, _NOT_FOUND = 126, 127


def run(arguments: argparse.Namespace) -> int:
    outer = command.inheritance().outer
    restarted = bool(outer and outer.restarted)
    settings, warnings = (
        (outer.settings, []) if outer and restarted else profiles.load(arguments.profile, arguments.set)
    )
    if arguments.dry_run:
        _dry_run(settings, warnings, arguments)
    elif arguments.command:
        try:
            command.become(arguments.command, settings, warnings, print_problem)
        except OSError as error:
            message = f"cannot run {arguments.command[0]}: {error.strerror}; check its name, its permissions and PATH"
            output.problems([Problem(message)], as_json=arguments.json)
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
    else:
        if not restarted:
            command.restart_if_needed(settings, warnings, print_problem)
        return _apply_here(settings, warnings, arguments)
    return 0


def _dry_run(settings: Settings, warnings: list[Problem], arguments: argparse.Namespace) -> None:
    from ..executor import report, trials

    plan = make_plan(command.inheritance().context(settings, arguments.command))
    trials.check_files(plan)
    output.problems([*warnings, *plan.warnings])
    data = report.foresee(plan)
    if arguments.json:
        output.print_json(data)
        return
    rows = [("BY", "SETTING", "ROUTE", "STEP")]
    for step in data["steps"]:
        rows.append(
            (step["deadline"], step["key"], "needs Python" if step["needs_python"] else "any program", step["step"])
        )
    print(report.as_text(data), *([table(rows)] if rows[1:] else []), "A dry run: nothing was changed.", sep="\n\n")


def _apply_here(settings: Settings, warnings: list[Problem], arguments: argparse.Namespace) -> int:
    from ..executor import api, report, session

    with output.stdout_to_stderr():
        try:
            result = api.configure_and_import(settings, warnings)
            running = session.current()
            running.pending = [(key, step) for key, step in running.pending if step.action != "report"]  # printed below
            running.live.tf.config.list_logical_devices()
        except TfconfError:
            raise
        except Exception as error:
            raise TfconfError(
                f"TensorFlow failed to start: {type(error).__name__}: {error}; try `tfconf doctor`"
            ) from None
        data = result.to_dict()
    if arguments.json:
        output.print_json(data)
    else:
        words = [*filter(None, [arguments.profile]), *(word for one in arguments.set for word in ("--set", one))]
        form = printable(shlex.join(["tfconf", "apply", *words, "--", "python", "train.py"]))
        print(
            report.as_text(data), f"These settings ended with this process. To run a job under them: {form}", sep="\n\n"
        )
    return 0
