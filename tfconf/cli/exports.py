"""Writes a plan's variables as lines for sh, bash or zsh to evaluate."""

import re
from collections.abc import Mapping

from ..plan.decision import AddToVariable, Plan
from ..plan.gpu_choice import HIDE_ALL
from ..profile.variables import MASK

# An unquoted `eval $(...)` joins the lines, so a comment swallows the rest, and blanks in a value are lost.
# Joined, these two lines stop the shell before it changes anything. Apart, they leave no trace.
_REFUSAL_OF_JOINED_LINES = [
    "export __TFCONF_QUOTED=__TFCONF_QUOTED",
    'unset "${__TFCONF_QUOTED?put double quotes around the substitution of tfconf env}"',
]


def lines(plan: Plan, inherited: Mapping[str, str]) -> list[str]:
    local = _for_this_host_only(plan, inherited)
    result = []
    for name, value in plan.variables.items():
        command = f"unset {name}" if value is None else f"export {name}={_quoted(value)}"
        result.append(f"{command}  # for this host and worker only" if name in local else command)
    can_be_joined = all(re.fullmatch(r"export [^\s']+", line) for line in result)
    return result if can_be_joined else [*_REFUSAL_OF_JOINED_LINES, *result]


def _quoted(value: str) -> str:
    """Quote a value for the shell. `shlex.quote` would leave `=ls` bare, which zsh expands to that command's path."""
    if re.fullmatch(r"[A-Za-z0-9_./,:+-]+", value):
        return value
    return "'" + value.replace("'", "'\"'\"'") + "'"


def _for_this_host_only(plan: Plan, inherited: Mapping[str, str]) -> set[str]:
    """Return the names of the variables whose values would be wrong on another host, or for another worker."""
    names = set()
    for key, step in plan.steps():
        if step.variable:
            is_found_here = key in ("preload.allocator", "preload.presets", "cluster.workers")
            is_worked_out = not key.startswith("env.") and plan.settings[key].value in ("auto", "rank")
            names_cards = step.variable == MASK and plan.variables[MASK] != HIDE_ALL
            extends_inherited = isinstance(step.action, AddToVariable) and step.variable in inherited
            if is_found_here or is_worked_out or names_cards or extends_inherited:
                names.add(step.variable)
    return names
