"""A process as it was started: what it takes from a hand-off, and what it hands down in turn."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence

from .._errors import Problem, TfconfError
from ..host import launchers, mask
from ..host.facts import Host
from ..plan import lists
from ..plan.context import Allotment, Context
from ..plan.gpu_choice import Lease
from ..plan.model import Cannot
from ..plan.planner import Plan
from ..profile import tf_variables
from ..profile.settings import OWN_VARIABLES, Settings, value_of
from . import handoff

_HOOK_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
_GPU_KEYS = ("gpus.visible", "gpus.count", "gpus.on_shortage")


def inputs_in(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that are layers of a profile."""
    return {n: text for n, text in environ.items() if text and (n.startswith("TFCONF_") or n in tf_variables.VARIABLES)}


class Inheritance:
    def __init__(self, environ: Mapping[str, str], cpus: list[int]) -> None:
        self.outer = handoff.decode(environ)
        self.environ, self.cpus = environ, cpus
        self._changed = self.outer.variables if self.outer else {}
        self.users_environ = handoff.undone(environ, self._changed)

    def handed_down(self) -> handoff.Handoff | None:
        """The hand-off, unless TFCONF_PROFILE has since named another profile."""
        named = self.users_environ.get("TFCONF_PROFILE")
        return self.outer if self.outer and (not named or named == self.outer.inputs.get("TFCONF_PROFILE")) else None

    def settings(self) -> tuple[Settings, list[Problem]]:
        """For a process that names no profile. Where nothing has changed, this needs no more than the hand-off."""
        outer, inputs = self.handed_down(), inputs_in(self.users_environ)
        changed = {name: text for name, text in inputs.items() if not outer or outer.inputs.get(name) != text}
        if outer and not changed.keys() - tf_variables.VARIABLES.keys() - set(OWN_VARIABLES):
            settings, warnings = dict(outer.settings), list[Problem]()
            tf_variables.adopt(settings, changed, warnings)
            tf_variables.admit_verbose_logs(settings)
            return settings, warnings
        try:
            from ..profile import loader

            base, already_read = (outer.settings, outer.inputs) if outer else (None, None)
            return loader.load(None, None, self.users_environ, base, already_read)
        except ImportError:
            names = ", ".join(name for name in changed if name.startswith("TFCONF_"))
            fix = "install tfconf there, or set it before `tfconf apply`"
            raise TfconfError(f"{names} was set for an interpreter that has no tfconf to read it; {fix}") from None

    def context(self, settings: Settings, command: Sequence[str] = (), lease: Lease | None = None) -> Context:
        """The outer profile's masks are undone only to make the same choice again. Any other is made inside them."""
        outer = self.outer
        within, again_gpus, again_cpus = self._placement(outer, settings) if outer else (Allotment(), False, False)
        inherited = handoff.undone(self.environ, self._changed, keep=() if again_gpus else [mask.VARIABLE])
        inherited.pop(handoff.VARIABLE, None)
        from_profile = {key[4:]: setting.value for key, setting in settings.items() if key.startswith("env.")}
        host = Host(
            from_profile | inherited,
            allowed_cpus=outer.cpus[0] if again_cpus and outer and outer.cpus else self.cpus,
            command=command,
            parent_worker=outer.worker if outer else None,
            own_cpus=within.own_cpus,
            own_gpus=within.own_gpus,
            modules=outer.modules if outer else None,
        )
        lease = lease or (outer.lease if outer else None)
        return Context(settings, host, inherited=inherited, within=within, lease=lease)

    def _placement(self, outer: handoff.Handoff, settings: Settings) -> tuple[Allotment, bool, bool]:
        same_gpus = all(value_of(settings, key) == value_of(outer.settings, key) for key in _GPU_KEYS)
        same_cpus = value_of(settings, "threads.affinity") == value_of(outer.settings, "threads.affinity")
        same_cpus = same_cpus and bool(outer.cpus and outer.cpus[1] == self.cpus)
        if not outer.worker:
            return outer.within, same_gpus, same_cpus
        by_rank = value_of(outer.settings, "gpus.visible") == "rank"
        by_share = value_of(outer.settings, "threads.affinity") == "auto"
        worker = None
        with contextlib.suppress(TfconfError):  # the rule that needs a rank reports it
            worker = launchers.detect(self.environ)
        if worker and worker.launcher != outer.worker.launcher:  # that worker has launched workers of its own
            return outer.allotment, same_gpus and not by_rank, same_cpus and not by_share
        within = outer.within._replace(own_cpus=outer.within.own_cpus or (by_share and not same_cpus))
        if by_rank and not same_gpus:
            within = within._replace(own_gpus=True, gpu_sharers=outer.allotment.gpu_sharers)
        return within, same_gpus, same_cpus

    def environ_under(self, plan: Plan, done: Iterable[int], *, restarted: bool = False) -> dict[str, str]:
        """The whole environment once `plan` is applied, hook and hand-off included."""
        if os.pathsep in _HOOK_FOLDER:
            raise TfconfError(f'PYTHONPATH cannot carry the "{os.pathsep}" in {_HOOK_FOLDER}; install tfconf elsewhere')
        context = plan.context
        environ = handoff.overlaid(context.inherited, plan.variables)
        environ["PYTHONPATH"] = lists.added("PYTHONPATH", environ.get("PYTHONPATH", ""), _HOOK_FOLDER, first=True)
        worker, allotment = _worker_and_allotment(context)
        record = handoff.Handoff(
            settings=context.settings,
            inputs=inputs_in(self.users_environ),
            variables=handoff.changes(context.inherited, environ),
            cpus=(context.host.allowed_cpus, plan.affinity) if plan.affinity else None,
            worker=worker,
            allotment=allotment,
            within=context.within,
            lease=context.lease,
            modules=context.host.modules,
            done=sorted(done),
            restarted=restarted,
        )
        return environ | {handoff.VARIABLE: handoff.encode(record)}


def _worker_and_allotment(context: Context) -> tuple[launchers.Worker | None, Allotment]:
    with contextlib.suppress(TfconfError, Cannot):  # odd launcher variables matter only to settings that use them
        if context.host.worker:
            uses_gpus = context.settings.keys() & {"gpus.visible", "memory.limit"}
            return context.host.worker, Allotment(context.budget.threads, context.gpu_sharers if uses_gpus else 1)
    return None, Allotment()
