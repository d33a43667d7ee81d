"""The steps that wait for their moment on the timeline, and those that have run and can be undone."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._errors import TfconfError
from .._timeline import Phase
from ..plan.decision import Call, Lifetime, Plan, Step
from ..plan.keys import JobState, StepFailed, find_key
from ..tf import watcher
from ..tf.patching import Change
from .read_back import Difference


class _Done(NamedTuple):
    key: str
    step: Step
    change: Change


class StepQueue:
    """Holds the steps that wait for their moment, runs them, and remembers how to undo them."""

    def __init__(self, state: JobState, on_failure: Callable[[str, str], None]) -> None:
        """`on_failure` is given the key and the reason when a step fails without stopping the job."""
        self.waiting: list[tuple[str, Step]] = []
        self._done: list[_Done] = []
        self._state, self._on_failure = state, on_failure

    def update(self, difference: Difference, phase: Phase, *, keep_scripts_values: bool) -> None:
        """Undo the steps of each key that was removed or changed, and queue the new steps.

        With `keep_scripts_values`, a key that the script has set by itself since its step ran is left alone.
        """
        outdated = [done for done in self._done if done.key in difference.to_undo and done.step.deadline > phase]
        left_alone = {done.key for done in outdated if keep_scripts_values and not done.change.is_intact()}
        self._undo(done for done in outdated if done.key not in left_alone)
        self.waiting = [(key, step) for key, step in self.waiting if key not in difference.to_undo]
        self.waiting += [(key, step) for key, step in difference.to_run if key not in left_alone]
        self.waiting.sort(key=lambda entry: (entry[1].starts_runtime, entry[1].earliest))

    def report_again(self, plan: Plan) -> None:
        """Queue the report and the record once more, since an interpreter and the runtime each count as a start."""
        steps = [(key, step) for key, step in plan.steps() if step.earliest == Phase.RUNNING and _reaches_lite(key)]
        self.waiting += [entry for entry in steps if entry not in self.waiting]

    def due(self, phase: Phase) -> list[tuple[str, Step]]:
        """Return the waiting steps whose moment has come."""
        is_lite = self._state.has_interpreter
        return [(key, step) for key, step in self.waiting if _may_run(step, phase) or (is_lite and _reaches_lite(key))]

    def run(self, phase: Callable[[], Phase]) -> None:
        """Run every step whose moment has come. A step may list devices, which moves the phase and comes back here."""
        while entry := next(iter(self.due(phase())), None):
            self.waiting.remove(entry)
            key, step = entry
            has_missed_its_moment = step.lifetime is Lifetime.UNTIL_DEADLINE and step.earliest < phase()
            if has_missed_its_moment or not isinstance(step.action, Call):
                continue
            try:
                with self._state.calls.unreported():
                    change = step.action.function(self._state, *step.action.arguments)
            except StepFailed as failure:
                self._on_failure(key, str(failure))
            except TfconfError:
                self.waiting.insert(0, entry)  # The step stays, so that the program's next attempt fails too.
                raise
            else:
                self._state.calls.disown(key)
                if change:
                    self._done.append(_Done(key, step, change))

    def end_temporary_steps(self) -> None:
        """Undo the steps that last only while TensorFlow is imported, or while it lists its devices."""
        self._undo(done for done in self._done if done.step.lifetime is Lifetime.UNTIL_DEADLINE)

    def _undo(self, steps: Iterable[_Done]) -> None:
        for done in reversed(list(steps)):
            self._done.remove(done)
            with self._state.calls.unreported():
                done.change.undo()


def _reaches_lite(name: str) -> bool:
    key = find_key(name)
    return bool(key and key.reaches_lite)


def _may_run(step: Step, phase: Phase) -> bool:
    is_keras_half_imported = bool(watcher.imports_running)
    if step.earliest == Phase.KERAS_IMPORTED and is_keras_half_imported:
        return False
    return step.earliest <= phase
