"""The section `env`: any other variable. One rule serves all of its keys."""

import re
import sys

from ..._text import quoted
from ..._timeline import Phase
from ...host.files import absolute
from ...profile import variables
from ...profile.secrets import MASKED, masked
from ...tf.state import TensorFlowState
from .. import lists
from ..context import Context
from ..decision import Decision, IfLate, Lifetime, Status, Step, add_to_variable, set_variable
from ..trials import process_starts, trial, xla_accepts
from . import call


def variable(name: str, value: str, context: Context) -> Decision:
    if context.machine.platform == "win32":  # Its names have no case, and Python shows them in capitals.
        name = name.upper()
    if variables.about(name).is_list:
        return _list_variable(name, value)
    if context.inherited.get(name, value) != value:
        inherited = masked(name, context.inherited[name])
        reason = f"the inherited {quoted(inherited)} wins over {quoted(masked(name, value))}"
        if inherited == MASKED:
            reason = "the inherited value differs, and wins"
        warning = f"{reason}; unset {name} to get the profile's value"
        return Decision(inherited, reason, status=Status.OVERRIDDEN, warnings=[warning])
    # Only the system loader's variables have a deadline that is certain.
    if_late = IfLate.FAIL if re.match(variables.LOADERS_OWN, name) else IfLate.WARN
    return Decision(value, "", [set_variable(name, value, if_late)])


def _list_variable(name: str, value: str) -> Decision:
    items = lists.items(name, value)
    steps = [add_to_variable(name, item) for item in items]
    if name == "PYTHONPATH":
        action = call(extend_python_path, items)
        steps.append(Step("add it to sys.path", action, Phase.STARTED, lifetime=Lifetime.PERMANENT))
        return Decision(value, "", steps)
    if name == "LD_PRELOAD":
        return Decision(value, "", steps, trials=[trial(process_starts, name, items)])
    return Decision(value, "", steps, trials=[trial(xla_accepts, name, value)] if items else [])


def extend_python_path(state: TensorFlowState, folders: list[str]) -> None:
    sys.path += [folder for folder in map(absolute, folders) if folder not in sys.path]
