"""These commands describe a machine or plan for one, and change nothing.

They are `apply --dry-run`, `env`, `host`, and the part of `validate` that --host adds.
"""

import argparse
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence

from .._errors import Problem, TfconfError
from ..executor import report
from ..executor.command import inheritance, refuse_to_share_without_limit, unreached, unreached_by_command
from ..executor.settle import settle
from ..host.machine import describe_host, host_as_written, machine_from
from ..plan import planner, strict, trials
from ..plan.context import Context
from ..plan.gpu_choice import KEY
from ..plan.placement import Placement, WorkerShare
from ..profile import host_file
from ..profile.setting import Settings
from . import output, profiles

# These stand in for a command that is not known. It may be a launcher's worker, so what needs a rank stays undecided.
_ANY_PROGRAM = ["sh"]
_ANY_PYTHON_JOB = ["python"]
# Only the keys that begin with these decide a worker's share, or can fail for one worker and not for another.
_KEYS_OF_A_SHARE = ("env.", "gpus.", "memory.limit", "memory.split", "threads.affinity", "threads.intra_op")

# An unquoted `eval $(...)` joins the lines, so an `unset` swallows the rest, and blanks in a value are lost.
# Joined, these two lines stop the shell before it changes anything. Apart, they leave no trace.
_REFUSAL_OF_JOINED_LINES = [
    "export __TFCONF_QUOTED=__TFCONF_QUOTED",
    'unset "${__TFCONF_QUOTED?put double quotes around the substitution of tfconf env}"',
]


def print_dry_run(settings: Settings, warnings: list[Problem], arguments: argparse.Namespace) -> None:
    context = _context(settings, arguments.host, arguments.command)
    plan = settle(context).plan
    refuse_to_share_without_limit(context)
    trials.check_files(plan)
    workers = list(_workers_shares(context))
    output.print_problems([*warnings, *plan.warnings, *unreached_by_command(plan, context)])
    steps = report.planned_steps(plan)
    if arguments.json:
        data = report.of_dry_run(plan).as_data() | {"steps": [step._asdict() for step in steps]}
        if workers:
            data["workers"] = [worker._asdict() for worker in workers]
        output.print_json(data)
    else:
        tables = report.table_of_plan(plan), report.table_of_steps(steps), report.table_of_workers(workers)
        output.show(*tables, "A dry run: nothing was changed.")


def _workers_shares(context: Context) -> Iterator[WorkerShare]:
    """Yield what each of `workers.count` workers would get. Only the first needs a plan for all of the settings."""
    of_a_share = {key: setting for key, setting in context.settings.items() if key.startswith(_KEYS_OF_A_SHARE)}
    for rank, worker in enumerate(context.seated()):
        yield planner.share_of(rank, *settle(worker.replaced(settings=of_a_share) if rank else worker))


def run_env(arguments: argparse.Namespace) -> int:
    settings, warnings = profiles.load(arguments.profile, arguments.set, for_another_host=bool(arguments.host))
    context = _context(settings, arguments.host, _ANY_PROGRAM)
    if context.value(KEY) == "free":
        message = "a lease is a lock, which variables cannot carry; use `tfconf apply PROFILE -- COMMAND`"
        raise TfconfError(settings[KEY].problem(KEY, message))
    plan = settle(context).plan
    trials.check_files(plan)
    problems = [*warnings, *plan.warnings, *strict.insist(settings, unreached(plan, through_exec=False))]
    output.print_problems(problems)
    if arguments.json:
        data = {"variables": plan.variables, "problems": [problem.as_data() for problem in problems]}
        output.print_json(data, with_secrets=True)
    else:
        script = "".join(f"{line}\n" for line in _shell_lines(plan.variables))
        sys.stdout.buffer.write(os.fsencode(script))  # Bytes let any value reach the shell unchanged.
    return 0


def run_host(arguments: argparse.Namespace) -> int:
    host = host_as_written(describe_host(inheritance().context({}).machine))
    if arguments.json:
        output.print_json(host)
    else:
        output.print_yaml(host_file.to_yaml(host))
    return 0


def problems_on_hosts(loaded: Mapping[str, Settings], host_paths: list[str]) -> Iterator[Problem]:
    """Yield the errors and warnings that each profile would meet on the machine of each host file."""
    for path in host_paths:
        try:
            machine = machine_from(host_file.read(path))
        except TfconfError as error:
            yield from error.problems
            continue
        for profile, settings in loaded.items():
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
    if host_path is not None:
        return Context(settings, machine_from(host_file.read(host_path)), Placement(), {}, command)
    return inheritance().context(settings, command)


def _shell_lines(variables: Mapping[str, str | None]) -> list[str]:
    """Return the variables as lines for sh, bash or zsh to evaluate."""
    result = [
        f"unset {name}" if value is None else f"export {name}={_shell_quoted(value)}"
        for name, value in variables.items()
    ]
    can_be_joined = all(re.fullmatch(r"export [^\s']+", line) for line in result)
    return result if can_be_joined else [*_REFUSAL_OF_JOINED_LINES, *result]


def _shell_quoted(value: str) -> str:
    """Quote a value for the shell. `shlex.quote` would leave `=ls` bare, which zsh expands to that command's path."""
    if re.fullmatch(r"[A-Za-z0-9_./,:+-]+", value):
        return value
    return "'" + value.replace("'", "'\"'\"'") + "'"
