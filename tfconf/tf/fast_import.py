"""Shortens the import of TensorFlow and Keras, mostly by loading the libraries that they seldom need at first use.

Three savings are left out, since they would change the job. Objects that stayed frozen would shorten the exit, but a
file that they refer to might never be flushed. Binding symbols lazily would let a library that is loaded later replace
TensorFlow's. Putting off the import of Keras would make it read KERAS_BACKEND later.
"""

import builtins
import contextlib
import functools
import gc
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from .import_savings import skipping_unused_work
from .patching import find

_FROZEN_BY_PYTHON = 1000  # Python 3.12 starts with a few hundred objects frozen.
# Before adding a release, check that its modules in the table below use those imports only inside functions.
_KNOWN_KERAS = tuple(f"3.{minor}." for minor in range(10, 17))
# Each of these modules gets a stand-in for what it imports. Every other importer gets the real thing.
_DEFERRED = {
    "keras": ["keras.wrappers"],
    "keras._tf_keras.keras": ["keras.wrappers"],
    "keras.src.callbacks.remote_monitor": ["requests"],
    "keras.src.saving.file_editor": ["IPython"],
    "keras.src.utils.audio_dataset_utils": ["scipy.signal", "scipy.io.wavfile"],
    "keras.src.visualization.plot_bounding_box_gallery": ["matplotlib.patches"],
    "keras.src.visualization.plot_image_gallery": ["matplotlib.pyplot"],
    "tensorflow.python.distribute.failure_handling.failure_handling_util": ["requests"],
    "tensorflow.python.keras.callbacks": ["requests"],
    "tensorflow.python.keras.engine.training_arrays_v1": ["scipy.sparse.issparse"],
    "tensorflow.python.keras.engine.training_v1": ["scipy.sparse.issparse"],
}


@contextlib.contextmanager
def importing_fast() -> Iterator[None]:
    """Surround the import of TensorFlow or Keras. Either may import the other, so this can be nested."""
    with _collector_paused(), _libraries_deferred(), skipping_unused_work():
        yield


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Freezing and unfreezing moves every object to the oldest generation, which the next collections do not walk.
        # Nothing stays frozen, so all is finalised as usual. A freeze of the program's own must not be undone.
        if gc.get_freeze_count() < _FROZEN_BY_PYTHON:
            gc.freeze()
            gc.unfreeze()
        if was_collecting:
            gc.enable()


@contextlib.contextmanager
def _libraries_deferred() -> Iterator[None]:
    usual_import: Callable[..., Any] = builtins.__import__

    def deferring_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        importer = globals.get("__name__") if isinstance(globals, dict) else None
        if importer in _DEFERRED and not level and (deferred := _deferred(importer, name, fromlist or ())):
            return deferred
        return usual_import(name, globals, locals, fromlist, level)

    vars(builtins)["__import__"] = deferring_import
    try:
        yield
    finally:
        if vars(builtins)["__import__"] is deferring_import:  # A library that has wrapped it since keeps its wrapper.
            vars(builtins)["__import__"] = usual_import


def _deferred(importer: str, name: str, fromlist: Sequence[str]) -> Any:
    """Return what an import statement takes its stand-in from, or None if the statement must run as usual."""
    wanted = ".".join([name, *fromlist])
    if wanted not in _DEFERRED[importer] or wanted in sys.modules or not _is_known(importer):
        return None
    library = "sklearn" if wanted == "keras.wrappers" else name.partition(".")[0]  # The wrappers subclass its classes.
    if not sys.modules.get(library) and not importlib.util.find_spec(library):
        return None
    stand_in = _is_sparse if wanted == "scipy.sparse.issparse" else _StandIn(wanted)
    return SimpleNamespace(**{wanted.rpartition(".")[2]: stand_in}) if "." in wanted else stand_in


def _is_known(importer: str) -> bool:
    """Return whether we know how this module uses its imports. Those of TensorFlow are old, and no longer change."""
    return importer.startswith("tensorflow.") or str(find("keras.src.version", "__version__")).startswith(_KNOWN_KERAS)


def _is_sparse(value: object) -> bool:
    """Answer as SciPy's `issparse` does. No sparse matrix exists before its module has been imported."""
    return bool(sys.modules.get("scipy.sparse") and importlib.import_module("scipy.sparse").issparse(value))


@functools.cache  # Two importers of one module get the same object.
class _StandIn(ModuleType):
    """Passes each use on to the real module, which Python imports the first time. It is never in `sys.modules`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self.__name__), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(importlib.import_module(self.__name__), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(importlib.import_module(self.__name__), name)

    def __dir__(self) -> list[str]:
        return dir(importlib.import_module(self.__name__))

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)
