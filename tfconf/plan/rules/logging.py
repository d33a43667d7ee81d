from __future__ import annotations

from ..._text import shown
from ..._timeline import Phase
from ...profile.variables import CPP_LEVELS
from ..context import Context
from ..decision import Decision, IfLate, Scheduled, set_variable
from ..probes import ReadLogLevel, ReadSwitch
from ..steps import FilterNoise, PrintReport, SetLogLevel, SetSwitch, WriteRecord
from ..trials import FolderIsWritable


def level(value: str, context: Context) -> Decision:
    # Every built-in has a level. It must not keep them from being applied after the import.
    if_late = IfLate.WARN if context.settings["logging.level"].built_in else IfLate.FAIL
    steps = [
        set_variable("TF_CPP_MIN_LOG_LEVEL", CPP_LEVELS[value], if_late),
        Scheduled(SetLogLevel(value), f"show TensorFlow's and Keras's Python lines from {value} up"),
    ]
    return Decision(value, "", steps, ReadLogLevel(value))


def verbosity(value: int, context: Context) -> Decision:
    return Decision(value, "", [set_variable("TF_CPP_MAX_VLOG_LEVEL", value or None)])


def vmodule(value: dict[str, int], context: Context) -> Decision:
    text = ",".join(f"{name}={level}" for name, level in value.items())
    return Decision(value, "", [set_variable("TF_CPP_VMODULE", text)])


def device_placement(value: bool, context: Context) -> Decision:
    step = Scheduled(
        SetSwitch("device_placement", value), f"call tf.debugging.set_log_device_placement({shown(value)})"
    )
    return Decision(value, "", [step], ReadSwitch("device_placement"))


def filter_noise(value: bool, context: Context) -> Decision:
    text = "drop the known start-up lines during the import"
    steps = [Scheduled(FilterNoise(), text, Phase.IMPORTING, Phase.IMPORTED, IfLate.WARN)] if value else []
    if value and not context.machine.driver.is_installed:
        text = "drop CUDA's complaint that there is no driver"
        steps.append(Scheduled(FilterNoise(no_driver=True), text, Phase.LISTING, Phase.LISTED, IfLate.IGNORE))
    return Decision(value, "", steps)


def report(value: bool, context: Context) -> Decision:
    step = Scheduled(PrintReport(), "print the report when the runtime starts", Phase.RUNNING)
    return Decision(value, "", [step] if value else [])


def record(value: str, context: Context) -> Decision:
    step = Scheduled(WriteRecord(value), f"write a record in {value} when the runtime starts", Phase.RUNNING)
    return Decision(value, "", [step], trials=[FolderIsWritable(value)])


RULES = (level, verbosity, vmodule, device_placement, filter_noise, report, record)
