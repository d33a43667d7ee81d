"""Profile files, merged with those that they extend."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Mapping

from .._errors import Problem, TfconfError
from .._text import quoted, suggestion
from . import limits, parents, search
from .layer import Layer
from .paths import Paths
from .settings import Setting, Settings, merge


class Files:
    """Reads one profile's files, each once. Faults in them go to `problems`; a profile that is not there raises."""

    def __init__(self, environ: Mapping[str, str], problems: list[Problem], *, allow_unset: bool = False) -> None:
        self.opened: list[str] = []
        self.consulted: set[str] = set()  # every path that was tried, whether or not a file is there
        self._environ = environ
        self._problems = problems
        self._allow_unset = allow_unset
        self._merged: dict[str, Settings] = {}
        self._ancestors: dict[str, set[str]] = {}  # by label, the files that each one extends, directly or not
        self._chain: list[str] = []

    def find(self, name: str, *, local: bool = True, beside: str | None = None) -> str:
        # A file may extend the next profile of its own name, and so may that one.
        namesakes = [os.path.realpath(path) for path in self._chain if _stem(path) == name == _stem(self._chain[-1])]
        for folder in itertools.chain([beside] if beside else [], search.folders(self._environ, local=local)):
            self.consulted.update(os.path.join(folder, name + suffix) for suffix in search.SUFFIXES)
            for path in search.files_named(name, folder):
                if os.path.realpath(path) not in namesakes:
                    if folder == search.local_folder() and not namesakes and folder != beside:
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
        """One file, without those that it extends."""
        label = search.label(path)
        paths = Paths(os.path.dirname(path), self._environ, self._allow_unset)
        return Layer(label, paths, self._problems).read_file(content_of(path, label))

    def read(self, path: str) -> Settings:
        self.consulted.add(path)
        real = os.path.realpath(path) if "\0" not in path else path
        if real in map(os.path.realpath, self._chain):
            circle = " -> ".join(map(search.label, [*self._chain, path]))
            raise TfconfError(f"profiles extend each other in a circle: {circle}; remove one link")
        if path not in self._merged:
            if len(self._chain) > limits.EXTENDS_DEPTH:
                raise self._past_limit(f"more than {limits.EXTENDS_DEPTH} levels of extends; flatten the chain")
            if len(self.opened) > limits.EXTENDS_FILES:
                raise self._past_limit(f"more than {limits.EXTENDS_FILES} extended files; merge some of them")
            own = self.own_settings(path)
            self.opened.append(path)
            self._chain.append(path)
            try:
                self._merged[path] = self.with_parents(own, os.path.dirname(path))
            finally:
                self._chain.pop()
        return self._merged[path]

    def _past_limit(self, message: str) -> TfconfError:
        return _PastLimit(Problem(message, "extends", search.label(self.opened[0])))

    def with_parents(self, own: Settings, folder: str | None) -> Settings:
        own.pop("version", None)
        extends = own.pop("extends", Setting(None, ""))
        found = [settings for parent in extends.value or [] if (settings := self._parent(parent, extends, folder))]
        for key, message in parents.undone(found, self._ancestors):
            if key not in own:
                self._problems.append(extends.problem("extends", message).as_warning())
        settings = parents.merged(found)
        merge(settings, own)
        return settings

    def _parent(self, parent: str, extends: Setting, folder: str | None) -> Settings:
        if self._allow_unset and "${" in parent:
            message = f"{parent} was not checked, since its variable is not set here"
            self._problems.append(extends.problem("extends", message).as_warning())
            return {}
        try:
            path = parent if os.path.isabs(parent) else self.find(parent, beside=folder)
            settings = self.read(path)
        except _PastLimit:
            raise
        except TfconfError as error:
            self._problems.append(extends.problem("extends", str(error)))
            return {}
        label = search.label(path)
        self._ancestors.setdefault(extends.source, set()).update([label], self._ancestors.get(label, ()))
        return settings


def content_of(path: str, label: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise TfconfError(Problem(f"cannot read it: {cause}; check the path and permissions", file=label)) from None
    if len(content) > limits.FILE_BYTES:
        message = f"larger than {limits.FILE_BYTES // 1024} KiB, which is the limit; is it the right file?"
        raise TfconfError(Problem(message, file=label))
    return content


class _PastLimit(TfconfError):
    """Ends the reading, where other faults let it go on."""


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]
