"""Keeps track of the settings that are not in effect, and tells the user: by a warning, or by failing a strict job."""

import atexit
from collections.abc import Callable, Iterable

from .._boot import foreign
from .._errors import Problem
from .._timeline import Phase
from ..plan import strict
from ..plan.decision import IfLate, Outcome, Status, as_warnings
from ..plan.keys import JobState, threads
from ..plan.registry import KEYS
from ..profile import variables
from ..profile.setting import Setting, Settings
from ..tf import tensorflow_internals
from ..tf.state import LITE_THREADS
from . import read_back, stopping
from .enforcement import Enforcer
from .report import Snapshot, as_planned
from .steps import Executor

_FIXED_WITH_DEVICES = "threads.intra_op", "memory.growth", "memory.gpu_allocator"
_DEVICES_CAME_FIRST = (
    "too late: TensorFlow had already made its devices, for a Session, tf.test.gpu_device_name() or "
    "list_local_devices() in the program; call tfconf.apply() before that (in a notebook, after a restart)"
)


class Outcomes:
    """How the settings of the executor's plan have fared."""

    def __init__(
        self, state: JobState, executor: Executor, enforcer: Enforcer, warn: Callable[[list[Problem]], None]
    ) -> None:
        self.not_in_effect: dict[str, Outcome] = {}  # These settings came too late, failed or lost to a variable.
        self.may_hold_work = False  # The runtime or an interpreter has started, so nothing may interrupt the job.
        self._state, self._executor, self._enforcer, self._warn = state, executor, enforcer, warn
        self._final: dict[str, Outcome] | None = None  # These stand once tfconf has lost sight of TensorFlow.
        self._may_have_missed_a_start = tensorflow_internals.is_imported()
        state.calls.on_call, state.on_failure = self._after_scripts_call, self.note_failure
        atexit.register(foreign.RUNTIME.handler(self._check_at_exit))

    def snapshot(self) -> Snapshot:
        """Return each setting as it is now."""
        if self._final is None:
            with foreign.RUNTIME.barrier():
                snapshot = read_back.snapshot(self._executor.plan, self._pending_keys(), self._state)
                outcomes = {key: self._enforcer.explained(key, one) for key, one in snapshot.outcomes.items()}
                return snapshot._replace(outcomes=outcomes | self.not_in_effect)
        return Snapshot((self._final or {}) | self.not_in_effect, [])

    def _pending_keys(self) -> list[str]:
        """Steps that wait for the runtime run together once it has started, so none of them calls another pending."""
        waiting = self._executor.waiting
        return [key for key, step in waiting if step.earliest < Phase.RUNNING or not self._executor.may_run(key, step)]

    def read_back_and_warn(self) -> None:
        """Warn of each setting that the script has overridden, by a variable or by a call."""
        self._note_missed_start()
        by_variable = {key: one for key, one in self.not_in_effect.items() if one.status is Status.OVERRIDDEN}
        by_call = self._changed_by_calls(self._executor.plan.decisions)
        if self.insist(self.not_in_effect | by_call):
            self._warn(as_warnings(by_variable | by_call))

    def _note_missed_start(self) -> None:
        """Fail what TensorFlow had fixed before tfconf came. A variable of the user's was there in time."""
        if self._may_have_missed_a_start and threads.had_pool_before(self._state):
            plan = self._executor.plan
            for key in (key for key in _FIXED_WITH_DEVICES if key in plan.decisions):
                if not plan.decisions[key].status and plan.settings[key].source not in variables.LAYER:
                    self.note_failure(key, _DEVICES_CAME_FIRST)

    def note_failure(self, key: str, reason: str) -> None:
        """Note that a key has failed, unless the profile does not set it. Each key warns of that once."""
        setting, earlier = self._executor.plan.settings.get(key), self.not_in_effect.get(key)
        if setting and not (earlier and earlier.status is Status.FAILED):
            failed = {key: Outcome(setting, Status.FAILED, None, reason)}
            self.not_in_effect |= failed
            self._warn(self.insist(failed))

    @property
    def has_given_up(self) -> bool:
        return self._final is not None

    def give_up(self, settings: Settings, reason: str) -> None:
        """Stop reading back. What has been done holds, and one warning names the settings that have not been."""
        self._final = {key: self._without_reading(key, setting, reason) for key, setting in settings.items()}
        self._executor.waiting.clear()
        lost = {key: outcome for key, outcome in self._final.items() if outcome.status is Status.FAILED}
        strict.insist(settings, [] if self.may_hold_work else as_warnings(lost))
        self.insist(lost)
        effect = f"These settings are not in effect: {', '.join(lost)}" if lost else "No setting is read back"
        self._warn([Problem(f"tfconf cannot {foreign.START.purpose}: {reason}. {effect}").as_warning()])

    def _without_reading(self, key: str, setting: Setting, reason: str) -> Outcome:
        decision = self._executor.plan.decisions.get(key)
        if not decision or decision.status is Status.PENDING or key == LITE_THREADS:
            return Outcome(setting, Status.FAILED, None, reason)
        if decision.status:
            return as_planned(key, setting, decision)
        # Beside a variable, a step that waits for the devices only rounds the setting off.
        has_variable = any(step.variable for step in decision.steps)
        undone = [step for name, step in self._executor.waiting if name == key and step.if_late is not IfLate.IGNORE]
        if any(step.earliest < Phase.LISTING or not has_variable for step in undone):
            return Outcome(setting, Status.FAILED, None, reason)
        return Outcome(setting, Status.SET, decision.value, "it is not read back")

    def insist(self, outcomes: dict[str, Outcome]) -> list[Problem]:
        """Return the outcomes' warnings. A strict job is refused instead, or fails at its end if it may hold work."""
        settings, warnings = self._executor.plan.settings, as_warnings(outcomes)
        if not self.may_hold_work:
            return strict.insist(settings, warnings)
        errors = strict.as_errors(settings, warnings, "the job's exit code will be 1")
        stopping.fail_at_exit(errors)
        return [] if errors else warnings

    def _changed_by_calls(self, keys: Iterable[str]) -> dict[str, Outcome]:
        if self.has_given_up:
            return {}
        plan = self._executor.plan
        settled = self.not_in_effect.keys() | dict(self._executor.waiting).keys()
        in_force = [key for key in keys if key in plan.decisions and key not in settled]
        changed = read_back.changed_by_calls(plan, in_force, self._state)
        return {key: one for key, one in changed.items() if not self._enforcer.allows(key, one.actual)}

    def _after_scripts_call(self, key: str, _: object) -> None:
        """Fail a strict job whose script changes a setting after the runtime has started. A few keys warn any job."""
        is_wanted = strict.is_on(self._executor.plan.settings) or KEYS[key].warns_after_start
        if self._executor.phase == Phase.RUNNING and self.may_hold_work and is_wanted:
            self._warn(self.insist(self._changed_by_calls([key])))

    def _check_at_exit(self) -> None:
        """Make a strict job fail if a setting ends as overridden or failed, which nothing has noticed earlier."""
        if strict.is_on(self._executor.plan.settings) and not stopping.refusal:
            self._state.is_exiting = self.may_hold_work = True
            self.insist(self.not_in_effect | self._changed_by_calls(self._executor.plan.decisions))
