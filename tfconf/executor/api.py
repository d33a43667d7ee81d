"""tfconf.load and tfconf.apply."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
import warnings
from collections.abc import Mapping

from .._errors import Problem, TfconfError, TfconfWarning
from ..profile import loader
from ..profile.settings import Profile, ProfileSource, Settings
from . import session
from .report import Report


def load(profile: ProfileSource, overrides: Mapping[str, object] | None) -> Profile:
    settings, notices = merged(profile, overrides, keep_applied=profile is None)
    for notice in notices:
        _warn(notice)
    return Profile(settings)


def apply(profile: ProfileSource, overrides: Mapping[str, object] | None, on_late: str) -> Report:
    if on_late not in ("error", "warn"):
        raise TfconfError(f'on_late is "error" or "warn", not {on_late!r}')
    running = session.current()
    settings, notices = merged(profile, overrides, keep_applied=True)
    running.hooked, running.warn, running.guard = False, _warn, contextlib.nullcontext
    return configure_and_import(settings, notices, on_late)


def merged(
    profile: ProfileSource, overrides: Mapping[str, object] | None, *, keep_applied: bool
) -> tuple[Settings, list[Problem]]:
    if not isinstance(overrides, Mapping | None):
        raise TfconfError(f'overrides is a mapping, such as {{"threads.intra_op": 4}}, not {type(overrides).__name__}')
    running = session.current()
    start = running.inheritance()
    if running.plan and keep_applied:
        return loader.load(profile, overrides, start.users_environ, running.plan.context.settings, running.inputs)
    if profile is None and (outer := start.handed_down()):
        return loader.load(None, overrides, start.users_environ, outer.settings, outer.inputs)
    return loader.load(profile, overrides, start.users_environ)


def require_tensorflow() -> None:
    if "tensorflow" not in sys.modules and not importlib.util.find_spec("tensorflow"):
        other = "for another environment's, run `tfconf apply PROFILE -- COMMAND`"
        raise TfconfError(
            f"TensorFlow is not installed for {sys.executable}; pip install 'tfconf[tensorflow]', or, {other}"
        )


def configure_and_import(settings: Settings, notices: list[Problem], on_late: str = "error") -> Report:
    require_tensorflow()
    running = session.current()
    running.configure(settings, notices, on_late)
    running.watcher.armed = "tensorflow.python" not in sys.modules  # so that we act before any neighbour's hook
    importlib.import_module("tensorflow").config  # noqa: B018  (a lazily loaded module runs only when touched)
    with running.importing():  # where it was imported earlier, or past the watcher
        pass
    return running.report()


def _warn(problem: Problem) -> None:
    """Points at the nearest caller outside tfconf."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("tfconf", "tensorflow"):
        frame, level = frame.f_back, level + 1
    warnings.warn(str(problem), TfconfWarning, stacklevel=level)
