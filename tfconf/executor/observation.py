"""Reads settings back from the running process. Looking never lists devices or starts the runtime."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable

from .._text import shown
from .._timeline import Phase
from ..host.installed import version_in
from ..plan import steps
from ..plan.decision import Decision
from ..plan.outcome import Outcome, Status
from ..plan.planner import Plan
from ..plan.probes import ready_at
from ..plan.reconcile import AlreadyRead
from ..profile.settings import Setting
from ..report.snapshot import Device, Snapshot, as_planned
from . import internals, keras_internals
from .effects import dispatch, preload
from .effects.dispatch import Process
from .effects.reading import Reading
from .live import Live, Maker

_TENSORFLOW_ONLY = (
    r"threads\.in|memory\.|gpus\.required|runtime\.(deterministic|tf32|onednn|xla|soft_placement|cpu_devices)"
)
_WaitsForTensorFlow = (
    steps.LimitGpus
    | steps.SetGrowth
    | steps.SplitCpu
    | steps.HideGpus
    | steps.ShowGpus
    | steps.PrintReport
    | steps.WriteRecord
)


def _readings(plan: Plan, keys: Iterable[str], process: Process) -> dict[str, Reading]:
    readings, phase = {}, process.live.phase()
    for key in keys:
        probe = plan.decisions[key].probe
        if probe is not None and ready_at(probe) <= phase:
            with contextlib.suppress(NotImplementedError):
                readings[key] = dispatch.read(probe, process)
    return readings


def read_back(plan: Plan, keys: Iterable[str], process: Process) -> dict[str, object]:
    """The actual value of each key that can be read by now."""
    return {key: reading.value for key, reading in _readings(plan, keys, process).items()}


def already_read(plan: Plan, keys: Collection[str], process: Process) -> AlreadyRead:
    phase = process.live.phase()
    passed = [(key, item.step) for key, item in plan.schedule() if key in keys and item.deadline <= phase]
    as_read = {name: process.live.environment.as_read(name) for name in plan.variables}
    libraries = [step for _, step in passed if isinstance(step, steps.LoadLibrary)]
    return AlreadyRead(
        phase,
        {name: value for name, value in as_read.items() if value is not None},
        read_back(plan, dict(passed), process),
        [library for library in libraries if preload.is_loaded(library.answers_to or library.path)],
    )


def snapshot(plan: Plan, queued: Collection[str], process: Process) -> Snapshot:
    phase = process.live.phase()
    if phase >= Phase.DEVICES_MADE:
        process.live.measure_limits()
    devices = _devices(process.live) if phase == Phase.RUNNING else []
    readings, outcomes, backend = _readings(plan, plan.decisions, process), {}, keras_internals.backend()
    for key, setting in plan.settings.items():
        decision = plan.decisions[key]
        cannot_be_read_yet = decision.probe is not None and ready_at(decision.probe) > phase
        if decision.status or key in queued or cannot_be_read_yet:
            outcome = as_planned(key, setting, decision)
        else:
            caveats = [_caveat(item.step, process.live) for item in decision.steps if phase >= Phase.IMPORTED]
            outcome = _as_read(setting, decision, readings.get(key), caveats)
        if backend != "tensorflow" and re.match(_TENSORFLOW_ONLY, key):
            limit = f"it reaches TensorFlow only, and Keras runs on {backend}"
            outcome = outcome._replace(reason=_joined([outcome.reason, limit]))
        outcomes[key] = outcome
    return Snapshot(outcomes, devices)


def _as_read(setting: Setting, decision: Decision, reading: Reading | None, caveats: list[str | None]) -> Outcome:
    if reading and reading.value != decision.value:
        return Outcome(setting, Status.OVERRIDDEN, reading.value, f"tfconf set {shown(decision.value)}")
    status = Status.OBSERVED if reading and reading.is_evidence else Status.SET
    return Outcome(setting, status, decision.value, _joined([decision.reason, *caveats]))


def _joined(reasons: list[str | None]) -> str:
    return "; ".join(dict.fromkeys(filter(None, reasons)))


def _caveat(step: steps.Step, live: Live) -> str | None:
    """What a step lacks on this version."""
    if isinstance(step, steps.SetLogLevel) and version_in(live.tf.__version__) < (2, 22):
        return "this TensorFlow may print a few C++ lines, about devices and XLA, at any level"
    if isinstance(step, steps.SetPrecision) and not keras_internals.can_keep_policy():
        return "with this Keras it holds in one thread only, and until clear_session()"
    if isinstance(step, steps.SetDataThreads | steps.SetDataRam) and not internals.can_add_dataset_options():
        return "this TensorFlow offers no way to reach its pipelines; set the options on each dataset"
    if isinstance(step, _WaitsForTensorFlow) and not internals.can_wait():
        return "this TensorFlow lists its devices at import, so do not fork after it; a script's changes go unreported"
    return None


def _devices(live: Live) -> list[Device]:
    maker, config, _ = live.latest
    # Asking the eager context would start it.
    found = live.tf.config.list_logical_devices() if maker is Maker.EAGER else internals.local_devices(config)
    places, devices = live.logical_gpus(config), []
    for device in found:
        local = re.sub(r"^/job:localhost/.*(?=/device:)", "", device.name)
        card = live.cards[places[local]] if live.cards and local in places else None
        about = (card.name, card.number, card.uuid, live.real_limits.get(local)) if card else ()
        devices.append(Device(device.name, device.device_type, *about))
    return devices
