"""Applies profiles to this process, each step at its moment. Every way in ends here."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterator

from .._errors import Problem, TfconfError, print_problem
from .._text import counted, shown
from ..host import cpus
from ..plan.model import Deadline, Step
from ..plan.planner import Plan, make_plan
from ..profile.settings import Settings
from . import handoff, internals, lateness, preparation, script
from .actions import ACTIONS, Moment
from .boot import _tfconf_hook
from .inheritance import Inheritance
from .live import Live
from .report import Report, Setback, observe


class Session:
    """`warn` and `guard` are how problems reach the user. `guard` surrounds what runs from inside TensorFlow."""

    def __init__(self) -> None:
        self.watcher = _tfconf_hook.watcher()
        self.live = Live(self.watcher.start_environ)
        self.hooked = False
        self.warn: Callable[[Problem], None] = print_problem
        self.guard: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
        self.plan: Plan | None = None
        self.inputs: dict[str, str] = {}
        self.pending: list[tuple[str, Step]] = []
        self.setbacks: dict[str, Setback] = {}
        self._changes: handoff.Changes = {}
        self._cpus: tuple[list[int], list[int]] | None = None
        self._last_environ = self.watcher.start_environ
        self._done: set[int] = set()
        self._imported = False

    def inheritance(self) -> Inheritance:
        """The process as it would be had this session changed nothing."""
        allowed = cpus.allowed()
        allowed = self._cpus[0] if self._cpus and self._cpus[1] == allowed else allowed
        return Inheritance(handoff.undone(os.environ, self._changes), allowed)

    def report(self) -> Report:
        return Report(lambda: observe(self))

    def configure(self, settings: Settings, notices: list[Problem], on_late: str = "error") -> None:
        """Checks everything, and only then changes the process."""
        start = self.inheritance()
        self.live.note_variables()
        setbacks: dict[str, Setback] = {}
        while True:
            plan = self._make_plan(start, settings)
            late = {key: found for key in self._changed(plan) if (found := lateness.of(plan.decisions[key], self.live))}
            for key, found in late.items():
                setbacks[key] = Setback(settings[key], "failed", found.actual, found.message)
            if not (refused := [key for key, found in late.items() if not found.optional]):
                break
            if on_late == "error":
                raise TfconfError(*(settings[key].problem(key, late[key].message) for key in refused))
            earlier = self.plan.context.settings if self.plan else {}
            kept = {key: earlier[key] for key in refused if earlier.get(key, settings[key]) != settings[key]}
            settings = {key: setting for key, setting in settings.items() if key not in refused} | kept
        for key, setback in setbacks.items():
            self.warn(setback.setting.problem(key, setback.reason).as_warning())
        renewed = [key for key in self._changed(plan) if key not in setbacks]
        self._commit(start, plan, notices, rewrite=self._changes)
        self.setbacks = {key: setback for key, setback in self.setbacks.items() if key not in renewed} | setbacks

    def _make_plan(self, start: Inheritance, settings: Settings) -> Plan:
        context = start.context(settings, lease=self.plan.context.lease if self.plan else None)
        self.live.note_cards(context.host)
        return make_plan(context.replaced(listed=self.live.cards))

    def _changed(self, plan: Plan) -> list[str]:
        before = self.plan.decisions if self.plan else {}
        return [key for key, now in plan.decisions.items() if key not in before or before[key].steps != now.steps]

    def _commit(self, start: Inheritance, plan: Plan, notices: list[Problem], rewrite: Collection[str] = ()) -> None:
        self._done.update(start.outer.done if start.outer else [])
        plan = preparation.prepare(plan, self._changed(plan), self._done)
        preparation.warn_once([*notices, *plan.warnings], self._done, self.warn)
        environ = start.environ_under(plan, self._done)

        # Only what the plan owns is written, and only where it has changed: the rest is the program's.
        wanted = handoff.changes(start.environ, environ)
        for name in wanted.keys() | self._changes.keys():
            if name in self._changes and self._changes[name][1] == environ.get(name) and name not in rewrite:
                wanted[name] = self._changes[name]
            elif name in environ:
                os.environ[name] = environ[name]
            else:
                os.environ.pop(name, None)
        self._changes, self._planned_from = wanted, start
        self._last_environ, self.inputs = dict(os.environ), dict(start.users_environ)
        if plan.affinity:
            self._cpus = start.cpus, plan.affinity
            preparation.keep_threads_on(plan.affinity)

        _tfconf_hook.attach()
        changed = self._changed(plan)
        self.plan = plan
        self.pending = [(key, step) for key, step in self.pending if key in plan.decisions and key not in changed]
        for key, step in plan.steps():
            if key in changed and step.action in ACTIONS and not self.live.has_passed(step.deadline):
                self.pending.append((key, step))
        self.pending.sort(key=lambda item: ACTIONS[item[1].action][0])
        self._advance()

    def follow_script(self, settings: Settings, coming: Deadline) -> tuple[Settings, dict[str, Setback]]:
        """`settings` with what the script's own variables have changed in them, and those that they replaced."""
        return script.prevail(settings, script.changed_variables(self._last_environ, os.environ, coming), os.environ)

    def yield_limit(self, options: str) -> None:
        for key in ("memory.limit", "memory.split"):
            if self.plan and (asked := self.plan.context.settings.get(key)) and key not in self.setbacks:
                reason = f"the script's own Session has {options}, which wins over {shown(asked.value)}"
                self.setbacks[key] = Setback(asked, "overridden", None, reason)
                self._warn_of({key: self.setbacks[key]})

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """Surrounds `import tensorflow`, whether or not that still has work to do."""
        with contextlib.ExitStack() as stack:
            for item in [item for item in self.pending if ACTIONS[item[1].action][0] == Moment.IMPORTING]:
                self.pending.remove(item)
                stack.enter_context(ACTIONS[item[1].action][1](self))
            yield
        self.live.note_variables()
        with self.guard():
            if not self._imported:
                self._imported = True
                self._watch()
            self._advance()

    def _watch(self) -> None:
        self.watcher.on_settled = self._guarded(self._settled)
        if not internals.can_wait():
            self._after_listing()
            return
        if not internals.has_listed():
            before = self._guarded(lambda: self._before(Deadline.LISTING))
            internals.around_first(internals.LISTING, before, self._guarded(self._after_listing))
        if not internals.has_started():
            before = self._guarded(lambda: self._before(Deadline.RUNTIME))
            internals.around_first(internals.RUNTIME, before, self._guarded(self._after_start))

    def _guarded(self, function: Callable[[], None]) -> Callable[[], None]:
        def run() -> None:
            with self.guard():
                function()

        return run

    def _settled(self) -> None:
        """tf_keras may be imported long after TensorFlow."""
        if self.plan and (policy := self.plan.context.value("runtime.precision")):
            internals.keep_keras_policy(policy)
        self._advance()

    def _before(self, coming: Deadline) -> None:
        if coming == Deadline.RUNTIME:
            self.live.tf.config.list_physical_devices()
        assert self.plan
        watched = [
            step.variable for _, step in self.plan.steps() if step.variable and coming <= step.deadline < Deadline.NEVER
        ]
        touched = any(os.environ.get(name) != self._last_environ.get(name) for name in watched)
        if touched or script.changed_variables(self._last_environ, os.environ, coming):
            start = self.inheritance()
            settings, overridden = self.follow_script(self.plan.context.settings, coming)
            self._commit(start, self._make_plan(start, settings), [], rewrite=watched)
            self.setbacks |= overridden

    def _after_listing(self) -> None:
        assert self.plan
        context = self.plan.context
        self.live.note_variables()
        self.live.note_cards(context.host)
        if context.cards != self.live.cards:
            self._commit(self._planned_from, make_plan(context.replaced(listed=self.live.cards)), [])
        if context.gpus.cards and not self.live.cards:
            found = counted(len(context.gpus.cards), "GPU")
            message = f"the driver shows {found}, but TensorFlow registered none; `tfconf doctor` says why"
            preparation.warn_once([Problem(message).as_warning()], self._done, self.warn)
        self._advance()

    def _after_start(self) -> None:
        assert self.plan
        self.live.note_variables()
        overridden = {key: setback for key, setback in self.setbacks.items() if setback.status == "overridden"}
        keys = self.plan.decisions.keys() - self.setbacks.keys() - dict(self.pending).keys()
        self._warn_of(overridden | script.changed_by_calls(self.plan, keys, self.live))
        self._advance()

    def _warn_of(self, setbacks: dict[str, Setback]) -> None:
        problems = [setback.setting.problem(key, setback.reason).as_warning() for key, setback in setbacks.items()]
        preparation.warn_once(problems, self._done, self.warn)

    def _has_come(self, moment: Moment) -> bool:
        if moment == Moment.AT_ONCE or moment == Moment.IMPORTING or not self._imported:
            return moment == Moment.AT_ONCE
        if moment == Moment.LISTED:
            return self.live.cards is not None
        if moment == Moment.STARTED:
            return not internals.can_wait() or internals.has_started()
        return moment == Moment.IMPORTED or not self.watcher.depth

    def _advance(self) -> None:
        """A step may list devices, and so come back here. One that fails stays, to fail again at the next attempt."""
        while item := next((item for item in self.pending if self._has_come(ACTIONS[item[1].action][0])), None):
            self.pending.remove(item)
            try:
                ACTIONS[item[1].action][1](self, *item[1].args)
            except TfconfError:
                self.pending.insert(0, item)
                raise


@functools.cache
def current() -> Session:
    return Session()
