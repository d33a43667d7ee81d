from __future__ import annotations

import argparse
import os
import sys

from .._errors import TfconfError
from ..plan import reach
from ..plan.gpu_choice import KEY
from ..plan.planner import make_plan
from ..preflight import trials
from ..report import exports
from . import machines, output, profiles

_ANY_PROGRAM = ["sh"]


def run(arguments: argparse.Namespace) -> int:
    settings, warnings = profiles.load(arguments.profile, arguments.set, for_another_host=bool(arguments.host))
    context = machines.context(settings, arguments.host, _ANY_PROGRAM)
    if context.value(KEY) == "free":
        message = "a lease is a lock, which variables cannot carry; use `tfconf apply PROFILE -- COMMAND`"
        raise TfconfError(settings[KEY].problem(KEY, message))
    plan = make_plan(context)
    trials.check_files(plan)
    problems = [*warnings, *plan.warnings, *reach.unreached(plan, through_exec=False)]
    output.problems(problems)
    if arguments.json:
        output.print_json({"variables": plan.variables, "problems": output.as_data(problems)})
    else:  # as bytes, so that any value comes back as it was
        sys.stdout.buffer.write(os.fsencode("".join(f"{line}\n" for line in exports.lines(plan, context.inherited))))
    return 0
