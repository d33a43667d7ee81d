"""The session applies settings to this process. The job's path and the API both end here.

The watcher calls the session at each stage of TensorFlow's start. The session then settles again if it has learned
anything, and has the executor run the steps whose moment has come.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from .._boot import CHECKED_MASK, foreign, names
from .._boot.barrier import SettingFailed
from .._boot.finder import finder
from .._errors import Problem, TfconfError, print_problem, say
from .._timeline import Phase
from ..host import cpus, mask
from ..plan import strict, suggestions, trials
from ..plan.context import Context
from ..plan.decision import NO_PLAN, Outcome, Plan, as_warnings
from ..plan.keys import JobState
from ..plan.registry import KEYS
from ..profile.setting import Settings
from ..tf import callers, environment, keras_internals, openmp, pinning, pool_patches, tensorflow_internals, watcher
from ..tf.state import LITE_THREADS, TensorFlowState
from ..tf.tensorflow_internals import Config
from ..tf.watcher import StartKind
from . import lateness, out_of_memory, own_cards, report, seating, stopping
from .enforcement import Enforcer
from .handing_down import environ_under
from .inheritance import Inheritance
from .interpreters import InterpreterStarts
from .outcomes import Outcomes
from .own_cards import EarlyMask, counts_within
from .read_back import changed_variables, follow_variables
from .resolve import Base
from .settle import Preparation, settle
from .steps import Executor


class EntryPoint(NamedTuple):
    """The callbacks and options of the entry point through which a profile was applied."""

    warn: Callable[[Problem], None] = print_problem
    show_report: Callable[[str], None] = say
    script_wins: bool = False  # The program did not ask for tfconf, so what it has set by itself stays.
    is_lite_only: bool = False  # The program uses LiteRT, so the keys for TensorFlow wait for its import.


class Session(watcher.Listener):
    """Decides which plan is in force in this process, as TensorFlow starts."""

    # Once a plan has been applied, these are what it was made from.
    context: Context
    _start: Inheritance

    def __init__(self) -> None:
        self.entry_point = EntryPoint()
        self.awaits_hook = True  # The hook has not yet tried to apply the profile that the environment names.
        self._state = JobState(finder().start_environ, self)
        self._executor = Executor(self._state)
        self._enforcer = Enforcer(self._state, self._executor, lambda: self.context)
        self.outcomes: Outcomes = Outcomes(
            self._state, self._executor, self._enforcer, lambda found: self._preparation.warn_once(found)
        )
        self._early_mask = EarlyMask()
        self._scripts_mask: str | None = None  # Under `rank`, the plan counts this mask within the worker's cards.
        self._listeners: list[watcher.Listener] = []
        self._asked: Settings = {}  # These are the latest settings, even if applying them has failed.
        names.failure_listeners.append(self._on_failure)
        out_of_memory.explain_at_exit(self._state, self._executor)

    @functools.cached_property
    def _preparation(self) -> Preparation:
        return Preparation(self.inheritance(), lambda warning: self.entry_point.warn(warning))

    def _guard(self) -> contextlib.AbstractContextManager[None]:
        """Surround tfconf's work whenever TensorFlow's own code has called it. A refusal there may end the job."""
        return stopping.guard(exits=self.script_wins)

    # What entry points and setters may ask.

    @property
    def applied(self) -> Base | None:
        """The settings that are in force, if there are any."""
        return None if self._executor.plan is NO_PLAN else Base(self.context.settings, self._start.users_environ)

    @property
    def script_wins(self) -> bool:
        return self.entry_point.script_wins

    def inheritance(self) -> Inheritance:
        """Return the process as it would be if this session had changed nothing."""
        allowed = self._start.cpus if self._executor.plan.affinity == cpus.allowed() else cpus.allowed()
        return Inheritance(self._state.environment.without_our_changes(), allowed)

    def warn(self, key: str, message: str) -> None:
        self._preparation.warn_once([self.context.settings[key].problem(key, message).as_warning()])

    def print_report(self) -> None:
        self.entry_point.show_report(report.as_text(self.outcomes.snapshot()))

    def write_record(self, folder: str) -> None:
        from . import records

        warnings = dict.fromkeys([*self._preparation.warnings, *as_warnings(self.outcomes.not_in_effect)])
        records.write_new(folder, self.outcomes.snapshot(), warnings, self.context, self._state)

    def configure(self, settings: Settings, notices: list[Problem], entry_point: EntryPoint, on_late: str) -> None:
        """Apply these settings in place of the earlier ones. Everything is checked before the process changes."""
        earlier_plan, earlier_entry_point = self._executor.plan, self.entry_point
        self.entry_point, self._asked = entry_point, settings
        try:
            with foreign.TENSORFLOWS_CORE.barrier():
                self._configure(settings, notices, on_late)
        finally:
            if self._executor.plan is earlier_plan:  # The settings were refused, so the rule for who wins stays too.
                self.entry_point = earlier_entry_point
            self._asked = self._executor.plan.settings

    def _configure(self, settings: Settings, notices: list[Problem], on_late: str) -> None:
        entry_point = self.entry_point
        overridden: dict[str, Outcome] = {}
        if entry_point.script_wins:
            if outer := self.inheritance().handed_down():
                resolved, settings = settings, self._enforcer.undo_parents_variables(settings, outer)
                undone = [key for key in resolved if resolved[key] != settings.get(key)]
                notices = [notice for notice in notices if notice.key not in undone]
            self._enforcer.take_back_variables(settings)
            settings, overridden = self._follow_scripts_variables(settings, Phase.IMPORTED)
        start = self.inheritance()
        self._preparation.warn_once(openmp.binding_warnings())
        context, late = self._keep_what_is_in_time(start, settings, on_late)
        if not entry_point.is_lite_only and not tensorflow_internals.is_imported():
            trials.check_cpu(context)
        strict.insist(context.settings, as_warnings(overridden | late))
        for warning in as_warnings(late):
            entry_point.warn(warning)
        for key in self._switch_to(start, context, notices).to_undo:
            self.outcomes.not_in_effect.pop(key, None)
        self.outcomes.not_in_effect |= overridden | late
        self._catch_up()
        self.outcomes.may_hold_work |= self._executor.phase == Phase.RUNNING

    def listen(self) -> None:
        """Have the watcher call this session from now on."""
        if not self._listeners:
            interpreters = InterpreterStarts(
                self._state, self._executor, self.outcomes, self._guard, self._settle_for_interpreter
            )
            self._listeners = [self, interpreters]
            watcher.listeners += self._listeners
            with foreign.LITERT_INTERPRETER.barrier():
                watcher.watch_litert()

    def _on_failure(self, name: names.Name, reason: str) -> bool:
        """Charge a failure of tfconf's own to the settings that it costs, and return whether there are any."""
        with self._guard():
            if name.feature is foreign.START:
                if self._asked and not self.outcomes.has_given_up:
                    watcher.listeners[:] = [one for one in watcher.listeners if one not in self._listeners]
                    self.outcomes.give_up(self._asked, reason)
                return self.outcomes.has_given_up
            settings = self._executor.plan.settings
            is_of_interpreters = name.feature in (foreign.LITERT, foreign.TFLITE, foreign.MODEL_CALLS)
            keys = list(settings.keys() & {LITE_THREADS}) if is_of_interpreters else name.keys_among(settings)
            for key in keys:
                self.outcomes.note_failure(key, reason)
            return bool(keys)

    # The stages of TensorFlow's start. The entry point calls the first, and the watcher calls the others.

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """Surround `import tensorflow`."""
        is_first = not tensorflow_internals.is_imported()
        with self._guard():
            if self.entry_point.is_lite_only:
                self.configure(self.context.settings, [], self.entry_point._replace(is_lite_only=False), "error")
        with self._during(Phase.IMPORTING) if is_first else contextlib.nullcontext():
            yield
        with self._guard(), foreign.TENSORFLOWS_CORE.barrier():
            foreign.TENSORFLOWS_CORE.find()
            self._catch_up()

    def after_imports(self) -> None:
        with self._guard():
            with foreign.SET_FLOATX.barrier():
                keras_internals.extend_policy()  # A program may import tf_keras long after TensorFlow.
            self._catch_up()

    @contextlib.contextmanager
    def around_listing(self) -> Iterator[None]:
        with self._guard():
            self._settle_again(coming=Phase.LISTED, as_worker=True)
        with self._during(Phase.LISTING):
            yield
        with self._guard():
            self._catch_up()

    @contextlib.contextmanager
    def around_start(self, kind: StartKind, callers_config: Config) -> Iterator[Config]:
        with self._guard():
            self._state.tf.config.list_physical_devices()
            coming = Phase.RUNNING if self._state.starts else Phase.DEVICES_MADE
            self._settle_again(coming=coming if self._executor.phase < Phase.RUNNING else Phase.NEVER, as_worker=True)
            self._preparation.warn_once(seating.fork_warnings(self.context, watcher.phase_at_fork))
            config = tensorflow_internals.eager_config()
            self._enforcer.note_requests(callers_config)
            if kind is not StartKind.EAGER:
                self._state.calls.note_config(callers_config, config)
                config = _with_settings(callers_config, self._executor.plan, self._state)
                pinning.accept_in_config(config, self.context)
                self._enforcer.lower(config)
        # A job that may hold work gets an error that it can handle.
        with contextlib.nullcontext() if self.outcomes.may_hold_work else self._guard():
            self._enforcer.admit(config)
        with self._guard():
            places = self._state.gpu_places(config)
            self._preparation.warn_once(openmp.binding_warnings())
            self._preparation.use_cards(self.context, self._executor.plan, places)
        with self._during(max(self._executor.phase, Phase.MAKING_DEVICES)), self._state.starting(kind, config):
            yield config
        with self._guard():
            self._look_at_tensorflow(self.context)
            self.outcomes.read_back_and_warn()
            if self._state.has_interpreter and self._executor.phase < Phase.RUNNING == self._state.phase():
                self._executor.report_again()
            self._catch_up()
        self.outcomes.may_hold_work |= self._executor.phase == Phase.RUNNING

    def before_first_op_after_fork(self) -> None:
        with self._guard():
            self._settle_again(as_worker=True)
            self._preparation.warn_once(seating.fork_warnings(self.context, watcher.phase_at_fork))

    def _settle_for_interpreter(self) -> None:
        self._settle_again(coming=Phase(self._executor.phase + 1), as_worker=True)

    @contextlib.contextmanager
    def _during(self, phase: Phase) -> Iterator[None]:
        """Keep the temporary steps of a stage of TensorFlow's start in effect while the block runs."""
        with self._executor.during(phase):
            with self._guard():
                self._executor.run()
            yield

    def _catch_up(self) -> None:
        """Move on to the phase that TensorFlow has reached."""
        if self.outcomes.has_given_up:
            return
        self._look_at_tensorflow(self.context)
        before, self._executor.phase = self._executor.phase, self._state.phase()
        if before < Phase.IMPORTED <= self._executor.phase:
            self.listen()
            try:
                watcher.watch_devices()
            except SettingFailed:
                self._executor.run()  # The steps that are due need no hook.
                raise
        if self._executor.phase >= Phase.IMPORTED:
            self._patch_for(self._executor.plan.settings)
        self._settle_again()
        if self._executor.phase >= Phase.LISTED:
            self._state.calls.watch_growth(self._executor.plan.settings)

    def _patch_for(self, settings: Settings) -> None:
        """Install those patches in TensorFlow that serve these keys, but that no one setter needs."""
        self._state.calls.watch([key for key, one in settings.items() if not suggestions.yields_to_calls(key, one)])
        if foreign.TFLITE_INTERPRETER.keys_among(settings):
            with foreign.TFLITE_INTERPRETER.barrier():
                watcher.watch_tflite()
        with foreign.SLURM_RESOLVER.barrier():
            pinning.accept_in_tensorflow(lambda: self.context)

    def _look_at_tensorflow(self, context: Context) -> None:
        if self._executor.phase < Phase.IMPORTED:
            self._state.note_unwatched_start()
        self._state.note_progress(context.machine)

    # Settling.

    def _settle_again(self, coming: Phase = Phase.NEVER, *, as_worker: bool = False) -> None:
        """Settle again if anything has been learned since the last time, and then run the steps that may run.

        The script's variables count if TensorFlow reads them in the `coming` phase or later. With `as_worker`, this
        process is about to use TensorFlow, so it takes its seat and its lease.
        """
        if self.outcomes.has_given_up:
            return
        start, context, plan = self._start, self.context, self._executor.plan
        overridden: dict[str, Outcome] = {}
        self._enforcer.take_back_variables(plan.settings)
        scripts_variables = changed_variables(self._state.environment.as_we_left_it, os.environ, coming)
        if scripts_variables:
            settings, overridden = self._follow_scripts_variables(plan.settings, coming)
            self.outcomes.insist(overridden)
            start = self.inheritance()
            if plan.affinity:  # CPUs that the script has chosen since then override the setting, and do not bound it.
                start = Inheritance(start.environ, self._start.cpus)
            context = self._new_context(start, settings)
        if context.listed != self._state.cards:
            context = context.replaced(listed=self._state.cards)
        if as_worker:
            context = self._preparation.assign_worker(context, plan, self._executor.phase)
        if context is not self.context:
            self._switch_to(start, context, [], reclaim=scripts_variables)
            self.outcomes.not_in_effect |= overridden
        if self._early_mask.put_back(self.context, self._executor.plan):
            self._settle_again(coming)
        self._enforcer.pass_on_variables()
        self._executor.run()

    def _keep_what_is_in_time(
        self, start: Inheritance, settings: Settings, on_late: str
    ) -> tuple[Context, dict[str, Outcome]]:
        """Return a context, and the settings that come too late for it. Under on_late="error", those raise."""
        late: dict[str, Outcome] = {}
        earlier = self._executor.plan.settings
        while True:
            context = self._new_context(start, settings)
            difference = self._difference_to(settle(context).plan)
            late |= difference.late
            refused = difference.refused
            if not refused:
                return context, late
            if on_late == "error":
                raise TfconfError(*(late[key].setting.problem(key, late[key].reason) for key in refused))
            kept = {key: earlier[key] for key in refused if key in earlier and earlier[key] != settings.get(key)}
            settings = {key: setting for key, setting in settings.items() if key not in refused} | kept

    def _new_context(self, start: Inheritance, settings: Settings) -> Context:
        """Read the machine afresh. The seat and the lease that this process has taken stay its own."""
        context = start.context(settings, by_variable=self.script_wins)
        if self.applied:
            context = context.replaced(placement=context.placement.keeping(self.context.placement))
        if self._scripts_mask:
            context = context.replaced(placement=context.placement._replace(scripts_mask=self._scripts_mask))
        self._state.dependencies = start.modules
        self._look_at_tensorflow(context)
        return context.replaced(listed=self._state.cards, is_lite_only=self.entry_point.is_lite_only)

    def _follow_scripts_variables(self, settings: Settings, coming: Phase) -> tuple[Settings, dict[str, Outcome]]:
        before, no_override = self._state.environment.as_we_left_it, seating.variables_of_ray(settings)
        if coming <= Phase.LISTED and mask.VARIABLE not in no_override:
            earlier_mask, scripts_mask = before.get(mask.VARIABLE), os.environ.get(mask.VARIABLE)
            if counts_within(settings):
                self._early_mask.set_aside(earlier_mask)
                no_override.append(mask.VARIABLE)
            elif scripts_mask != earlier_mask and self.inheritance().counts_within_share(settings):
                self._scripts_mask = scripts_mask
                environment.put(mask.VARIABLE, earlier_mask)
        before = environment.overlaid(before, {name: os.environ.get(name) for name in no_override})
        return follow_variables(settings, before, os.environ, coming, self._state.calls.place_of)

    def _difference_to(self, plan: Plan) -> lateness.Difference:
        old = self._executor.plan
        return lateness.reconcile(old, plan, lateness.already_read(plan, plan.changed_keys(old), self._state))

    def _switch_to(
        self, start: Inheritance, context: Context, notices: list[Problem], reclaim: Collection[str] | None = None
    ) -> lateness.Difference:
        """Settle on the context's plan, and have the executor put it in force. `reclaim` is passed on to it."""
        context, plan = settle(context, self._preparation, self._executor.plan)
        self._preparation.warn_once([*notices, *plan.warnings])
        environ = environ_under(start, context, plan, self._preparation.done)
        difference = self._difference_to(plan)

        self._executor.switch_to(plan, environment.changes(start.environ, environ), difference, reclaim)
        self._start, self.context = start, context
        pool_patches.install(plan.settings)
        if strict.is_on(plan.settings):
            stopping.fail_with_workers()
        if CHECKED_MASK in os.environ:
            environment.watch_mask(fit_mask)
        return difference


def _with_settings(callers_config: Config, plan: Plan, state: TensorFlowState) -> Config:
    """Return a copy of the config of a Session or a Server, with the plan's settings where its caller has none."""
    eager = tensorflow_internals.eager_config()
    config = type(eager)()
    config.MergeFrom(callers_config or type(eager)())
    for name, decision in plan.decisions.items():
        key = KEYS.get(name)
        has_setter = any(step.needs_python for step in decision.steps)
        if key and key.add_to_config and has_setter:
            key.add_to_config(state, eager, config)
    return config


@functools.cache
def current() -> Session:
    return Session()


def fit_mask() -> None:
    """Count the GPU mask that the job has just set within the job's own cards. One that does not fit fails the job."""
    try:
        own_cards.set_mask(os.environ.get(mask.VARIABLE), callers.place())
    except TfconfError as error:
        if not current().outcomes.may_hold_work:
            with stopping.guard(exits=True):
                raise
        stopping.fail_at_exit(error.problems)  # The mask now hides every card, so the job may go on.
