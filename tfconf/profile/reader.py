"""This module reads profile files, and merges each with the profiles that it extends."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence

from .._errors import Problem, TfconfError
from .._text import quoted, shown, suggestion
from . import search
from .layer import Layer
from .paths import Paths
from .setting import Setting, Settings, merge

# These limits are far above what real profiles need. docs/limits.md states them.
_MAX_FILE_BYTES = 256 * 1024
_MAX_EXTENDS_DEPTH = 16
_MAX_EXTENDED_FILES = 64


class ProfileReader:
    """This class reads a profile and those that it extends, each file once.

    Mistakes inside the files are added to `problems`. A missing profile raises `TfconfError`.
    """

    def __init__(self, environ: Mapping[str, str], problems: list[Problem], *, allow_unset: bool = False) -> None:
        self.opened: list[str] = []
        self.consulted: set[str] = set()  # This has every path that was tried, even if no file is there.
        self._environ = environ
        self._problems = problems
        self._allow_unset = allow_unset
        self._merged: dict[str, Settings] = {}
        # This maps each file's label to the labels of the files that it extends, directly or not.
        self._ancestors: dict[str, set[str]] = {}
        self._chain: list[str] = []  # These files are being read, and each extends the next.

    def find(self, name: str, *, local: bool = True, beside: str | None = None) -> str:
        """Return the path of the profile `name`, looking in the folder `beside` and then along the search path."""
        # A file that extends its own name means the next profile of that name, so skip those already being read.
        being_read = [os.path.realpath(path) for path in self._chain if _stem(path) == name == _stem(self._chain[-1])]
        for folder in itertools.chain([beside] if beside else [], search.folders(self._environ, local=local)):
            self.consulted.update(os.path.join(folder, name + suffix) for suffix in search.SUFFIXES)
            for path in search.files_named(name, folder):
                if os.path.realpath(path) not in being_read:
                    if folder == search.local_folder() and not being_read and folder != beside:
                        self._warn_if_shadowing(name, path)
                    return path
        if name != name.lower():
            with contextlib.suppress(TfconfError):
                return self.find(name.lower(), local=local, beside=beside)
        looked = ", ".join(folder for folder in search.folders(self._environ) if folder != search.BUILT_IN_FOLDER)
        hint = suggestion(name, [known for known in search.available(self._environ) if known != name])
        if not beside and (nearby := search.files_named(name, os.curdir)):
            hint = f"for the file here, write {nearby[0]}"
        raise TfconfError(f"no profile named {quoted(name)} in {looked} or the built-ins; {hint}")

    def _warn_if_shadowing(self, name: str, path: str) -> None:
        for folder in search.config_folders():
            for hidden in search.files_named(name, folder):
                message = f"this file shadows {hidden}; rename it, or give the path of the one that you mean"
                self._problems.append(Problem(message, file=search.label(path)).as_warning())

    def own_settings(self, path: str) -> Settings:
        """Return the settings of one file, without those of the profiles that it extends."""
        label = search.label(path)
        paths = Paths(os.path.dirname(path), self._environ, self._allow_unset)
        return Layer(label, paths, self._problems).read_file(read_bytes(path, label))

    def read(self, path: str) -> Settings:
        """Return the settings of a file, merged with those of the profiles that it extends."""
        self.consulted.add(path)
        real = os.path.realpath(path) if "\0" not in path else path
        if real in map(os.path.realpath, self._chain):
            circle = " -> ".join(map(search.label, [*self._chain, path]))
            raise TfconfError(f"profiles extend each other in a circle: {circle}; remove one link")
        if path not in self._merged:
            if len(self._chain) > _MAX_EXTENDS_DEPTH:
                raise self._limit_exceeded(f"more than {_MAX_EXTENDS_DEPTH} levels of extends; flatten the chain")
            if len(self.opened) > _MAX_EXTENDED_FILES:
                raise self._limit_exceeded(f"more than {_MAX_EXTENDED_FILES} extended files; merge some of them")
            own = self.own_settings(path)
            self.opened.append(path)
            self._chain.append(path)
            try:
                self._merged[path] = self.with_parents(own, os.path.dirname(path))
            finally:
                self._chain.pop()
        return self._merged[path]

    def _limit_exceeded(self, message: str) -> TfconfError:
        return _LimitExceeded(Problem(message, "extends", search.label(self.opened[0])))

    def with_parents(self, own: Settings, folder: str | None) -> Settings:
        """Return `own` merged over the profiles that its `extends` names. They are looked for in `folder` first."""
        own.pop("version", None)
        extends = own.pop("extends", Setting(None, ""))
        parents = [self._read_parent(name, extends, folder) for name in extends.value or []]
        for key, message in _reverted_keys(parents, self._ancestors):
            if key not in own:
                self._problems.append(extends.problem("extends", message).as_warning())
        settings = _merge_parents(parents)
        merge(settings, own)
        return settings

    def _read_parent(self, parent: str, extends: Setting, folder: str | None) -> Settings:
        if self._allow_unset and "${" in parent:
            message = f"{parent} was not checked, since its variable is not set here"
            self._problems.append(extends.problem("extends", message).as_warning())
            return {}
        try:
            path = parent if os.path.isabs(parent) else self.find(parent, beside=folder)
            settings = self.read(path)
        except _LimitExceeded:
            raise
        except TfconfError as error:
            self._problems.append(extends.problem("extends", str(error)))
            return {}
        label = search.label(path)
        self._ancestors.setdefault(extends.source, set()).update([label], self._ancestors.get(label, ()))
        return settings


def read_bytes(path: str, label: str) -> bytes:
    """Return a file's content, or raise if it is unreadable or too large. Messages call the file `label`."""
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = "Is a directory" if os.path.isdir(path) else getattr(error, "strerror", error)  # Windows blames access.
        raise TfconfError(Problem(f"cannot read it: {cause}; check the path and permissions", file=label)) from None
    if len(content) > _MAX_FILE_BYTES:
        message = f"larger than {_MAX_FILE_BYTES // 1024} KiB, which is the limit; is it the right file?"
        raise TfconfError(Problem(message, file=label))
    return content


class _LimitExceeded(TfconfError):
    """This error stops all reading, unlike other errors in an extended profile."""


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _merge_parents(parents: Sequence[Settings]) -> Settings:
    settings: Settings = {}
    for parent in parents:
        merge(settings, parent)
    settings.pop("description", None)
    return settings


def _reverted_keys(parents: Sequence[Settings], ancestors: Mapping[str, set[str]]) -> Iterator[tuple[str, str]]:
    """Yield each key, with a warning, that one parent changes and a later parent resets to a shared base's value.

    `ancestors` maps each file to the files that it extends, directly or not.
    """
    if len(parents) < 2:
        return
    for key, winner in _merge_parents(parents).items():
        for lost in reversed([parent[key] for parent in parents if key in parent]):
            if winner.source in ancestors.get(lost.source, ()) and _replaces(winner, lost):
                cause = f"{key}: {shown(lost.value)} from {lost.origin} is undone by {shown(winner.value)}"
                cause += f" from {winner.origin}, which a later profile in this list brings in again"
                yield key, f"{cause}; set the key here, or list the profile that changes it last"
                break


def _replaces(winner: Setting, lost: Setting) -> bool:
    """Return whether merging `winner` over `lost` changes any part of the value of `lost`."""
    if isinstance(winner.value, dict) and isinstance(lost.value, dict):  # Mappings merge entry by entry.
        return any(winner.value.get(name, item) != item for name, item in lost.value.items())
    return bool(winner.value != lost.value)
