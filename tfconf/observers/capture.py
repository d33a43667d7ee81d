"""Starts to watch a Python of `tfconf capture`'s job. The larger part is imported only together with TensorFlow."""

from __future__ import annotations

import contextlib
import logging  # noqa: F401  (only a module that has been imported can be watched)
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from .._boot import hook
from ..executor import frame_stack
from ..process.setter_calls import CallWatch
from .capture_environment import EnvironmentWatch

if TYPE_CHECKING:
    from .capture_recorder import Recorder

FOLDER_VARIABLE = "__TFCONF_CAPTURE"  # Each process leaves its notes in this folder.


class _Observer:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._recorder: Recorder | None = None
        self._calls = CallWatch()
        self._calls.watch()
        self._environment = EnvironmentWatch()
        # The hook imports TensorFlow and Keras through this method.
        self._watcher = hook.watcher()
        self._run_as_usual = self._watcher.run
        vars(self._watcher)["run"] = self._run

    def _run(self, name: str, execute: Callable[[], None]) -> None:
        if name == "tensorflow" and not any(map(os.environ.get, ("TFCONF_PROFILE", "__TFCONF_HANDOFF"))):
            self._watcher.armed = False  # With no profile, importing the rest of tfconf would only cost time.
        with self.importing(name):
            frame_stack.call_with_room(lambda: self._run_as_usual(name, execute))

    @contextlib.contextmanager
    def importing(self, name: str) -> Iterator[None]:
        """Surround the import of a module that the hook watches."""
        if name == "tensorflow" and not self._recorder:
            from .capture_recorder import Recorder

            self._recorder = Recorder(self._folder, self._watcher.start_environ, self._calls, self._environment)
        if self._recorder and name in ("tensorflow", "keras", "tf_keras"):
            with self._recorder.importing(name):
                yield
        else:
            yield


def start() -> _Observer | None:
    """Start to watch this process, unless that has been done or is not wanted. Python calls this as it starts."""
    watcher = vars(hook.watcher())
    if watcher.get("is_captured") or not os.environ.get(FOLDER_VARIABLE):
        return None
    watcher["is_captured"] = True
    hook.attach()
    return _Observer(os.environ[FOLDER_VARIABLE])


def importing() -> contextlib.AbstractContextManager[object]:
    """Surround `import tensorflow`. This starts the watch where the job has replaced PYTHONPATH, or ignores it."""
    observer = start()
    return observer.importing("tensorflow") if observer else contextlib.nullcontext()
