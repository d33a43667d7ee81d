"""This module finds profiles by name. It never looks in parent folders, since a profile can load code."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from .. import _boot
from .paths import absolute, start_folder
from .setting import BUILT_IN

BUILT_IN_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "builtin")
SUFFIXES = (".yaml", ".yml")


def local_folder() -> str:
    return os.path.join(_boot.START_FOLDER, "profiles")


def config_folders() -> list[str]:
    """Return the user's configuration folder, and then the system's."""
    import platformdirs

    system = platformdirs.site_config_dir("tfconf", appauthor=False, multipath=True)
    return [platformdirs.user_config_dir("tfconf", appauthor=False), *system.split(os.pathsep)]


def folders(environ: Mapping[str, str], *, local: bool = True) -> Iterator[str]:
    """Yield the folders of the search path in order. `local` includes the project's `profiles` folder."""
    for folder in filter(None, environ.get("TFCONF_PATH", "").split(os.pathsep)):
        folder = os.path.expanduser(folder)
        if os.path.isabs(folder) or start_folder():
            yield absolute(folder, start_folder())
    if local and start_folder():
        yield local_folder()
    yield from config_folders()
    yield BUILT_IN_FOLDER


def files_named(name: str, folder: str) -> list[str]:
    candidates = [os.path.join(folder, name + suffix) for suffix in SUFFIXES]
    return [path for path in candidates if os.path.isfile(path)]


def available(environ: Mapping[str, str]) -> dict[str, str]:
    """Return each profile name on the search path, with the file that it refers to."""
    found: dict[str, str] = {}
    for folder in folders(environ):
        try:
            entries = sorted(os.listdir(folder))
        except OSError:
            continue
        for name, suffix in map(os.path.splitext, entries):
            if suffix in SUFFIXES and (files := files_named(name, folder)):
                found.setdefault(name, files[0])
    return found


def profiles_in(folder: str) -> list[str]:
    """Return the profile files directly in `folder`.

    Hidden files belong to other tools, and a saved schema is for editors, so both are skipped. A broken link is
    included, so that it is reported.
    """
    paths = [
        os.path.join(folder, name)
        for name in sorted(os.listdir(folder))
        if name.lower().endswith((*SUFFIXES, ".json")) and not name.startswith(".") and not name.endswith("schema.json")
    ]
    return [path for path in paths if os.path.isfile(path) or not os.path.exists(path)]


def is_within(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


def label(path: str) -> str:
    """Return the name by which origins and messages refer to a file."""
    if os.path.dirname(path) == BUILT_IN_FOLDER:
        return BUILT_IN + os.path.basename(path)
    return os.path.relpath(path, _boot.START_FOLDER) if is_within(path, _boot.START_FOLDER) else path
