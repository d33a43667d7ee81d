"""This module runs `child_program` with a time limit, and parses its reply."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..host import programs
from ..plan.trials import Library
from . import child_program

_SECONDS, _SECONDS_WITH_TENSORFLOW = 60, 300


class Request(NamedTuple):
    """A request says what the child should try, in order."""

    libraries: Sequence[Library] = ()
    cudnn: str | None = None  # The child reports the version of this copy of cuDNN.
    tensorflow: bool = False  # The child imports TensorFlow, which the fields below need.
    ops: Sequence[str] = ()  # It loads these op libraries.
    compile: bool = False  # It compiles a function with XLA.
    survey: bool = False  # It reports TensorFlow's version, the number of GPUs and the mapped files.


class Reply(NamedTuple):
    """A reply is how the child ended, and what it had reported by then."""

    ending: programs.Answer
    finished: bool = False
    trying: str | None = None  # The child was loading this file when it ended.
    error: str | None = None  # This says why that file did not load, unless loading it killed the child.
    version: str | None = None
    gpus: int | None = None
    mapped: Sequence[str] = ()

    @property
    def failure(self) -> str | None:
        return None if self.finished else self.ending.failure or "ended early"


def ask(python: str, request: Request, environ: Mapping[str, str]) -> Reply:
    """Run the request in a child of the interpreter `python`, and return its reply."""
    flags, seconds = ([], _SECONDS_WITH_TENSORFLOW) if request.tensorflow else (["-I", "-S"], _SECONDS)
    ending = programs.run_child(
        [python, *flags, child_program.__file__, json.dumps(request._asdict())], environ, seconds
    )
    fields: dict[str, Any] = {}
    for line in ending.output.splitlines():
        if line.startswith(child_program.MARK):
            with contextlib.suppress(ValueError, TypeError):  # A library's own output may have garbled the line.
                fields |= json.loads(line.removeprefix(child_program.MARK))
    reported = {name: value for name, value in fields.items() if name in Reply._fields and name != "ending"}
    return Reply(ending, **reported)
