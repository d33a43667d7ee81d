from __future__ import annotations

import argparse
import os

from .._errors import Problem, TfconfError, problems_of, say
from .._text import counted
from ..profile import loader
from . import output


def run(arguments: argparse.Namespace) -> int:
    profiles: list[str] = []
    problems: list[Problem] = []
    for source in arguments.files:
        try:
            profiles += loader.profiles_named(source, os.environ)
        except TfconfError as error:
            problems += problems_of(error)
    hosts = None
    if arguments.host:
        from .host_check import Hosts  # the planner is slow to import

        hosts = Hosts(arguments.host)
        problems += hosts.faults
    for profile in profiles:
        settings, found = loader.load_alone(profile, os.environ)
        problems += [*found, *(hosts.problems(profile, settings) if hosts and settings else ())]
    problems = list(dict.fromkeys(problems))  # a fault in a parent is named once, however many files extend it
    failed = any(problem.severity == "error" for problem in problems)
    if arguments.json:
        output.problems(problems, as_json=True)
        return failed
    for problem in problems:  # bare file:line:col, which editors and CI can follow
        say(str(problem) if problem.severity == "error" else f"warning: {problem}")
    if not failed:
        print(f"{counted(len(profiles), 'profile')} valid")
    return failed
