"""Waits for `import tensorflow`. Every Python under a profile runs this at start, so it imports next to nothing."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Touching Keras while it is half imported breaks it, so its imports are watched too.
_WATCHED = ("tensorflow", "keras", "tf_keras")
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


class Watcher:
    """A finder that stays: one that left at its first question would be spent by a mere find_spec probe."""

    is_tfconf_watcher = True

    def __init__(self) -> None:
        self.armed = False
        self.depth = 0
        self.on_settled: Callable[[], None] | None = None
        self.start_environ = dict(os.environ)
        self.start_folder = os.devnull
        self._stderr: tuple[int, os.stat_result] | None = None

    def arm(self) -> None:
        self.armed = True
        try:
            # pytest replaces fd 2, and what is written there is lost if the process then ends at once.
            self._stderr = os.dup(2), os.fstat(2)
            self.start_folder = os.getcwd()
        except OSError:
            pass
        if hasattr(os, "register_at_fork"):  # a daemon must not hold its parent's stderr open
            os.register_at_fork(after_in_child=self._drop_stderr)

    def first_stderr(self) -> int:
        try:
            return (
                self._stderr[0] if self._stderr and os.path.samestat(os.fstat(self._stderr[0]), self._stderr[1]) else 2
            )
        except OSError:
            return 2

    def _drop_stderr(self) -> None:
        if self.first_stderr() != 2:
            os.close(self.first_stderr())
        self._stderr = None

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name not in _WATCHED:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                if spec.loader:
                    spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
                return spec
        return None

    def run(self, name: str, execute: Callable[[], None]) -> None:
        self.depth += 1
        try:
            if name == "tensorflow" and self.armed:
                _executor(self).import_tensorflow(self, execute)
            else:
                execute()
        finally:
            self.depth -= 1
        if self.on_settled and not self.depth:
            self.on_settled()


class _Loader:
    def __init__(self, loader: Any, watcher: Watcher) -> None:
        self._loader, self._watcher = loader, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        self._watcher.run(module.__name__, lambda: self._loader.exec_module(module))


def _executor(watcher: Watcher) -> Any:
    """This interpreter's own tfconf if it has one, so that tfconf.apply() sees what the hook did. Else ours."""
    import importlib.util

    if sys.version_info < (3, 10):  # noqa: UP036  (the command may be any Python)
        message = f"tfconf: error: {sys.executable} is too old to be configured; use Python 3.10 or later\n"
        os.write(watcher.first_stderr(), os.fsencode(message))
        os._exit(1)
    own = importlib.util.find_spec("tfconf")
    if own and own.origin and os.path.isfile(os.path.join(os.path.dirname(own.origin), "executor", "hooked.py")):
        return importlib.import_module("tfconf.executor.hooked")
    ours = importlib.util.spec_from_file_location("_tfconf", os.path.join(_PACKAGE, "__init__.py"))
    if ours and ours.loader and "_tfconf" not in sys.modules:
        sys.modules["_tfconf"] = importlib.util.module_from_spec(ours)
        ours.loader.exec_module(sys.modules["_tfconf"])
    return importlib.import_module("_tfconf.executor.hooked")


def watcher() -> Watcher:
    """The process's one watcher. This file may be loaded twice: by tfconf.pth and by sitecustomize."""
    for finder in sys.meta_path:
        if getattr(finder, "is_tfconf_watcher", False):
            return finder  # type: ignore[return-value]
    new = Watcher()
    sys.meta_path.insert(0, new)
    return new


def install() -> None:
    if not watcher().armed:
        watcher().arm()
