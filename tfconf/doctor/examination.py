"""The facts and the problems. Of the environment, only what steers TensorFlow is shown."""

from __future__ import annotations

import contextlib
import platform
import re
from typing import Any

from .. import __version__
from .._errors import Problem, TfconfError, problems_of
from ..host import cpus, installed, mask
from ..plan import cpu_budget
from ..plan.context import Context
from ..plan.decision import CannotHold
from ..plan.planner import Plan, make_plan
from ..preflight import trials
from . import findings, libraries
from .rehearsal import Rehearsal, rehearse

Data = dict[str, Any]
_INSTRUCTION_SETS = r"avx2?|fma|avx512f|avx512_(vnni|bf16|fp16)|avx_vnni|amx_(bf16|int8)|asimd|sve2?|bf16"


def examine(context: Context) -> tuple[Data, list[Problem]]:
    machine = context.machine
    problems: list[Problem] = []
    plan: Plan | None = None
    try:
        planned = make_plan(context)
        problems += planned.warnings
        trials.run(
            context, planned, planned.decisions.keys() - {"cluster.connect"}, set()
        )  # a doctor connects to nothing
        plan = planned
    except TfconfError as error:
        problems += problems_of(error)

    seen = rehearse(context, plan) if machine.tensorflow else Rehearsal()
    found = []
    with contextlib.suppress(CannotHold, TfconfError):  # the plan has named it
        found = list(libraries.survey(context, plan, seen))
    problems += findings.of_installation(context, seen)
    problems += findings.of_gpus(context, found, seen)
    launcher, budget = None, None
    try:
        launcher = context.worker and context.worker._asdict()
        budget = cpu_budget.budget(machine, context.placement, None)
    except TfconfError as error:
        problems += [problem.as_warning() for problem in problems_of(error) if problem not in problems]

    libdevice = context.search.libdevice()
    cuda_version = machine.driver.cuda_version
    facts = {
        "tfconf": __version__,
        "python": {"version": platform.python_version(), "executable": machine.python.executable},
        "platform": f"{machine.platform} {machine.architecture}",
        "hook_installed": findings.has_hook(),
        "tensorflow": _tensorflow(context, seen),
        "tensorflow_packages": [f"{one.name} {one.version}" for one in findings.tensorflow_packages(machine)],
        "keras": findings.version_of("keras", machine),
        "tf_keras": findings.version_of("tf_keras", machine),
        "cpu": {
            "budget": budget and budget.threads,
            "reason": budget and budget.reason,
            "allowed": cpus.as_list(machine.cpus),
            "instruction_sets": sorted(filter(re.compile(_INSTRUCTION_SETS).fullmatch, machine.instruction_sets)),
        },
        "driver": {
            "version": machine.driver.version,
            "cuda": cuda_version and f"{cuda_version // 1000}.{cuda_version % 1000 // 10}",
            "trouble": machine.driver.trouble or None,
            "found": machine.driver.is_installed,
        },
        "cards": [
            {
                "index": card.number,
                "card": card.name,
                "uuid": card.uuid,
                "memory": card.total_mib,
                "used": card.used_mib,
                "visible": card in [gpu.card for gpu in context.allowed_gpus or []],
            }
            for card in machine.driver.cards or []
        ],
        "mask": context.environ.get(mask.VARIABLE),
        "launcher": launcher,
        "libraries": [one._asdict() | {"copies": [copy._asdict() for copy in one.copies]} for one in found],
        "searched": context.search.described(),
        "libdevice": libdevice and libdevice.path,
        "ptxas": context.search.ptxas(),
    }
    return facts, list(dict.fromkeys(problems))


def _tensorflow(context: Context, seen: Rehearsal) -> Data | None:
    if not (build := context.machine.tensorflow):
        return None
    return {
        "version": seen.version or build.version,
        "folder": build.folder,
        "cuda_build": build.cuda,
        "cuda": installed.dotted(build.needs.get("cuda-runtime", ())[:2]) or None,
        "cudnn": installed.dotted(build.needs.get("cudnn", ())[:2]) or None,
        "imports": not seen.failure,
        "gpus": seen.gpus,
    }
