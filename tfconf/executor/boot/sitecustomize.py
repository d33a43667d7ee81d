"""Installs tfconf's hook, then runs the sitecustomize that this one hides. Any Python 3 may run this file."""

import os
import sys

import _tfconf_hook  # type: ignore[import-not-found]

_tfconf_hook.install()

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.normpath(folder) != _here]
_this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize  # type: ignore[import-not-found, unused-ignore]  # noqa: F401
except ImportError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
