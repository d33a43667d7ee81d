"""These commands describe a machine or plan for one, and change nothing.

They are `apply --dry-run`, `env`, `host`, and the part of `validate` that --host adds.
"""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence

from .._errors import Problem, TfconfError
from ..executor import report
from ..executor.command import inheritance
from ..executor.settle import settle
from ..host import description
from ..host.machine import Machine
from ..plan import planner, reach, trials
from ..plan.context import Context
from ..plan.gpu_choice import KEY
from ..plan.placement import Placement
from ..profile import host_file
from ..profile.setting import Settings
from . import exports, output, profiles

# These stand in for a command that is not known. It may be a launcher's worker, so what needs a rank stays undecided.
_ANY_PROGRAM = ["sh"]
_ANY_PYTHON_JOB = ["python"]


def print_dry_run(settings: Settings, warnings: list[Problem], arguments: argparse.Namespace) -> None:
    context = _context(settings, arguments.host, arguments.command)
    plan = settle(context).plan
    worker_contexts = context.seated()
    trials.check_files(plan)
    workers = [planner.share_of(rank, *settle(worker)) for rank, worker in enumerate(worker_contexts)]
    output.print_problems([*warnings, *plan.warnings, *reach.unreached_by_command(plan, context)])
    steps = report.planned_steps(plan)
    if arguments.json:
        data = report.of_dry_run(plan).as_data() | {"steps": [step._asdict() for step in steps]}
        if workers:
            data["workers"] = [worker._asdict() for worker in workers]
        output.print_json(data)
    else:
        tables = report.table_of_plan(plan), report.table_of_steps(steps), report.table_of_workers(workers)
        output.show(*tables, "A dry run: nothing was changed.")


def run_env(arguments: argparse.Namespace) -> int:
    settings, warnings = profiles.load(arguments.profile, arguments.set, for_another_host=bool(arguments.host))
    context = _context(settings, arguments.host, _ANY_PROGRAM)
    if context.value(KEY) == "free":
        message = "a lease is a lock, which variables cannot carry; use `tfconf apply PROFILE -- COMMAND`"
        raise TfconfError(settings[KEY].problem(KEY, message))
    plan = settle(context).plan
    trials.check_files(plan)
    problems = [*warnings, *plan.warnings, *reach.unreached(plan, through_exec=False)]
    output.print_problems(problems)
    if arguments.json:
        output.print_json({"variables": plan.variables, "problems": output.as_data(problems)}, with_secrets=True)
    else:
        script = "".join(f"{line}\n" for line in exports.lines(plan, context.inherited))
        sys.stdout.buffer.write(os.fsencode(script))  # Bytes let any value reach the shell unchanged.
    return 0


def run_host(arguments: argparse.Namespace) -> int:
    host = description.of(inheritance().context({}).machine)
    if arguments.json:
        output.print_json(description.as_written(host))
    else:
        output.print_yaml(host_file.to_yaml(description.as_written(host)))
    return 0


class HostCheck:
    """This class checks profiles against the machines in host files, for `validate --host`."""

    def __init__(self, paths: list[str]) -> None:
        self.file_problems: list[Problem] = []
        self._machines = {}
        for path in paths:
            try:
                self._machines[path] = _read_machine(path)
            except TfconfError as error:
                self.file_problems += error.problems

    def problems(self, profile: str, settings: Settings) -> Iterator[Problem]:
        """Yield the errors and warnings that the profile would meet on each machine."""
        for path, machine in self._machines.items():
            context = Context(settings, machine, Placement(), {}, _ANY_PYTHON_JOB)
            # Only its card can make one worker fail and not another, so one worker for each card is enough.
            worker_contexts = context.seated(at_most=max(1, len(machine.driver.cards or [])))
            problems = [problem for one in [context, *worker_contexts] for problem in _planning_problems(one)]
            for problem in problems:
                # An error in a built-in or a shared base must name the profile that it stops.
                is_in_another_file = problem.severity == "error" and not profile.endswith(problem.file or profile)
                where = f"for {profile}, on {path}" if is_in_another_file else f"on {path}"
                yield problem._replace(message=f"{problem.message} ({where})")


def _planning_problems(context: Context) -> list[Problem]:
    try:
        warnings = settle(context).plan.warnings
    except TfconfError as error:
        return error.problems
    kernel_warnings = planner.kernel_warnings(context.cards or [], context.machine)
    return [*warnings, *(Problem(text).as_warning() for text in kernel_warnings)]


def _context(settings: Settings, host_path: str | None, command: Sequence[str]) -> Context:
    """Return the planner's context for the machine in the host file, or for this machine if there is no file."""
    if host_path:
        return Context(settings, _read_machine(host_path), Placement(), {}, command)
    return inheritance().context(settings, command)


def _read_machine(host_path: str) -> Machine:
    return description.machine_from(host_file.read(host_path))
