"""A declarative initializer for TensorFlow: a setting is in effect, or you are told why not.

The names in `__all__` and `tfconf.compat.initialize_tensorflow` are public. Every other module is private.
"""

from __future__ import annotations

from . import _boot
from ._boot import seeds as _seeds  # noqa: F401  (it notes the generators' state before the program goes on)

# A rank that imports tfconf by itself has not named its profile yet, which may have `cluster.workers: mpi`.
if _boot.hides_exit_code_of_rank() and not _boot.is_profile_named() and not _boot.IS_TOO_OLD:
    from .tf import exit_code

    exit_code.make_visible()
    del exit_code

# Every Python under a profile imports this file as it starts, so it imports next to nothing, and not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Literal

    from ._errors import Problem, TfconfError, TfconfWarning
    from .executor.report import Report
    from .profile.loaded import Profile, ProfileSource
else:  # A type checker that saw `__getattr__` would accept any name.

    def __getattr__(name):
        """Import a public type when it is first used, so that importing tfconf stays cheap."""
        if name == "Profile":
            from .profile import loaded as module
        elif name == "Report":
            from .executor import report as module
        elif name in __all__:
            from . import _errors as module
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(module, name)

    def __dir__():
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
__all__ = ["Problem", "Profile", "Report", "TfconfError", "TfconfWarning", "apply", "load", "report"]
__version__ = "3.0.0"


def load(profile: ProfileSource = None, overrides: Mapping[str, object] | None = None) -> Profile:
    """Merge a profile, the environment and `overrides`, and check the result. Changes nothing.

    `profile` is a name, a path, a mapping or a loaded profile. `overrides` takes dotted or nested keys.
    """
    from .executor import api

    return api.load(profile, overrides)


def apply(
    profile: ProfileSource = None,
    overrides: Mapping[str, object] | None = None,
    on_late: Literal["error", "warn"] = "error",
) -> Report:
    """Import TensorFlow, configured as the profile says, and return a report. The runtime is not started.

    A setting that comes too late raises `TfconfError` with nothing changed; under `on_late="warn"` it is a
    `TfconfWarning`, and the rest is applied.
    """
    from .executor import api

    return api.apply(profile, overrides, on_late)


def report() -> Report | None:
    """Return the report of the profile that is active in this process, or None if there is none.

    It changes nothing, and neither imports nor starts TensorFlow.
    """
    from .executor import api

    return api.report()
