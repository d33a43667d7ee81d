"""Shortens the searches of `tfconf tune`, which leaves alone each key that a variable fixes."""

from tfconf.profile import schema

_FIXED = {
    "threads.intra_op": "2",
    "threads.inter_op": "2",
    "threads.affinity": "auto",
    "runtime.onednn": "true",
    "runtime.xla": "false",
    "runtime.steps_per_execution": "1",
    "data.threads": "2",
    "preload.allocator": "null",
}


def searching_only(*keys):
    """Returns the variables that fix all other keys."""
    return {schema.variable_for(key): value for key, value in _FIXED.items() if key not in keys}
