"""`validate --host`: what would stop or surprise a profile on each of those machines."""

from __future__ import annotations

from collections.abc import Iterator

from .._errors import Problem, TfconfError, problems_of
from ..plan import card_warnings, each_worker
from ..plan.context import Context
from ..plan.placement import Placement
from ..plan.planner import make_plan
from ..profile.settings import Settings
from . import machines

_ANY_JOB = ["python"]  # which may be a launcher's worker, so that what needs a rank is left open


class Hosts:
    def __init__(self, paths: list[str]) -> None:
        self.faults: list[Problem] = []
        self._machines = {}
        for path in paths:
            try:
                self._machines[path] = machines.described(path)
            except TfconfError as error:
                self.faults += problems_of(error)

    def problems(self, profile: str, settings: Settings) -> Iterator[Problem]:
        for path, machine in self._machines.items():
            context = Context(settings, machine, Placement(), {}, _ANY_JOB)
            # Only the cards can fail one worker and not another, and after a round of them the seats repeat.
            seated = each_worker.seated(context, at_most=max(1, len(machine.driver.cards or [])))
            for problem in (found for one in [context, *seated] for found in _problems(one)):
                # A fault of a built-in, or of a shared base, must name the profile that it stops.
                is_elsewhere = problem.severity == "error" and not profile.endswith(problem.file or profile)
                yield problem._replace(message=f"{problem.message} ({f'for {profile}, ' * is_elsewhere}on {path})")


def _problems(context: Context) -> list[Problem]:
    try:
        warnings = make_plan(context).warnings
    except TfconfError as error:
        return problems_of(error)
    kernels = card_warnings.of_kernels(context.cards or [], context.machine)
    return [*warnings, *(Problem(text).as_warning() for text in kernels)]
