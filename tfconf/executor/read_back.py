"""Reads a plan's settings back from the running process, and finds those that the script has overridden.

Unless a setting is enforced, the script wins, by a variable or a call. Reading never lists devices or starts anything.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping

from .._text import shown
from .._timeline import Phase
from ..plan import suggestions
from ..plan.decision import SOMEONE, Decision, Outcome, Plan, Status
from ..plan.keys import NOT_FOR_INTERPRETERS
from ..plan.registry import KEYS, ask
from ..profile import variables
from ..profile.secrets import masked
from ..profile.setting import Setting, Settings
from ..tf import environment, keras_internals, tensorflow_internals
from ..tf.state import TensorFlowState
from ..tf.watcher import StartKind
from .report import Device, Snapshot, as_planned, displayed


def _waits_for_later_phase(name: str, decision: Decision, state: TensorFlowState) -> bool:
    """Return whether a setting has a reader that may not be called yet."""
    return bool(decision.reader and name in KEYS and not KEYS[name].is_readable(state))


def values(plan: Plan, names: Iterable[str], state: TensorFlowState) -> dict[str, object]:
    """Return the value in effect of each of these keys that can be read by now."""
    readable = [name for name in names if not _waits_for_later_phase(name, plan.decisions[name], state)]
    return {name: reading.value for name in readable if (reading := ask(name, plan.decisions[name].reader, state))}


def snapshot(plan: Plan, waiting: Collection[str], state: TensorFlowState) -> Snapshot:
    """Return the outcome of each setting, and the devices. `waiting` names the keys whose steps have yet to run."""
    phase, backend = state.phase(), keras_internals.backend()
    if phase >= Phase.DEVICES_MADE:
        state.measure_limits()
    devices = _devices(state) if phase == Phase.RUNNING else []
    outcomes = {}
    for name, setting in plan.settings.items():
        decision, key = plan.decisions[name], KEYS.get(name)
        if key and not key.reaches_lite and state.has_interpreter and phase < Phase.RUNNING:
            outcomes[name] = Outcome(setting, Status.SKIPPED, None, NOT_FOR_INTERPRETERS)
            continue
        if decision.status or name in waiting or _waits_for_later_phase(name, decision, state):
            outcome = as_planned(name, setting, decision)
        else:
            caveat = ask(name, key.caveat, state) if key and phase >= Phase.IMPORTED else None
            outcome = _outcome(name, plan, state, caveat)
        if key and key.tensorflow_only and backend != "tensorflow":
            limit = f"it reaches TensorFlow only, and Keras runs on {backend}"
            outcome = outcome._replace(reason=_joined(outcome.reason, limit))
        outcomes[name] = outcome
    return Snapshot(outcomes, devices)


def _outcome(key: str, plan: Plan, state: TensorFlowState, caveat: str | None = None) -> Outcome:
    setting, decision = plan.settings[key], plan.decisions[key]
    reading = ask(key, decision.reader, state)
    if reading and reading.value != decision.value:
        reason = _changed_by_call(key, reading.value, decision.value, state.calls.places.get(key))
        return Outcome(setting, Status.OVERRIDDEN, reading.value, reason)
    status = Status.OBSERVED if reading and reading.is_evidence else Status.SET
    return Outcome(setting, status, decision.value, _joined(decision.reason, caveat))


def _joined(*reasons: str | None) -> str:
    return "; ".join(filter(None, reasons))


def _devices(state: TensorFlowState) -> list[Device]:
    kind, config, _ = state.latest_start
    # The eager context is asked only if it has started, since asking would start it.
    is_eager = kind is StartKind.EAGER
    found = state.tf.config.list_logical_devices() if is_eager else tensorflow_internals.local_devices(config)
    places, devices = state.logical_gpus(config), []
    for device in found:
        local_name = re.sub(r"^/job:localhost/.*(?=/device:)", "", device.name)
        card = state.cards[places[local_name]] if state.cards and local_name in places else None
        about_card = (card.name, card.number, card.uuid, state.real_limits.get(local_name)) if card else ()
        devices.append(Device(device.name, device.device_type, *about_card))
    return devices


def changed_variables(before: Mapping[str, str], now: Mapping[str, str], coming: Phase) -> list[str]:
    """Return the changed variables that TensorFlow will read in the coming phase or later."""
    return [name for name in environment.changes(before, now) if coming <= variables.about(name).deadline < Phase.NEVER]


def follow_variables(
    settings: Settings,
    before: Mapping[str, str],
    now: Mapping[str, str],
    coming: Phase,
    place_of_call: Callable[[str, object], str | None] = lambda key, value: None,
) -> tuple[Settings, dict[str, Outcome]]:
    """Lay the variables that the script changed in time over the settings. Return those, and the ones that lost."""
    settings, overridden = dict(settings), {}
    for name, variable in variables.TABLE.items():
        key, text = variable.key, now.get(name)
        if not key or variable.deadline < coming or before.get(name) == text:
            continue
        asked = settings.get(key)
        value = None if text is None else variable.parse(text)
        if asked and asked.value != value:
            text = text and masked(name, text)
            change = f"unset {name}" if text is None else f"set {name}={shown(text)}"
            meaning = "" if value is None or shown(value) == text else f" ({shown(value)})"
            reason = f"{SOMEONE} {change}{meaning}, which wins over {displayed(key, asked.value)}"
            if place := place_of_call(key, value):  # tfconf passes a call of set_memory_growth on by its variable.
                reason = _changed_by_call(key, value, asked.value, place)
            overridden[key] = Outcome(settings.pop(key), Status.OVERRIDDEN, text if value is None else value, reason)
        if value is not None and name in variables.LAYER:
            settings.setdefault(key, Setting(value, name))
    variables.admit_verbose_logs(settings)
    return settings, overridden


def changed_by_calls(plan: Plan, keys: Iterable[str], state: TensorFlowState) -> dict[str, Outcome]:
    """Return the outcome of each of these settings whose value in effect is not the planned one."""
    binding = [key for key in keys if not suggestions.yields_to_calls(key, plan.settings[key])]
    readable = [key for key in binding if not _waits_for_later_phase(key, plan.decisions[key], state)]
    outcomes = {key: _outcome(key, plan, state) for key in readable if not plan.decisions[key].status}
    return {key: outcome for key, outcome in outcomes.items() if outcome.status is Status.OVERRIDDEN}


def _changed_by_call(key: str, actual: object, planned: object, place: str | None) -> str:
    """Say who has changed a setting to what. `place` is the line of the call, if tfconf has seen it."""
    who = f"{place} changed it, and wins" if place else f"{SOMEONE} changed it at a line that tfconf did not see"
    return f"it is {displayed(key, actual)}, not {displayed(key, planned)}: {who}"
