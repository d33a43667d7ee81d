"""Reads a plan's settings back from the running process. Reading never lists devices or starts the runtime."""

import re
from collections.abc import Collection, Iterable

from .._text import shown
from .._timeline import Phase
from ..host.libraries import is_loaded
from ..plan.decision import Decision, Outcome, Plan, Reading, Status
from ..plan.keys import find_key
from ..plan.reconcile import AlreadyRead
from ..profile.setting import Setting
from ..tf import keras_internals, tensorflow_internals
from ..tf.state import TensorFlowState
from ..tf.watcher import StartKind
from .report import Device, Snapshot, as_planned


def _waits_for_later_phase(name: str, decision: Decision, phase: Phase) -> bool:
    """Return whether a setting has a reader that may not be called yet."""
    key = find_key(name)
    return bool(decision.reader and key and key.readable_from > phase)


def _read(name: str, decision: Decision, state: TensorFlowState) -> Reading | None:
    if not decision.reader or _waits_for_later_phase(name, decision, state.phase()):
        return None
    return decision.reader(state)


def values(plan: Plan, names: Iterable[str], state: TensorFlowState) -> dict[str, object]:
    """Return the value in effect of each of these keys that can be read by now."""
    readings = {name: _read(name, plan.decisions[name], state) for name in names}
    return {name: reading.value for name, reading in readings.items() if reading}


def already_read(plan: Plan, names: Collection[str], state: TensorFlowState) -> AlreadyRead:
    """Return what TensorFlow has in place of those steps of these keys whose deadline has passed."""
    phase = state.phase()
    passed = [(name, step) for name, step in plan.steps() if name in names and step.deadline <= phase]
    variables = {name: state.environment.as_read(name) for name in plan.variables}
    libraries = [step.library for _, step in passed if step.library]
    return AlreadyRead(
        phase,
        {name: value for name, value in variables.items() if value is not None},
        values(plan, dict(passed), state),
        [library for library in libraries if is_loaded(library.answers_to or library.path)],
    )


def snapshot(plan: Plan, waiting: Collection[str], state: TensorFlowState) -> Snapshot:
    """Return the outcome of each setting, and the devices. `waiting` names the keys whose steps have yet to run."""
    phase, backend = state.phase(), keras_internals.backend()
    if phase >= Phase.DEVICES_MADE:
        state.measure_limits()
    devices = _devices(state) if phase == Phase.RUNNING else []
    outcomes = {}
    for name, setting in plan.settings.items():
        decision, key = plan.decisions[name], find_key(name)
        if decision.status or name in waiting or _waits_for_later_phase(name, decision, phase):
            outcome = as_planned(name, setting, decision)
        else:
            caveat = key.caveat(state) if key and key.caveat and phase >= Phase.IMPORTED else None
            outcome = _outcome(setting, decision, _read(name, decision, state), caveat)
        if key and key.tensorflow_only and backend != "tensorflow":
            limit = f"it reaches TensorFlow only, and Keras runs on {backend}"
            outcome = outcome._replace(reason=_joined(outcome.reason, limit))
        outcomes[name] = outcome
    return Snapshot(outcomes, devices)


def _outcome(setting: Setting, decision: Decision, reading: Reading | None, caveat: str | None) -> Outcome:
    if reading and reading.value != decision.value:
        return Outcome(setting, Status.OVERRIDDEN, reading.value, f"tfconf set {shown(decision.value)}")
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
