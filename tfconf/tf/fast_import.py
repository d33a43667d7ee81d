"""Shortens the import of TensorFlow and Keras, mostly by loading the libraries that they seldom need at first use."""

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

from .patching import find

_FROZEN_BY_PYTHON = 1000  # Python 3.12 starts with a few hundred objects frozen.
_DECORATORS = "tensorflow.python.util.tf_decorator"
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
    with _collector_paused(), _imports_intercepted():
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
def _signatures_made_once(decorators: Any) -> Iterator[None]:
    """TensorFlow's `make_decorator` works out the same signature twice in a row, for each of some 4,000 functions."""
    usual = {name: getattr(decorators, name, None) for name in ("inspect", "fullargspec_to_signature")}
    # Older releases work out no signature. In a nested import, the other caller may have come first.
    if not all(usual.values()) or isinstance(decorators.inspect, SimpleNamespace):
        yield
        return
    decorators.fullargspec_to_signature = _answering_twice(decorators.fullargspec_to_signature)
    decorators.inspect = SimpleNamespace(**vars(decorators.inspect))
    decorators.inspect.signature = _answering_twice(decorators.inspect.signature)
    try:
        yield
    finally:
        vars(decorators).update(usual)


def _answering_twice(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap a function, so that each result also answers the very next call if that has the same argument."""
    kept: dict[int, tuple[object, object]] = {}  # This holds the argument too, so that its id is not used again.

    def answer(argument: object) -> object:
        if earlier := kept.pop(id(argument), None):
            return earlier[1]
        kept.clear()
        kept[id(argument)] = argument, (result := function(argument))
        return result

    return answer


@contextlib.contextmanager
def _imports_intercepted() -> Iterator[None]:
    """Hand out the stand-ins, and speed up TensorFlow's decorators as soon as their module has been imported."""
    usual_import: Callable[..., Any] = builtins.__import__
    at_end, awaits_decorators = contextlib.ExitStack(), _DECORATORS not in sys.modules

    def our_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        nonlocal awaits_decorators
        if awaits_decorators and hasattr(sys.modules.get(_DECORATORS), "TFDecorator"):
            awaits_decorators = False
            at_end.enter_context(_signatures_made_once(sys.modules[_DECORATORS]))
        importer = globals.get("__name__") if isinstance(globals, dict) else None
        if importer in _DEFERRED and not level and (deferred := _deferred(importer, name, fromlist or ())):
            return deferred
        return usual_import(name, globals, locals, fromlist, level)

    vars(builtins)["__import__"] = our_import
    try:
        with at_end:
            yield
    finally:
        if vars(builtins)["__import__"] is our_import:  # A library that has wrapped it since keeps its wrapper.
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
