from __future__ import annotations

from ...profile.tf_variables import CPP_LEVELS
from ..context import Context, rule
from ..model import Deadline, Decision, Step, call, variable


@rule("logging.level")
def level(value: str, context: Context) -> Decision:
    # Every built-in has a level. It must not keep them from being applied after the import.
    optional = context.settings["logging.level"].built_in
    steps = [
        variable("TF_CPP_MIN_LOG_LEVEL", CPP_LEVELS[value], Deadline.IMPORT, optional=optional),
        Step("log_level", (value,), Deadline.NEVER, f"show TensorFlow's and Keras's Python lines from {value} up"),
    ]
    return Decision(value, "", steps, ("log_level", value))


@rule("logging.verbosity")
def verbosity(value: int, context: Context) -> Decision:
    return Decision(value, "", [variable("TF_CPP_MAX_VLOG_LEVEL", value or None, Deadline.IMPORT)])


@rule("logging.vmodule")
def vmodule(value: dict[str, int], context: Context) -> Decision:
    text = ",".join(f"{name}={level}" for name, level in value.items())
    return Decision(value, "", [variable("TF_CPP_VMODULE", text, Deadline.IMPORT)])


@rule("logging.device_placement")
def device_placement(value: bool, context: Context) -> Decision:
    step = call("debugging.set_log_device_placement", value)
    return Decision(value, "", [step], ("getter", "debugging.get_log_device_placement"))


@rule("logging.filter_noise")
def filter_noise(value: bool, context: Context) -> Decision:
    step = Step("filter_noise", (), Deadline.IMPORT, "drop the known start-up lines during the import", optional=True)
    return Decision(value, "", [step] if value else [])


@rule("logging.report")
def report(value: bool, context: Context) -> Decision:
    step = Step("report", (), Deadline.NEVER, "print the report when the runtime starts")
    return Decision(value, "", [step] if value else [])
