from __future__ import annotations

import argparse
import os
import sys

from .._text import counted
from ..profile import loader
from . import output


def run(arguments: argparse.Namespace) -> int:
    # A fault in a parent is named once, however many files extend it.
    problems = list(dict.fromkeys(found for file in arguments.files for found in loader.validate(file, os.environ)))
    failed = any(problem.severity == "error" for problem in problems)
    if arguments.json:
        output.problems(problems, as_json=True)
        return failed
    for problem in problems:  # bare file:line:col, which editors and CI can follow
        print(problem if problem.severity == "error" else f"warning: {problem}", file=sys.stderr)
    if not failed:
        print(f"{counted(len(arguments.files), 'profile')} valid")
    return failed
