"""Notes the state in which a program leaves its process. Registered first, so it runs last."""

import atexit
import gc
import json
import logging
import os
import signal
import sys
import warnings


def _name(thing):
    return getattr(thing, "name", None) or getattr(thing, "__qualname__", type(thing).__name__)


def _note(path, process):
    if os.getpid() != process:
        return
    state = {f"variable {name}": value for name, value in os.environ.items()}
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        if isinstance(logger, logging.Logger):
            view = logger.level, logger.propagate, logger.disabled, *map(_name, logger.handlers + logger.filters)
            state |= {f"logger {logger.name}": view} if view != (0, True, False) else {}
    state |= {f"signal {number.name}": _name(signal.getsignal(number)) for number in signal.Signals}
    state["collector"] = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 1000
    state["warnings"] = list(map(str, warnings.filters))
    state["path"] = sys.path[1:]
    state["descriptors"] = len(os.listdir("/proc/self/fd"))
    with open(path, "w") as file:
        json.dump(state, file)


if "FINAL_STATE" in os.environ and "tfconf" not in os.path.basename(sys.orig_argv[1]):
    # These only shorten TensorFlow's import, as in tests/support/watch.py.
    gc.set_threshold(5_000_000)
    sys.setdlopenflags(os.RTLD_LAZY)
    sys.modules.update(dict.fromkeys(["IPython", "PIL", "fsspec"]))
    # Under runtime.fast_import, this library adds its own loggers and warning filters only once it is used.
    import requests  # noqa: F401

    atexit.register(_note, os.environ.pop("FINAL_STATE"), os.getpid())
