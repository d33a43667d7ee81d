"""What must be tried before anything changes, as plain data. The package `preflight` carries out these trials."""

from __future__ import annotations

from typing import NamedTuple


class Library(NamedTuple):
    """A native library to load."""

    path: str
    is_global: bool = False  # Its symbols are offered to the libraries that are loaded later.
    answers_to: str | None = None  # TensorFlow will open it by this name.


class LibrariesLoad(NamedTuple):
    libraries: list[Library]


class OpsLoad(NamedTuple):
    paths: list[str]


class ProcessStarts(NamedTuple):
    variable: str
    paths: list[str]


class XlaAccepts(NamedTuple):
    variable: str
    flags: str


class FolderIsWritable(NamedTuple):
    folder: str


class ServerAnswers(NamedTuple):
    server: str
    seconds: float


class AddressIsLocal(NamedTuple):
    """A worker should be on the host that the list of workers gives for its rank. A failure is only a warning."""

    address: str
    rank: int


Trial = LibrariesLoad | OpsLoad | ProcessStarts | XlaAccepts | FolderIsWritable | ServerAnswers | AddressIsLocal
