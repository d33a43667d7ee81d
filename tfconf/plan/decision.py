"""What a plan is made of: a decision for each setting, the steps that carry it out, and its outcome."""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .._errors import Problem
from .._timeline import Phase
from ..host.trial_child import Library
from ..profile import variables
from ..profile.secrets import masked
from ..profile.setting import Setting, Settings
from .suggestions import is_suggestion

SOMEONE = "the script or a library"  # A message names this as the one who made a change whose line is not known.
_ENFORCED_BY = {
    "threads.intra_op": "threads.enforce",
    "threads.inter_op": "threads.enforce",
    "memory.limit": "memory.enforce",
    "memory.split": "memory.enforce",
}


class Status(enum.Enum):
    OBSERVED = "observed"
    SET = "set"
    PENDING = "pending"
    SKIPPED = "skipped"
    OVERRIDDEN = "overridden"
    FAILED = "failed"


class IfLate(enum.Enum):
    """What happens when a step's deadline has already passed."""

    FAIL = enum.auto()
    WARN = enum.auto()
    IGNORE = enum.auto()  # The step is for child processes, and another step serves this one.


class Lifetime(enum.Enum):
    """How long the effect of a step lasts."""

    UNTIL_UNSET = enum.auto()
    UNTIL_DEADLINE = enum.auto()  # The effect lasts only while TensorFlow is imported, or lists its devices.
    PERMANENT = enum.auto()


class Call(NamedTuple):
    """A setter or a check, and its arguments. Two calls are equal if they would do the same."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class SetVariable(NamedTuple):
    name: str
    value: str | None  # None removes the variable.


class AddToVariable(NamedTuple):
    name: str
    item: str
    first: bool = False


class LeaseRequest(NamedTuple):
    text: str
    needs_python: bool
    candidates: list[str]  # These are the UUIDs of the cards to choose from.
    cards: int
    wait: float
    per_worker: bool
    share_mib: dict[str, int] | None = None  # The job needs only this much of each card, by its UUID.
    deadline: Phase = Phase.LISTED


class SeatRequest(NamedTuple):
    text: str
    needs_python: bool = True
    deadline: Phase = Phase.NEVER


class AddressExchange(NamedTuple):
    """The MPI ranks tell each other their addresses, within this time."""

    seconds: float
    text: str = "exchange addresses with the other MPI ranks, and set TF_CONFIG"
    needs_python: bool = True
    deadline: Phase = Phase.RUNNING


class Step(NamedTuple):
    """A variable to write or a setter to call, with the words that a dry run prints and its place on the timeline."""

    text: str
    action: Call | SetVariable | AddToVariable
    earliest: Phase = Phase.IMPORTED
    deadline: Phase = Phase.NEVER
    if_late: IfLate = IfLate.FAIL
    lifetime: Lifetime = Lifetime.UNTIL_UNSET
    needs_python: bool = True  # A step that does not need Python is done before exec, and so reaches any program.
    library: Library | None = None  # The step loads this native library.
    starts_runtime: bool = False  # Such a step runs after all others, whose deadlines it would pass.

    @property
    def variable(self) -> str | None:
        """The name of the variable that the step writes."""
        return self.action.name if isinstance(self.action, SetVariable | AddToVariable) else None


class Reading(NamedTuple):
    """A setting's value in effect. Without evidence, it only shows what the setting was last told to be."""

    value: object
    is_evidence: bool


class Decision(NamedTuple):
    """What one setting comes to in this process."""

    value: Any
    reason: str = ""
    steps: Sequence[Step] = ()
    trials: Sequence[Call] = ()  # These checks run before anything changes.
    status: Status | None = None  # It is set where the setting is skipped, overridden or pending from the outset.
    warnings: Sequence[str] = ()
    # This replaces the key's own reader, where only the decision knows what to look for. It must return `value`.
    reader: Callable[[Any], Reading | None] | None = None
    can_be_checked: bool = True  # If not, nothing is read back, since no particular value is expected.
    gpu_mib: list[int] | None = None  # The decision lets TensorFlow take this much of each card.
    files: Sequence[str] = ()  # It loads these native files, beside the libraries of its steps.
    # The process must get this before the setting can be decided. A dry run prints its text among the steps.
    request: LeaseRequest | SeatRequest | AddressExchange | None = None


class Plan(NamedTuple):
    settings: Settings
    decisions: dict[str, Decision]
    variables: dict[str, str | None]  # These are the values that the steps add up to. None removes a variable.
    warnings: list[Problem]
    # Once the process has got one of these three, it plans again.
    lease: LeaseRequest | None = None
    seat: SeatRequest | None = None
    exchange: AddressExchange | None = None

    def steps(self) -> Iterator[tuple[str, Step]]:
        """Yield every step, with its setting's key."""
        return ((key, step) for key, decision in self.decisions.items() for step in decision.steps)

    def changed_keys(self, old: "Plan") -> list[str]:
        """Return the keys whose steps or request differ from those in the old plan."""
        before = {key: (one.steps, one.request) for key, one in old.decisions.items()}
        return [key for key, one in self.decisions.items() if before.get(key) != (one.steps, one.request)]

    @property
    def affinity(self) -> list[int] | None:
        """The CPUs to which the plan pins the process, if it does."""
        decision = self.decisions.get("threads.affinity")
        return decision.value if decision and decision.steps else None

    @property
    def libraries(self) -> list[Library]:
        return [step.library for _, step in self.steps() if step.library]

    def library_files(self) -> Iterator[tuple[str, str]]:
        """Yield the key and the path of each library, allocator and file of ops that the plan loads."""
        for key, decision in self.decisions.items():
            yield from ((key, step.library.path) for step in decision.steps if step.library)
            yield from ((key, path) for path in decision.files)

    @property
    def gpu_mib(self) -> list[int] | None:
        """The memory that TensorFlow may take on each of its cards, or None where the plan sets no limit."""
        return next((decision.gpu_mib for decision in self.decisions.values() if decision.gpu_mib), None)


NO_PLAN = Plan({}, {}, {}, [])


class Outcome(NamedTuple):
    """How a setting has fared. Every report is drawn from these."""

    setting: Setting
    status: Status
    actual: object = None
    reason: str = ""


class CannotApply(Exception):
    """The setting cannot be applied on this machine. `key` names another setting, if that one is at fault."""

    def __init__(self, *messages: str, key: str | None = None) -> None:
        self.messages, self.key = messages, key


class NotDescribed(Exception):
    """A host file does not give this fact, so the setting cannot be checked."""


class OnAnotherHost(Exception):
    """The work may run on other hosts, so only its workers can know this fact."""


def as_warnings(outcomes: dict[str, Outcome]) -> list[Problem]:
    """Return a warning for each outcome, except where a suggestion has yielded to the script."""
    return [
        outcome.setting.problem(key, outcome.reason + _ways_out(key, outcome)).as_warning()
        for key, outcome in outcomes.items()
        if not (outcome.status is Status.OVERRIDDEN and is_suggestion(key, outcome.setting))
    ]


def _ways_out(key: str, outcome: Outcome) -> str:
    """Say what the user can do about a script's override. The reason of a failure says so itself."""
    if outcome.status is not Status.OVERRIDDEN:
        return ""
    search = " (`tfconf capture` finds it)" if outcome.reason.startswith(SOMEONE) else ""
    cap = f", or set {_ENFORCED_BY[key]} to make it the maximum" if key in _ENFORCED_BY else ""
    return f"; to get the profile's value, remove that line{search}{cap}; to keep the script's, set this key to null"


def skipped(reason: str, *steps: Step, warn: bool = False) -> Decision:
    return Decision(None, reason, steps, status=Status.SKIPPED, warnings=[f"skipped: {reason}"] if warn else [])


def set_variable(name: str, value: object, if_late: IfLate = IfLate.FAIL) -> Step:
    """Return the step that sets a variable, or that removes it if the value is None."""
    text = f"unset {name}" if value is None else f"set {name}={masked(name, str(value))}"
    return _variable_step(text, SetVariable(name, None if value is None else str(value)), if_late)


def add_to_variable(name: str, item: str, if_late: IfLate = IfLate.FAIL, *, first: bool = False) -> Step:
    return _variable_step(f"add {masked(name, item)} to {name}", AddToVariable(name, item, first), if_late)


def _variable_step(text: str, action: SetVariable | AddToVariable, if_late: IfLate) -> Step:
    return Step(text, action, Phase.STARTED, variables.about(action.name).deadline, if_late, needs_python=False)
