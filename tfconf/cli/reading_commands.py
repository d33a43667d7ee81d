"""These commands only read profiles: `validate`, `show`, `list` and `schema`."""

import argparse
import os
import sys

from .._errors import Problem, TfconfError, say
from .._text import Table, counted, fitted
from ..profile import loader, schema
from ..profile.loaded import Profile
from ..profile.paths import available_profiles, label_of
from ..profile.reader import ProfileReader, SeenFiles
from ..profile.setting import value_of
from . import output, profiles


def run_validate(arguments: argparse.Namespace) -> int:
    count, problems = _validate(arguments.files, arguments.host)
    failed = any(problem.severity == "error" for problem in problems)
    if arguments.json:
        output.print_problems(problems, as_json=True)
    else:
        for problem in problems:  # An error starts with file:line:col, so that editors and CI can link to it.
            line = str(problem) if problem.severity == "error" else f"warning: {problem}"
            say(fitted(line, sys.stderr, problem.severity))
        if not failed:
            print(f"{counted(count, 'profile')} valid")
    return 1 if failed else 0


def _validate(files: list[str], host_files: list[str]) -> tuple[int, list[Problem]]:
    """Return the number of profiles that these files and folders hold, and all their problems."""
    sources: list[str] = []
    problems: list[Problem] = []
    for file_or_folder in files:
        try:
            sources += loader.profiles_named(file_or_folder, os.environ)
        except TfconfError as error:
            problems += error.problems
    loaded, seen = {}, SeenFiles()
    for source in sources:
        settings, found = loader.load_alone(source, os.environ, seen)
        problems += found
        if settings:
            loaded[source] = settings
    if host_files:
        from .planning_commands import problems_on_hosts  # The planner is slow to import.

        problems += problems_on_hosts(loaded, host_files)
    return len(sources), list(dict.fromkeys(problems))  # A parent's problem counts once, however many files extend it.


def run_show(arguments: argparse.Namespace) -> int:
    settings, warnings = profiles.load(arguments.profile, arguments.set)
    output.print_problems(warnings)
    if arguments.json:
        output.print_json(Profile(settings).to_dict())
    else:
        output.print_yaml(f"{Profile(settings)}\n")
    return 0


def run_list(arguments: argparse.Namespace) -> int:
    rows = [(name, label_of(path), _description(path)) for name, path in available_profiles(os.environ).items()]
    output.show(Table(("NAME", "FILE", "DESCRIPTION"), rows, notes=1))
    return 0


def _description(path: str) -> str:
    """Return a profile's description on one line, or a note that the file cannot be used."""
    problems: list[Problem] = []
    try:
        settings = ProfileReader(os.environ, problems, allow_unset=True).own_settings(path)
    except TfconfError:
        return "(unreadable; `tfconf validate` says why)"
    if any(problem.severity == "error" for problem in problems):
        return "(invalid; `tfconf validate` says why)"
    return " ".join((value_of(settings, "description") or "").split())


def run_schema(arguments: argparse.Namespace) -> int:
    print(schema.text(), end="")
    return 0
