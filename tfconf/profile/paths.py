"""This module finds profiles by name, and expands the paths in a profile and makes them absolute.

A profile can load code, so the search takes none from a parent folder that another user owns. A path that is typed as
on Windows gets a warning where it will not mean what its author intended.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping

from .. import _boot
from .._errors import Problem, TfconfError
from .._text import expanded_secrets, quoted
from . import secrets
from .scalars import Refused
from .setting import BUILT_IN
from .urls import is_url

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
# This matches $$, ${NAME}, ${NAME:-default}, $NAME or a malformed ${. A default may hold variables, one level deep.
_DOLLAR = re.compile(
    rf"""\$(?:
        (?P<dollar>\$)
        | \{{ (?P<name>{_NAME}) (?: :- (?P<default>(?:[^{{}}]|\{{[^{{}}]*\}})*) )? \}}
        | (?P<bare>{_NAME})
        | \{{ [^$}}]* \}}?
    )""",
    re.VERBOSE,
)

BACKSLASH_FIX = "in double quotes a backslash starts an escape, so write the path in single quotes or with / instead"
_HOLDS_AN_ESCAPE = f"holds a tab or another invisible character; {BACKSLASH_FIX}"
_WINDOWS_VARIABLE = r"%([A-Za-z_]\w{2,})%"  # A shorter name is more likely part of a date's format or of a URL.
_SHELL_VARIABLE = rf"\$\{{({_NAME})[}}:]|(?:^|[:=])\$([A-Z_][A-Z0-9_]+)(?=[/:]|$)"
_LOADERS_TOKENS = ("ORIGIN", "LIB", "PLATFORM")  # The system's loader expands these by itself.
_LIKE_A_SWITCH = "true|yes|on|1|false|no|off|0|none"
_MADE_BY_AN_ESCAPE = "[\a\b\t\n\v\f\r\x1b\x85\xa0\u2028\u2029]"
_STARTS_AS_PATH = rf"[A-Za-z]:(?:[\\/]|{_MADE_BY_AN_ESCAPE})|{_WINDOWS_VARIABLE}(?:[\\/;]|{_MADE_BY_AN_ESCAPE}|$)"

BUILT_IN_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "builtin")
SUFFIXES = (".yaml", ".yml")
_MARKS_OF_A_REPOSITORY = (".git", "pyproject.toml")


class Paths:
    """This class expands ~ and ${NAME} in paths, and resolves relative paths against `folder`.

    `folder` is None if the working folder has been deleted. With `allow_unset`, an unset variable stays as typed.
    """

    def __init__(self, folder: str | None, environ: Mapping[str, str], allow_unset: bool = False) -> None:
        self._folder = folder
        self._environ = environ
        self._allow_unset = allow_unset
        self._warnings: list[str] = []

    def absolute(self, text: str) -> str:
        """Return the absolute path that `text` gives. A URL is only expanded."""
        self._warnings += _path_warnings(text)
        if is_url(text):
            secrets.note_expansion("", text)  # A password that is typed in a URL is masked in reports too.
        expanded = self._expanded(text)
        return expanded if is_url(expanded) else absolute(expanded, self._folder)

    def as_typed(self, text: str) -> str:
        """Return text that is not expanded, though its author may have meant it as a path."""
        self._warnings += _text_warnings(text)
        return text

    def take_warnings(self) -> list[str]:
        """Return the warnings about the paths that were read since the last call."""
        taken, self._warnings = self._warnings, []
        return list(dict.fromkeys(taken))

    def _expanded(self, text: str) -> str:
        expanded = _DOLLAR.sub(self._replacement, text)
        return os.path.expanduser(expanded) if text.startswith("~") else expanded

    def _replacement(self, match: re.Match[str]) -> str:
        if match["dollar"]:
            return "$"
        name = match["name"]
        if not name:
            braces = f"${{{match['bare']}}}" if match["bare"] else "${NAME} or ${NAME:-default}"
            fix = f"write {braces} to expand it, or $$ for a plain dollar"
            self._warnings.append(f"{quoted(match[0])} stays as typed in a path; {fix}")
            return match[0]
        if value := self._environ.get(name.upper() if os.name == "nt" else name):  # Windows ignores a name's case.
            secrets.note_expansion(name, value)
            return value
        if match["default"] is not None:
            return self._expanded(match["default"])
        if not self._allow_unset:
            fix = f"set it, give a default as in ${{{name}:-/tmp}}, or write $$ for a plain dollar"
            raise Refused(f"${{{name}}} is not set; {fix}")
        return match[0]


def working_folder() -> str | None:
    """Return the working folder, or None if it has been deleted."""
    try:
        return os.getcwd()
    except OSError:
        return None


def start_folder() -> str | None:
    """Return the folder in which tfconf started, or None if it had been deleted."""
    return None if os.devnull == _boot.START_FOLDER else _boot.START_FOLDER


def absolute(path: str | os.PathLike[str], folder: str | None) -> str:
    """Return `path` resolved against `folder`. Nothing is expanded, since this is for paths given outside a profile."""
    text = os.fsdecode(path)
    if folder is None and not os.path.isabs(text):
        cause = f"{quoted(text)} is relative to the working folder, which has been deleted"
        raise Refused(f"{cause}; change to another folder, or give the full path")
    return os.path.normpath(os.path.join(folder or "", text))


def from_variable(text: str, environ: Mapping[str, str]) -> str:
    """Return the absolute path that TFCONF_PROFILE or TFCONF_PATH gives.

    A relative one starts from the folder in which this process started. If nothing is there, it starts from the folder
    of the shell in which it was typed, since a notebook's kernel and the like are started elsewhere.
    """
    path, shells_folder = os.path.expanduser(text), environ.get("PWD", "")
    from_start, from_shell = absolute(path, start_folder()), os.path.join(shells_folder, path)
    is_only_at_shell = os.path.isabs(shells_folder) and not os.path.lexists(from_start) and os.path.exists(from_shell)
    return os.path.realpath(from_shell) if is_only_at_shell else from_start


def escaped(path: str) -> str:
    """Return `path` with each dollar sign doubled, so that a profile does not expand it."""
    return path.replace("$", "$$")


def as_written(path: str) -> str:
    """Return a text that a profile expands to `path`. It names the variable in place of each secret."""
    names = {escaped(secret): f"${{{name}}}" for secret, name in expanded_secrets.items() if name}
    any_secret = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(any_secret, lambda match: names.get(match[0], ""), escaped(path))


def looks_like_path(text: str) -> bool:
    return bool(re.search(r"[/\\]|^[~$]", text))


def is_profile_path(text: str) -> bool:
    """Return whether `text` gives a profile by path, and not by name."""
    return looks_like_path(text) or text.lower().endswith((".yaml", ".yml", ".json"))


def _path_warnings(path: str) -> Iterator[str]:
    """Yield the warnings about a path, as it was typed."""
    if re.fullmatch(_LIKE_A_SWITCH, path, re.IGNORECASE):
        yield f"{quoted(path)} is read as a path; write ./{path} if you mean that, or turn the whole key off with false"
    for name in re.findall(_WINDOWS_VARIABLE, path):
        yield f'"%{name}%" stays as typed in a path; write ${{{name}}} to expand it'
    if re.search(_MADE_BY_AN_ESCAPE, path):
        yield f"{quoted(path)} {_HOLDS_AN_ESCAPE}"
    elif os.name != "nt" and re.match(r"[A-Za-z]:[\\/]", path):
        yield f"{quoted(path)} names a drive only on Windows, and here it is a relative path; use ~ or ${{NAME}}"
    elif os.name != "nt" and "\\" in path:
        yield f"a backslash separates folders only on Windows, and here it is part of a name in {quoted(path)}; write /"


def _text_warnings(text: str) -> Iterator[str]:
    """Yield the warnings about a variable's text. It may be anything, so only what plainly means a path is judged."""
    for braced, bare in re.findall(_SHELL_VARIABLE, text):
        if (name := braced or bare) not in _LOADERS_TOKENS:
            yield f"${{{name}}} stays as typed; to expand it, give the value in a file as {{path: '${{{name}}}/...'}}"
    if re.match(_STARTS_AS_PATH, text):
        for name in re.findall(_WINDOWS_VARIABLE, text):
            yield f"\"%{name}%\" stays as typed; to expand it, give the value as {{path: '${{{name}}}/...'}}"
        if re.search(_MADE_BY_AN_ESCAPE, text):
            yield f"{quoted(text)} {_HOLDS_AN_ESCAPE}"


def repository() -> str | None:
    """Return the nearest folder, from the one in which tfconf started upwards, that is the top of a repository."""
    folder = start_folder()
    while folder and not any(os.path.exists(os.path.join(folder, mark)) for mark in _MARKS_OF_A_REPOSITORY):
        folder = None if os.path.dirname(folder) == folder else os.path.dirname(folder)
    return folder


def local_folders() -> list[str]:
    """Return `./profiles`, and then the repository's `profiles` unless another user may have put it there."""
    tops = dict.fromkeys([start_folder(), None if foreign_folder() else repository()])
    return [os.path.join(top, "profiles") for top in tops if top]


def foreign_folder() -> str | None:
    """Return the repository's `profiles` if it lies in a parent folder, and another user may have put it there."""
    top = repository()
    if not top or top == start_folder():
        return None
    folder = os.path.join(top, "profiles")
    return folder if os.path.exists(folder) and not (_is_own(top) and _is_own(folder)) else None


def _is_own(folder: str) -> bool:
    """Return whether the user or root owns a folder, and any link to it. On Windows it must lie in the user's home."""
    if sys.platform == "win32":
        return is_within(os.path.normcase(os.path.join(folder, "")), os.path.normcase(os.path.expanduser("~")))
    return {os.lstat(folder).st_uid, os.stat(folder).st_uid} <= {os.geteuid(), 0}


def config_folders() -> list[str]:
    """Return the user's configuration folder, and then the system's."""
    import platformdirs

    system = platformdirs.site_config_dir("tfconf", appauthor=False, multipath=True)
    return [platformdirs.user_config_dir("tfconf", appauthor=False), *system.split(os.pathsep)]


def search_folders(environ: Mapping[str, str], *, local: bool = True) -> Iterator[str]:
    """Yield the folders of the search path in order. `local` includes the project's `profiles` folders."""
    for folder in filter(None, environ.get("TFCONF_PATH", "").split(os.pathsep)):
        if os.path.isabs(os.path.expanduser(folder)) or start_folder():
            yield from_variable(folder, environ)
    if local:
        yield from local_folders()
    yield from config_folders()
    yield BUILT_IN_FOLDER


def files_named(name: str, folder: str) -> list[str]:
    candidates = [os.path.join(folder, name + suffix) for suffix in SUFFIXES]
    return [path for path in candidates if os.path.isfile(path)]


def available_profiles(environ: Mapping[str, str]) -> dict[str, str]:
    """Return each profile name on the search path, with the file that it refers to."""
    found: dict[str, str] = {}
    for folder in search_folders(environ):
        try:
            entries = sorted(os.listdir(folder))
        except OSError:
            continue
        for name, suffix in map(os.path.splitext, entries):
            if suffix in SUFFIXES and (files := files_named(name, folder)):
                found.setdefault(name, files[0])
    return found


def profiles_in(folder: str) -> list[str]:
    """Return the profile files directly in `folder`, or raise if there are none.

    Hidden files belong to other tools, and a saved schema is for editors, so both are skipped. A broken link is
    included, so that it is reported.
    """
    try:
        names = [name for name in sorted(os.listdir(folder)) if name.lower().endswith((*SUFFIXES, ".json"))]
    except OSError as error:
        raise TfconfError(Problem(f"cannot read it: {error.strerror}; check its permissions", file=folder)) from None
    paths = [os.path.join(folder, name) for name in names if not (name.startswith(".") or name.endswith("schema.json"))]
    if found := [path for path in paths if os.path.isfile(path) or not os.path.exists(path)]:
        return found
    message = "no .yaml, .yml or .json file is directly in this folder; name the folder that holds the profiles"
    raise TfconfError(Problem(message, file=folder))


def is_within(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


def label_of(path: str) -> str:
    """Return the name by which origins and messages refer to a file."""
    if os.path.dirname(path) == BUILT_IN_FOLDER:
        return BUILT_IN + os.path.basename(path)
    return os.path.relpath(path, _boot.START_FOLDER) if is_within(path, _boot.START_FOLDER) else path
