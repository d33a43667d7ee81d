"""Applies profiles to this process, each step in its phase. Every way in ends here."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterator

from .._errors import Problem, TfconfError, print_problem, say
from .._records import NamedTuple
from .._timeline import Phase
from ..handoff import message, seating
from ..handoff.inheritance import Inheritance
from ..host import cpus
from ..host.nvml import Card
from ..plan import script, steps
from ..plan.context import Context
from ..plan.decision import Scheduled
from ..plan.outcome import Outcome, Status, as_warnings
from ..plan.planner import Plan, make_plan
from ..plan.reconcile import Difference, changed_keys, reconcile
from ..preflight import trials
from ..profile.settings import Settings
from ..report.snapshot import Snapshot
from . import internals, keras_internals, observation, watching
from .boot import _tfconf_hook
from .effects import configs, dispatch, record_file, threads
from .internals import Config
from .live import Live, Maker
from .preparation import Preparation, Warn

_RECORD = "logging.record"


class Caller(NamedTuple):
    """How a way in wants to be served."""

    warn: Warn = print_problem
    show_report: Callable[[str], None] = say
    guard: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext  # around calls from inside
    script_wins: bool = False  # the program did not ask for tfconf, so what it set earlier stays


class Applied(NamedTuple):
    start: Inheritance
    context: Context
    plan: Plan


class Session:
    """A queue of steps, and the phase that decides which may run."""

    def __init__(self) -> None:
        self._queue: list[tuple[str, Scheduled]] = []
        self._phase = Phase.STARTED
        self._applied: Applied | None = None
        self._not_in_effect: dict[str, Outcome] = {}  # too late, or replaced by the script
        self._caller = Caller()
        self._live = Live(_tfconf_hook.watcher().start_environ)
        self._preparation = Preparation()
        self._settled_pid: int | None = None

    @property
    def applied(self) -> Applied | None:
        return self._applied

    def inheritance(self) -> Inheritance:
        """The process as it would be had this session changed nothing."""
        allowed = cpus.allowed()
        if self._applied and self._applied.plan.affinity == allowed:
            allowed = self._applied.start.cpus
        return Inheritance(self._live.environment.without_our_changes(), allowed)

    def snapshot(self) -> Snapshot:
        if not internals.can_wait():
            self._look(self._current.context)
        # The report and the record are made together, so neither calls the other pending.
        waiting = [key for key, item in self._queue if not item.earliest == Phase.RUNNING == self._phase]
        outcomes, devices = observation.snapshot(self._current.plan, waiting, self._process(self._current))
        return Snapshot(outcomes | self._not_in_effect, devices)

    def configure(self, settings: Settings, notices: list[Problem], caller: Caller, on_late: str = "error") -> None:
        """Checks everything, and only then changes the process."""
        self._caller, start, lost = caller, self.inheritance(), dict[str, Outcome]()
        if caller.script_wins:
            settings, lost = self._follow_variables(settings, Phase.IMPORTED)
        while True:
            wanted = self._plan(start, settings)
            difference = self._difference(wanted)
            lost |= difference.late
            if not (refused := difference.refused):
                break
            if on_late == "error":
                raise TfconfError(*(lost[key].setting.problem(key, lost[key].reason) for key in refused))
            earlier = self._applied.plan.settings if self._applied else {}
            kept = {key: earlier[key] for key in refused if key in earlier and earlier[key] != settings.get(key)}
            settings = {key: setting for key, setting in settings.items() if key not in refused} | kept
        if not self._applied and not internals.is_imported():
            trials.check_cpu(wanted.context)
        for warning in as_warnings({key: one for key, one in lost.items() if one.status is Status.FAILED}):
            caller.warn(warning)
        renewed = [*self._changed_keys(wanted.plan), *difference.removed]
        self._commit(wanted, notices)
        self._not_in_effect = {key: one for key, one in self._not_in_effect.items() if key not in renewed} | lost
        self.catch_up()

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """Surrounds `import tensorflow`."""
        is_first = not internals.is_imported()
        with self.surrounded(Phase.IMPORTING):
            yield
        self._live.saw_import |= is_first and internals.is_imported() and internals.can_wait()
        with self._caller.guard():
            self.catch_up()

    def guard(self) -> contextlib.AbstractContextManager[object]:
        return self._caller.guard()

    def surrounded(self, phase: Phase) -> contextlib.ExitStack[bool | None]:
        stack = contextlib.ExitStack()
        for key, item in list(self._queue):
            if item.earliest == phase and isinstance(item.step, steps.SurroundingStep):
                self._queue.remove((key, item))
                stack.enter_context(dispatch.surround(item.step))
        return stack

    def catch_up(self) -> None:
        """Moves to the phase that TensorFlow is in, and runs what may run there."""
        start, context, _ = self._current
        listed = self._look(context)
        before, self._phase = self._phase, self._live.phase()
        if before < Phase.IMPORTED <= self._phase:
            watching.watch(self, self._live)
        if listed != context.listed:
            context = context.replaced(listed=self._live.cards)
            self._commit(Applied(start, context, make_plan(context)), [], reclaim=())
        self._advance()

    def before_listing(self) -> None:
        self._replan_for_script(Phase.LISTED)
        self.settle()

    def before_start(self, maker: Maker, theirs: Config) -> Config:
        """Returns the config with which the devices are to be made."""
        if self._phase < Phase.RUNNING:
            self._replan_for_script(Phase.RUNNING if self._live.starts else Phase.DEVICES_MADE)
        self.settle()
        self._advance()
        plan = self._current.plan
        return internals.eager_config() if maker is Maker.EAGER else configs.with_plan(theirs, plan, self._live)

    def after_start(self) -> None:
        """Warns of each setting that the script has overridden."""
        self._look(self._current.context)
        plan = self._current.plan
        overridden = {key: one for key, one in self._not_in_effect.items() if one.status is Status.OVERRIDDEN}
        keys = plan.decisions.keys() - self._not_in_effect.keys() - dict(self._queue).keys()
        overridden |= script.changed_by_calls(plan, observation.read_back(plan, keys, self._process(self._current)))
        self._preparation.warn_once(as_warnings(overridden), self._caller.warn)
        self.catch_up()

    def settle(self) -> None:
        """Takes a seat and a worker's lease, once in each process that uses TensorFlow."""
        start, context, plan = self._current
        if self._settled_pid == os.getpid() and not context.awaits_seat and not plan.steps(steps.TakeLease):
            return
        placement, warning = seating.settle(context, self._phase)
        if warning:
            self._preparation.warn_once([seating.as_problem(warning, plan.settings)], self._caller.warn)
        if seating.KEY in plan.settings or plan.steps(steps.TakeLease):
            context = context.replaced(placement=placement)
            self._commit(Applied(start, context, make_plan(context)), [], reclaim=())
        self._settled_pid = os.getpid()

    @property
    def _current(self) -> Applied:
        assert self._applied
        return self._applied

    def _process(self, applied: Applied) -> dispatch.Process:
        live, modules, script_wins = self._live, applied.start.modules, self._caller.script_wins
        return dispatch.Process(live, modules, script_wins, self._print_report, self._write_record)

    def _print_report(self) -> None:
        from ..report import table

        self._caller.show_report(table.of_snapshot(self.snapshot()))

    def _write_record(self, folder: str) -> None:
        from ..report import record

        problems = [*self._preparation.warnings, *as_warnings(self._not_in_effect)]
        try:
            record_file.write(folder, record.of(self.snapshot(), dict.fromkeys(problems), self._current.context))
        except OSError as error:  # a full disk must not stop a job that has begun
            reason = f"cannot write in {folder}: {error.strerror}; make room, or choose another folder"
            failed = {_RECORD: Outcome(self._current.plan.settings[_RECORD], Status.FAILED, None, reason)}
            self._not_in_effect |= failed
            self._preparation.warn_once(as_warnings(failed), self._caller.warn)

    def _plan(self, start: Inheritance, settings: Settings) -> Applied:
        context = start.context(settings, by_variable=self._caller.script_wins)
        if self._applied:
            context = context.replaced(placement=context.placement.keeping(self._applied.context.placement))
        context = context.replaced(listed=self._look(context))
        return Applied(start, context, make_plan(context))

    def _look(self, context: Context) -> list[Card] | None:
        """Notes what TensorFlow has read by now. Returns its GPUs, once it has listed them."""
        if self._phase < Phase.IMPORTED or not internals.can_wait():
            self._live.note_unwatched_start()
        self._live.note(context.machine)
        return self._live.cards

    def _changed_keys(self, plan: Plan) -> list[str]:
        return changed_keys(self._applied.plan if self._applied else None, plan)

    def _difference(self, wanted: Applied) -> Difference:
        read = observation.already_read(wanted.plan, self._changed_keys(wanted.plan), self._process(wanted))
        return reconcile(self._applied.plan if self._applied else None, wanted.plan, read)

    def _commit(self, wanted: Applied, notices: list[Problem], reclaim: Collection[str] | None = None) -> None:
        start, warn = wanted.start, self._caller.warn
        context, plan = self._preparation.prepare(*wanted, self._changed_keys(wanted.plan), warn)
        self._preparation.warn_once([*notices, *plan.warnings], warn)
        environ = start.environ_under(context, plan, self._preparation.done)
        difference = self._difference(Applied(start, context, plan))

        _tfconf_hook.attach()
        self._live.environment.write(message.changes(start.environ, environ), reclaim=reclaim)
        outdated = [*self._changed_keys(plan), *difference.removed]
        if "threads.affinity" in outdated and context.machine.platform == "linux":
            threads.set_affinity(plan.affinity or start.cpus)
        if "gpus.visible" in difference.removed:
            context = self._preparation.give_up_lease(start, context)
        to_run = [entry for entry in difference.to_run if reclaim is None or not self._script_has_set(entry[1].step)]
        self._queue = [(key, item) for key, item in self._queue if key not in outdated] + to_run
        # Connecting starts the runtime, so it comes last.
        self._queue.sort(key=lambda entry: (isinstance(entry[1].step, steps.Connect), entry[1].earliest))
        self._applied = Applied(start, context, plan)

    def _script_has_set(self, step: steps.Step) -> bool:
        """Since the last plan, so that a new one which it did not ask for must not undo its call."""
        plan = self._current.plan
        if isinstance(step, steps.SetThreads):
            ours = [old.threads for old in plan.steps(steps.SetThreads) if old.pool == step.pool]
            return internals.requested_threads(step.pool) not in (None, *ours)
        return isinstance(step, steps.SetPrecision) and keras_internals.has_other_policy()

    def _advance(self) -> None:
        """A step may list devices, and so come back here. One that fails stays, to fail again at the next attempt."""
        while entry := next((entry for entry in self._queue if self._may_run(entry[1])), None):
            self._queue.remove(entry)
            try:
                if isinstance(step := entry[1].step, steps.PythonStep):
                    dispatch.perform(step, self._process(self._current))
            except TfconfError:
                self._queue.insert(0, entry)
                raise

    def _may_run(self, item: Scheduled) -> bool:
        if item.earliest == Phase.KERAS_IMPORTED and _tfconf_hook.watcher().depth:
            return False
        cannot_wait = self._phase >= Phase.IMPORTED and not internals.can_wait()
        return item.earliest <= self._phase or cannot_wait

    def _follow_variables(self, settings: Settings, coming: Phase) -> tuple[Settings, dict[str, Outcome]]:
        by_ray = {name: os.environ.get(name) for name in seating.variables_of_ray(settings)}
        before = message.overlaid(self._live.environment.as_we_left_it, by_ray)
        return script.follow_variables(settings, before, os.environ, coming)

    def _replan_for_script(self, coming: Phase) -> None:
        """The script may have changed variables that TensorFlow is about to read."""
        if touched := script.touched(self._live.environment.as_we_left_it, os.environ, coming):
            settings, overridden = self._follow_variables(self._current.plan.settings, coming)
            self._commit(self._plan(self.inheritance(), settings), [], reclaim=touched)
            self._not_in_effect |= overridden
            self._advance()


@functools.cache
def current() -> Session:
    return Session()
