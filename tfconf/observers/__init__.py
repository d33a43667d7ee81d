"""Watches a job from inside, for a command that has started it. It needs only the standard library.

The command names one of this package's modules in a variable. That module's `importing()` surrounds the job's
`import tensorflow`, whether or not a profile is applied. No other job imports any of them.
"""

from __future__ import annotations

import contextlib
import importlib
import os

VARIABLE = "__TFCONF_OBSERVER"


def importing() -> contextlib.AbstractContextManager[object]:
    """Return the context manager of the observer that the environment names, or one that does nothing."""
    name = os.environ.get(VARIABLE)
    if not name:
        return contextlib.nullcontext()
    manager: contextlib.AbstractContextManager[object] = importlib.import_module(f".{name}", __package__).importing()
    return manager
