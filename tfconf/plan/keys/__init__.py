"""One module for each section of a profile. It holds each key's rule, setter, reader and undo.

A rule decides what a value comes to on this machine, and changes nothing. A setter is called by one of the rule's
steps, and returns the `Change` that undoes it. A reader returns the value in effect, whether or not a profile names the
key. Each module lists its keys in `KEYS`, and `plan/registry.py` gathers them.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol

from ..._text import shown
from ..._timeline import Phase
from ...tf.context_edits import change_context
from ...tf.patching import Change
from ...tf.state import TensorFlowState
from ...tf.tensorflow_internals import Config
from ..context import Context
from ..decision import Call, Decision, Reading, Step

NOT_FOR_INTERPRETERS = "an interpreter ignores it, and TensorFlow's runtime has not started"

Arguments = ParamSpec("Arguments")
Reader = Callable[[TensorFlowState], Reading | None]


class Key(NamedTuple):
    """All that tfconf knows about one key."""

    rule: Callable[[Any, Context], Decision]
    reader: Reader | None = None  # It returns None if there is nothing to read.
    readable_from: Phase = Phase.RUNNING  # Most of TensorFlow's getters would list the devices if called earlier.
    # A Session, a Server and list_local_devices() ignore tf.config. This copies the setting from the eager context's
    # config, which comes first, into theirs, unless their caller has set it there.
    add_to_config: Callable[[TensorFlowState, Config, Config], None] | None = None
    caveat: Callable[[TensorFlowState], str | None] | None = None  # It says what the setting lacks in this process.
    tensorflow_only: bool = False  # Keras on another backend ignores the setting.
    name: str = ""  # A key has the name of its rule, unless several keys share that rule.
    reaches_lite: bool = False  # It serves a TFLite or LiteRT interpreter too, so making one runs its steps.
    warns_after_start: bool = False  # A script's call gets a warning even once the runtime has started.

    def is_readable(self, state: TensorFlowState) -> bool:
        return self.readable_from <= state.phase() or (self.reaches_lite and state.has_interpreter)


class JobSession(Protocol):
    """What a setter may ask of the session that applies the profile."""

    @property
    def context(self) -> Context: ...
    @property
    def script_wins(self) -> bool: ...
    def warn(self, key: str, message: str) -> None: ...
    def print_report(self) -> None: ...
    def write_record(self, folder: str) -> None: ...


class JobState(TensorFlowState):
    """A setter is given this state. A reader must do without the job, since `tfconf capture` has none."""

    def __init__(self, start_environ: Mapping[str, str], job: JobSession) -> None:
        super().__init__(start_environ)
        self.job = job


def call(
    setter: Callable[Concatenate[JobState, Arguments], Change | None],
    *arguments: Arguments.args,
    **unused: Arguments.kwargs,
) -> Call:
    """Return the action of a step that calls this setter with these positional arguments."""
    return Call(setter, arguments)


def context_step(function: str, value: object, deadline: Phase = Phase.NEVER) -> Step:
    """Return the step that gives a value to a function of `tf`, such as "config.optimizer.set_jit"."""
    return Step(f"call tf.{function}({shown(value)})", call(_set_in_context, function, value), deadline=deadline)


def _set_in_context(state: TensorFlowState, function: str, value: object) -> Change:
    return change_context(lambda: operator.attrgetter(function)(state.tf)(value))


def config_switch(name: str, function: str, field: str, *, tensorflow_only: bool = False) -> Key:
    """Return the key for a switch that this function of `tf` sets, and that this field of a ConfigProto holds."""

    def add_to_config(state: TensorFlowState, eager: Config, config: Config) -> None:
        setattr(config, field, getattr(config, field) or getattr(eager, field))

    return Key(
        rule=lambda value, context: Decision(value, "", [context_step(function, value)]),
        reader=lambda state: echo(getattr(state.config_in_effect(), field)),
        add_to_config=add_to_config,
        tensorflow_only=tensorflow_only,
        name=name,
    )


def seen(value: object) -> Reading:
    """Return a reading that was taken in the thing that does the work, such as the threads or the allocator."""
    return Reading(value, is_evidence=True)


def echo(value: object) -> Reading:
    """Return a reading from a getter, a variable or a config, which only repeat what they were told."""
    return Reading(value, is_evidence=False)


def one_if_all_equal(values: list[Any]) -> Any:
    """Return the single value that every item of a list has, or else the list."""
    return values[0] if values and values.count(values[0]) == len(values) else values


def percentage_of(mib: int, percentage: str) -> int:
    """Return a percentage such as "12.5%" of a size, rounded down but at least 1."""
    whole, _, decimals = percentage.removesuffix("%").partition(".")
    return max(1, mib * int(whole + decimals) // int("100" + "0" * len(decimals)))
