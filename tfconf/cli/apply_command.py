from __future__ import annotations

import argparse
import shlex
import sys

from .._errors import Problem, TfconfError
from .._text import printable
from ..entry import command
from ..plan.planner import make_plan
from ..profile.settings import Settings
from . import output, profiles

_CANNOT_RUN, _NOT_FOUND = 126, 127


def run(arguments: argparse.Namespace) -> int:
    outer = command.inheritance().outer
    restarted = bool(outer and outer.restarted)
    if outer and restarted:
        settings, warnings = outer.settings, list[Problem]()
    else:
        settings, warnings = profiles.load(arguments.profile, arguments.set, for_another_host=bool(arguments.host))
    if arguments.dry_run:
        _dry_run(settings, warnings, arguments)
    elif arguments.command:
        try:
            command.become(arguments.command, settings, warnings)
        except OSError as error:
            message = f"cannot run {arguments.command[0]}: {error.strerror}; check its name, its permissions and PATH"
            output.problems([Problem(message)], as_json=arguments.json)
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
    else:
        if not restarted:
            command.restart_if_needed(settings, warnings)
        return _apply_here(settings, warnings, arguments)
    return 0


def _dry_run(settings: Settings, warnings: list[Problem], arguments: argparse.Namespace) -> None:
    from ..plan import each_worker, reach
    from ..preflight import trials
    from ..report import snapshot, table
    from . import machines

    context = machines.context(settings, arguments.host, arguments.command)
    plan, seated = make_plan(context), each_worker.seated(context)
    trials.check_files(plan)
    workers = list(map(each_worker.share_of, seated))
    output.problems([*warnings, *plan.warnings, *reach.unreached_by_command(plan, context)])
    planned, steps = snapshot.of_dry_run(plan), snapshot.planned_steps(plan)
    if arguments.json:
        data = planned.as_data() | {"steps": [step._asdict() for step in steps]}
        output.print_json(data | ({"workers": [worker._asdict() for worker in workers]} if workers else {}))
    else:
        parts = table.of_snapshot(planned), table.of_steps(steps), table.of_workers(workers)
        print(*filter(None, parts), "A dry run: nothing was changed.", sep="\n\n")


def _apply_here(settings: Settings, warnings: list[Problem], arguments: argparse.Namespace) -> int:
    from ..entry import api
    from ..executor import session
    from ..report import table

    with output.stdout_to_stderr():
        try:
            api.configure_and_import(settings, warnings, session.Caller(show_report=lambda _: None))  # printed below
            sys.modules["tensorflow"].config.list_logical_devices()
        except TfconfError:
            raise
        except Exception as error:
            raise TfconfError(
                f"TensorFlow failed to start: {type(error).__name__}: {error}; try `tfconf doctor`"
            ) from None
        seen = session.current().snapshot()
    if arguments.json:
        output.print_json(seen.as_data())
    else:
        words = [*filter(None, [arguments.profile]), *(word for one in arguments.set for word in ("--set", one))]
        form = printable(shlex.join(["tfconf", "apply", *words, "--", "python", "train.py"]))
        print(
            table.of_snapshot(seen),
            f"These settings ended with this process. To run a job under them: {form}",
            sep="\n\n",
        )
    return 0
