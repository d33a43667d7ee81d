"""What must be tried before anything changes, as plain data. `preflight` tries it."""

from __future__ import annotations

from .._records import NamedTuple
from .steps import LoadLibrary


class LibrariesLoad(NamedTuple):
    libraries: list[LoadLibrary]


class OpsLoad(NamedTuple):
    paths: list[str]


class ProcessStarts(NamedTuple):
    variable: str
    preloaded: list[str]


class XlaAccepts(NamedTuple):
    variable: str
    flags: str


class FolderIsWritable(NamedTuple):
    folder: str


class ServerAnswers(NamedTuple):
    server: str
    seconds: float


Trial = LibrariesLoad | OpsLoad | ProcessStarts | XlaAccepts | FolderIsWritable | ServerAnswers
