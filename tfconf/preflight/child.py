"""Runs `child_program`, with a time limit, and checks its reply."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from .._records import NamedTuple
from ..host import children
from ..plan.steps import LoadLibrary
from . import child_program

_SECONDS, _SECONDS_WITH_TENSORFLOW = 60, 300


class Request(NamedTuple):
    libraries: Sequence[LoadLibrary] = ()
    cudnn: str | None = None  # a copy to ask for its version
    tensorflow: bool = False  # import it, and then do what follows
    ops: Sequence[str] = ()
    compile: bool = False
    survey: bool = False


class Reply(NamedTuple):
    ending: children.Answer
    finished: bool = False
    trying: str | None = None  # the file that it was loading when it ended
    error: str | None = None  # why that file was refused, unless it killed the child
    version: str | None = None
    gpus: int | None = None
    mapped: Sequence[str] = ()

    @property
    def failure(self) -> str | None:
        return None if self.finished else self.ending.failure or "ended early"


def ask(python: str, request: Request, environ: Mapping[str, str]) -> Reply:
    flags, seconds = ([], _SECONDS_WITH_TENSORFLOW) if request.tensorflow else (["-I", "-S"], _SECONDS)
    ending = children.ask([python, *flags, child_program.__file__, json.dumps(request._asdict())], environ, seconds)
    fields: dict[str, Any] = {}
    for line in ending.output.splitlines():
        if line.startswith(child_program.MARK):
            with contextlib.suppress(ValueError, TypeError):  # a library's own output may have broken into the line
                fields |= json.loads(line.removeprefix(child_program.MARK))
    return Reply(ending, **{name: fields[name] for name in Reply._fields[1:] if name in fields})
