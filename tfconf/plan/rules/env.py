from __future__ import annotations

import re

from ..._text import quoted
from .. import lists
from ..context import Context
from ..model import Deadline, Decision, Step, add, variable

# When each family of variables is read. Only for the first is that certain, so for the rest lateness is a warning.
_READ_AT = [
    (r"LD_|DYLD_|GLIBC_TUNABLES$", Deadline.START, False),
    (r"MALLOC_|TCMALLOC_|MIMALLOC_|PYTHON(?!PATH$)", Deadline.START, True),
    (r"TF_CONFIG$|TF_GPU_|TF_FORCE_GPU_|TF_NUM_", Deadline.RUNTIME, True),
    (r"CUDA_", Deadline.LISTING, True),
    (r"TF_|TF2_|KERAS_|ONEDNN_|DNNL_|OMP_|KMP_|MKL_|OPENBLAS_", Deadline.IMPORT, True),
    (r"", Deadline.NEVER, False),
]


def any_variable(name: str, value: str, context: Context) -> Decision:
    """The rule for every key under `env`."""
    if name in lists.VARIABLES:
        return _list(name, value)
    if context.inherited.get(name, value) != value:
        reason = f"the inherited {quoted(context.inherited[name])} wins over {quoted(value)}"
        if re.search("KEY|TOKEN|SECRET|PASS|CREDENTIAL", name.upper()):  # warnings end up in logs
            reason = "the inherited value differs, and wins"
        warning = f"{reason}; unset {name} to get the profile's value"
        return Decision(context.inherited[name], reason, status="overridden", warnings=[warning])
    deadline, optional = next((at, optional) for family, at, optional in _READ_AT if re.match(family, name))
    return Decision(value, "", [variable(name, value, deadline, optional=optional)])


def _list(name: str, value: str) -> Decision:
    items = lists.items(name, value)
    if name == "PYTHONPATH":
        steps = [add(name, item, Deadline.NEVER) for item in items]
        return Decision(value, "", [*steps, Step("python_path", (items,), Deadline.NEVER, "add it to sys.path")])
    if name == "LD_PRELOAD":
        return Decision(
            value, "", [add(name, item, Deadline.START) for item in items], trials=[("starts", name, items)]
        )
    steps = [add(name, item, Deadline.LISTING) for item in items]
    return Decision(value, "", steps, trials=[("xla_flags", name, value)] if items else [])
