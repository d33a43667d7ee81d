"""Logs a job's steps for `tfconf tune`, which reads the log and makes every decision.

Each process appends to a file of its own. A line is a word, a space and JSON:

    started null                       The process has imported TensorFlow, or made an interpreter.
    uses "dataset"                     It has used a feature for the first time.
    gpus [COUNT, BUSES, MASK, ORDER]   A CUDA build has listed its GPUs. These are the fields of a `Listing`.
    function [NAME, SIGNATURE, PLACE]  It has called a function for the first time, from that line of the script.
    12.345678 [NAME, SIGNATURE]        A call has returned, or a loop has run it, at that time.
    ended ERROR                        Python is exiting. ERROR is the name of an uncaught exception, or null.
"""

import atexit
import collections
import contextlib
import functools
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from ..._boot.barrier import Barrier
from ...host import mask, trial_child
from ...tf import callers, lite, step_internals, watcher
from ...tf.keras_steps import loops
from ...tf.tensorflow_internals import Config

DATASET, GRAPH, INTERPRETER, KERAS, RUNTIME = "dataset", "graph", "interpreter", "keras", "runtime"

_WRITE_SECONDS = 0.05


class StepCounter(watcher.Listener):
    """Writes this process's log, which `tune` reads as it grows.

    A system call in each step would slow short steps down, so their times are written in batches. A process that ends
    by os._exit or a signal loses its last batch. The log is opened for each write, since the job may close any
    descriptor and then get its number for a file of its own.
    """

    def __init__(self, folder: str) -> None:
        self._folder, self._path, self._has_tensorflow = folder, "", False

    @contextlib.contextmanager
    def around_import(self, name: str) -> Iterator[None]:
        yield
        if name != "tensorflow" or self._has_tensorflow:
            return
        self._has_tensorflow = True
        self._begin()
        # A feature that cannot be watched counts as used, so that `tune` still tries its settings.
        with Barrier(lambda reason: self.note_use(GRAPH)):
            step_internals.watch_calls(self.count_call)
            loops.batch_listeners.append(self._count_batches)
        with Barrier(lambda reason: self.note_use(DATASET)):
            step_internals.watch_datasets(lambda: self.note_use(DATASET))
        watcher.watch_tflite()

    @contextlib.contextmanager
    def around_listing(self) -> Iterator[None]:
        yield
        tf = sys.modules["tensorflow"]
        if tf.test.is_built_with_cuda():
            count = len(tf.config.list_physical_devices("GPU"))
            buses = [device.bus for device in trial_child.cuda_devices()] if count else []
            self._write_event("gpus", [count, buses, os.environ.get(mask.VARIABLE), os.environ.get(mask.ORDER)])

    @contextlib.contextmanager
    def around_start(self, kind: watcher.StartKind, callers_config: Config) -> Iterator[Config]:
        yield callers_config
        self.note_use(RUNTIME)

    @contextlib.contextmanager
    def around_interpreter(self, threads: int | None) -> Iterator[int | None]:
        yield threads
        self._begin()
        self.note_use(INTERPRETER)
        lite.wrap_calls(self._invoke)

    def _invoke(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        outputs = original(*args, **kwargs)
        self.count_call(("invoke", ""), INTERPRETER)
        return outputs

    def _begin(self) -> None:
        if not self._path:
            self._start_log()
            atexit.register(self._write_end)
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=self._start_log)

    def _start_log(self) -> None:
        self._labels: dict[step_internals.Function, str] = {}
        self._unwritten: collections.deque[tuple[float, step_internals.Function]] = collections.deque()
        self._latest = threading.local()  # Its `call` has the time and the function of this thread's latest call.
        self._next_write = 0.0
        self._lock = threading.RLock()  # A signal's handler may call a function while its thread is writing.
        self._features: set[str] = set()
        self._path = os.path.join(self._folder, f"{os.getpid()}-{os.urandom(4).hex()}")
        self._write_event("started", None)

    def note_use(self, feature: str) -> None:
        if feature not in self._features:
            self._features.add(feature)
            self._write_event("uses", feature)

    def count_call(self, function: step_internals.Function, feature: str = GRAPH) -> None:
        if function[0] == loops.LOOP_NAME:
            return
        if function not in self._labels:
            self._labels[function] = json.dumps(function)
            self.note_use(feature)
            if _is_within_keras():
                self.note_use(KERAS)
            self._write_event("function", [*function, callers.place() or "a library"])
        self._add_call(time.perf_counter(), function)

    def _count_batches(self, batches: int) -> None:
        """Log a loop's batches as evenly spaced calls of Keras's step, which always runs alone just before."""
        began, function = self._latest.call
        seconds = time.perf_counter() - began
        for number in range(1, batches + 1):
            self._add_call(began + seconds * number / batches, function)

    def _add_call(self, now: float, function: step_internals.Function) -> None:
        self._latest.call = now, function
        self._unwritten.append((now, function))
        if now >= self._next_write:
            self._next_write = now + _WRITE_SECONDS
            self._write_calls()

    def _write_calls(self) -> None:
        with self._lock:
            calls = [self._unwritten.popleft() for _ in range(len(self._unwritten))]
            self._write("".join(f"{seconds:.6f} {self._labels[function]}\n" for seconds, function in calls))

    def _write_end(self) -> None:
        self._write_calls()
        self._write_event("ended", type(sys.last_value).__name__ if hasattr(sys, "last_value") else None)

    def _write_event(self, word: str, value: object) -> None:
        self._write(f"{word} {json.dumps(value)}\n")

    def _write(self, lines: str) -> None:
        # A worker on another host has no such folder. The job goes on, and `tune` reports that it saw too few steps.
        with contextlib.suppress(OSError), open(self._path, "ab", buffering=0) as log:
            log.write(lines.encode())


def _is_within_keras() -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(module.startswith("keras.") for module in modules)


@functools.cache
def start(folder: str) -> None:
    """Count this process's steps. The finder calls this just before TensorFlow's import or an interpreter."""
    watcher.listeners.append(StepCounter(folder))
