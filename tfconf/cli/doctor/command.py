"""`tfconf doctor` examines this machine for a profile, and prints the facts and problems.

It shows only the variables that affect TensorFlow.
"""

import argparse
import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from ... import __version__
from ..._errors import Problem, TfconfError
from ..._text import Table, counted, quoted
from ...executor import command
from ...executor.settle import settle
from ...host import cpus, installed, mask, nvml, processes, programs
from ...host.launchers import Worker
from ...host.trial_child import Reply
from ...plan import presets, trials
from ...plan.context import Budget, Context, cpu_budget
from ...plan.decision import CannotApply, Plan
from .. import output, profiles
from . import cuda_errors, findings
from .rehearsal import NOT_TRIED, NeededLibrary, rehearse, survey_libraries

Data = dict[str, Any]
_INSTRUCTION_SETS = r"avx2?|fma|avx512f|avx512_(vnni|bf16|fp16)|avx_vnni|amx_(bf16|int8)|asimd|sve2?|bf16"


def run_doctor(arguments: argparse.Namespace) -> int:
    python = _interpreter(arguments.python) if arguments.python else None
    try:
        settings, problems = profiles.load(arguments.profile)
    except TfconfError as error:  # The machine is examined even if the profile is invalid.
        settings, problems = {}, error.problems
    facts, found = _examine(command.inheritance().context(settings, python=python))
    facts = {"profile": arguments.profile or os.environ.get("TFCONF_PROFILE") or "default", **facts}
    problems = sorted([*problems, *found], key=lambda problem: problem.severity)
    failed = any(problem.severity == "error" for problem in problems)

    if arguments.json:
        output.print_json({"problems": [problem.as_data() for problem in problems], "facts": facts})
    else:
        output.show(Table((), list(_overview_rows(facts))), _library_table(facts), problems or "No problem found.")
    return 1 if failed else 0


def _interpreter(path: str) -> programs.Interpreter:
    """Return the interpreter that --python names, which may also be an environment's folder."""
    executable = programs.python_in(path) if os.path.isdir(path) else programs.find(path, os.environ)
    if executable and (found := programs.query_interpreter(os.path.abspath(executable), os.environ)):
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
    if driver["library"]:
        yield "", cuda_errors.described(driver["library"])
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


def _examine(context: Context) -> tuple[Data, list[Problem]]:
    """Return the facts about the machine, as `--json` prints them, and the problems that the profile would meet."""
    plan, problems = _try_profile(context)
    rehearsal, failure = rehearse(context, plan) if context.machine.tensorflow else (NOT_TRIED, None)
    problems += [Problem(failure)] if failure else []
    libraries = []
    with contextlib.suppress(CannotApply, TfconfError):  # Planning has already reported the same error.
        libraries = list(survey_libraries(context, plan, rehearsal))
    problems += findings.of_installation(context, rehearsal)
    problems += findings.of_gpus(context, libraries, rehearsal)
    problems += findings.of_unknown_variables(context, rehearsal.mapped)
    worker, budget = None, None
    try:
        worker, budget = context.worker, cpu_budget(context.machine, context.placement, None)
        problems += findings.of_threads(context, plan, processes.thread_limits("/")) if plan else []
    except TfconfError as error:
        problems += [problem.as_warning() for problem in error.problems if problem not in problems]
    return _facts(context, rehearsal, libraries, worker, budget), list(dict.fromkeys(problems))


def _try_profile(context: Context) -> tuple[Plan | None, list[Problem]]:
    """Return the plan, unless it cannot be made or fails a trial, and its problems."""
    problems: list[Problem] = []
    try:
        plan = settle(context).plan
        problems += plan.warnings
        trials.run(context, plan, plan.decisions.keys() - {"cluster.connect"}, set())  # No server is contacted.
    except TfconfError as error:
        return None, [*problems, *error.problems]
    return plan, problems


def _facts(
    context: Context, rehearsal: Reply, libraries: list[NeededLibrary], worker: Worker | None, budget: Budget | None
) -> Data:
    machine, cuda = context.machine, presets.cuda_major(context)
    libdevice = context.search.libdevice(cuda)
    builds = [one for one in installed.packages(machine.python.path) if one.name in installed.TENSORFLOW_PACKAGES]
    return {
        "tfconf": __version__,
        "python": {"version": machine.python.version, "executable": machine.python.executable},
        "platform": f"{machine.platform} {machine.architecture}",
        "hook_installed": findings.has_hook(machine),
        "tensorflow": _tensorflow_facts(context, rehearsal),
        "tensorflow_packages": [f"{one.name} {one.version}" for one in builds],
        "keras": findings.version_of("keras", machine),
        "tf_keras": findings.version_of("tf_keras", machine),
        "cpu": {
            "budget": budget.threads if budget else None,
            "reason": budget.reason if budget else None,
            "allowed": cpus.format_list(machine.cpus),
            "instruction_sets": sorted(filter(re.compile(_INSTRUCTION_SETS).fullmatch, machine.instruction_sets)),
        },
        "driver": {
            "version": machine.driver.version,
            "cuda": machine.driver.newest_cuda,
            "trouble": machine.driver.trouble or None,
            "found": machine.driver.is_installed,
            "library": rehearsal.cuda_start.library if rehearsal.cuda_start else None,
        },
        "cards": list(_card_facts(context)),
        "mask": context.environ.get(mask.VARIABLE),
        "launcher": worker._asdict() if worker else None,
        "libraries": [one._asdict() | {"copies": [copy._asdict() for copy in one.copies]} for one in libraries],
        "searched": context.search.described(),
        "libdevice": libdevice.path if libdevice else None,
        "ptxas": context.search.ptxas(cuda),
    }


def _card_facts(context: Context) -> Iterator[Data]:
    machine, build = context.machine, context.machine.tensorflow
    if not (cards := machine.driver.cards):
        return
    allowed = [gpu.card for gpu in context.allowed_gpus or []]
    for nvml_card, card in zip(cards, nvml.with_cuda_facts(cards, machine.cuda_order), strict=True):
        yield {
            "index": card.number,
            "card": card.name,
            "uuid": card.uuid,
            "memory": card.total_mib,
            "used": card.used_mib,
            "visible": nvml_card in allowed and not card.withheld,
            "reserved": card.reserved_mib,
            "usable": card.usable_mib,
            "capability": installed.dotted(card.capability) if card.capability else None,
            "mode": card.mode,
            "display_only": card.display_only,
            "has_kernels": build.has_kernels_for(card.capability) if build else None,
            "trouble": card.trouble or None,
        }


def _tensorflow_facts(context: Context, rehearsal: Reply) -> Data | None:
    build = context.machine.tensorflow
    if not build:
        return None
    return {
        "version": rehearsal.version or build.version,
        "folder": build.folder,
        "cuda_build": build.cuda,
        "cuda": installed.dotted(build.needs.get("cuda-runtime", ())[:2]) or None,
        "cudnn": installed.dotted(build.needs.get("cudnn", ())[:2]) or None,
        "kernels": list(build.kernels),
        "imports": not rehearsal.failure,
        "gpus": rehearsal.gpus,
    }
