"""`tfconf doctor` examines this machine for a profile, and prints the facts and problems."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator

from .._errors import TfconfError
from .._text import Table, counted, quoted
from ..doctor.examination import Data, examine
from ..entry import command
from ..host import interpreter, programs
from ..host.launchers import Worker
from ..profile import loader
from . import output, profiles


def run(arguments: argparse.Namespace) -> int:
    python = _interpreter(arguments.python) if arguments.python else None
    try:
        settings, problems = profiles.load(arguments.profile)
        problems += loader.schema_problems(settings)
    except TfconfError as error:  # The machine is examined even if the profile is invalid.
        settings, problems = {}, error.problems
    facts, found = examine(command.inheritance().context(settings, python=python))
    facts = {"profile": arguments.profile or os.environ.get("TFCONF_PROFILE") or "default", **facts}
    problems = sorted([*problems, *found], key=lambda problem: problem.severity)
    failed = any(problem.severity == "error" for problem in problems)

    if arguments.json:
        output.print_json({"problems": output.as_data(problems), "facts": facts})
    else:
        output.show(Table((), list(_overview_rows(facts))), _library_table(facts), problems or "No problem found.")
    return 1 if failed else 0


def _interpreter(path: str) -> interpreter.Interpreter:
    """Return the interpreter that --python names, which may also be an environment's folder."""
    executable = programs.python_in(path) if os.path.isdir(path) else programs.find(path, os.environ)
    if executable and (found := interpreter.query(os.path.abspath(executable), os.environ)):
        return found
    raise TfconfError(f"{path} is not a Python that runs; give --python the interpreter, such as .venv/bin/python")


def _overview_rows(facts: Data) -> Iterator[tuple[str, str]]:
    python, cpu, driver = facts["python"], facts["cpu"], facts["driver"]
    yield "tfconf", f"{facts['tfconf']}, on Python {python['version']} ({python['executable']}), {facts['platform']}"
    yield "Profile", facts["profile"]
    yield "Hook", "installed" if facts["hook_installed"] else "not installed"
    yield "TensorFlow", _describe_tensorflow(facts["tensorflow"])
    if len(facts["tensorflow_packages"]) > 1:
        yield "Packages", ", ".join(facts["tensorflow_packages"])
    keras = facts["keras"] or "not installed"
    yield "Keras", f"{keras}, tf-keras {facts['tf_keras']}" if facts["tf_keras"] else keras
    yield "CPU budget", f"{cpu['budget']}: {cpu['reason']}" if cpu["budget"] else "unknown"
    yield "Instructions", " ".join(cpu["instruction_sets"]) or "unknown"
    yield "Launcher", str(Worker(**facts["launcher"])) if facts["launcher"] else "none"
    if driver["version"]:
        yield "Driver", f"{driver['version']}, for CUDA up to {driver['cuda'] or 'an unknown version'}"
    else:
        yield "Driver", driver["trouble"] or "of an unknown version"
    for card in facts["cards"]:
        yield f"Card {card['index']}", _describe_card(card)
        if not card["trouble"]:
            yield "", _describe_abilities(card)
    yield "Mask", "CUDA_VISIBLE_DEVICES" + (" is unset" if facts["mask"] is None else f"={quoted(facts['mask'])}")
    if facts["cards"]:
        yield "XLA", f"libdevice: {facts['libdevice'] or 'not found'}; ptxas: {facts['ptxas'] or 'not found'}"


def _describe_card(card: Data) -> str:
    parts = [card["card"], card["uuid"]]
    if card["memory"]:
        parts.append(f"{card['used']} of {card['memory']} MiB in use")
    if card["trouble"]:
        parts.append(f"cannot be read ({card['trouble']})")
    if not card["visible"]:
        parts.append("hidden")
    return ", ".join(filter(None, parts))


def _describe_abilities(card: Data) -> str:
    kernels = {True: "this build has kernels for it", False: "this build has no kernels for it"}
    parts = [
        f"compute capability {card['capability'] or 'unknown'}",
        f"{card['mode']} mode",
        f"{card['usable']} MiB usable" if card["usable"] else "usable memory unknown",
        kernels.get(card["has_kernels"], "kernels unknown"),
    ]
    return ", ".join(parts) + (", a display card" if card["display_only"] else "")


def _describe_tensorflow(about: Data | None) -> str:
    if not about:
        return "not installed"
    build = None
    if about["cuda_build"] is False:
        build = "CPU-only build"
    elif about["cuda"]:
        build = f"for CUDA {about['cuda']} and cuDNN {about['cudnn']}"
    state = f"registers {counted(about['gpus'], 'GPU')}" if about["imports"] else "fails to import"
    return ", ".join(filter(None, [about["version"], build, state]))


def _library_table(facts: Data) -> Table:
    """Return a table of each library's copies. It leaves out CUDA's libraries if there is no driver to use them."""
    rows: list[tuple[str, ...]] = []
    for library in facts["libraries"]:
        if library["needed_by"] == "cuda" and not facts["driver"]["found"]:
            continue
        if not library["copies"]:
            rows.append((library["file"], "-", "missing" if library["required"] else "absent, optional", ""))
        for copy in library["copies"]:
            where = f"{copy['path']} ({copy['found_in']})" + (f": {copy['fault']}" if copy["fault"] else "")
            rows.append((library["file"], copy["version"] or "?", "wins" if copy["wins"] else "not used", where))
    return Table(("LIBRARY", "VERSION", "COPY", "WHERE"), rows, notes=1)
