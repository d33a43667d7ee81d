"""The four layers, folded in order."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from .. import _start
from .._errors import Problem, TfconfError, problems_of
from .._text import closest, quoted
from . import canonical, schema, search, tf_variables, variables
from .conflicts import conflicts
from .files import Files
from .layer import Layer
from .loaded import Profile, ProfileSource
from .paths import Paths, absolute, is_profile_path, start_folder, working_folder
from .settings import OWN_VARIABLES, Settings, merge, without_unset

Overrides = Mapping[str, object] | Sequence[str] | None


def load(
    source: ProfileSource,
    overrides: Overrides,
    environ: Mapping[str, str],
    base: Settings | None = None,
    already_read: Mapping[str, str] | None = None,
) -> tuple[Settings, list[Problem]]:
    """The settings and the warnings. `overrides` is a mapping, or the KEY=VALUE texts of --set.

    `base` is an earlier result to build on. The variables in `already_read` are in it, so they are laid only over
    the keys that `source` names.
    """
    problems: list[Problem] = []
    named: Settings = {}
    try:
        if source is not None or base is None:
            named = _profile_layer(source, environ, problems)
    except TfconfError as error:
        problems += problems_of(error)
    settings = dict(base or {})
    merge(settings, named)

    def counts(name: str, key: str) -> bool:
        return (already_read or {}).get(name) != environ[name] or key in named

    paths = Paths(start_folder(), environ)
    if not isinstance(source, Profile):  # a loaded profile has had its variables
        theirs = {n: environ[n] for n, key in variables.LAYER.items() if n in environ and counts(n, key)}
        tf_variables.adopt(settings, theirs, problems)
        for name, key in _variable_keys(environ, problems).items():
            if counts(name, key):
                merge(settings, Layer(name, paths, problems).read_assignment(key, environ[name]))
    merge(settings, _override_layer(overrides, environ, problems))
    settings = _finished(settings, problems)
    if _has_error(problems):
        raise TfconfError(*_in_order(problems))
    return settings, problems


def validate(source: str, environ: Mapping[str, str]) -> list[Problem]:
    return load_alone(source, environ)[1]


def load_alone(source: str, environ: Mapping[str, str]) -> tuple[Settings | None, list[Problem]]:
    """One profile with no variables and no overrides: its settings, or None if it has an error, and every problem."""
    problems: list[Problem] = []
    files = Files(environ, problems, allow_unset=True)
    try:
        path = absolute(source, working_folder()) if os.path.isfile(source) else locate(source, files)
        settings = _finished(dict(files.read(path)), problems)
    except TfconfError as error:
        return None, _in_order(problems + problems_of(error))
    problems += canonical.problems(settings)
    for parent in files.opened[1:]:
        homes = map(os.path.realpath, (_start.FOLDER, search.BUILT_IN_FOLDER))
        if not any(search.is_within(os.path.realpath(parent), home) for home in homes):
            message = f"{parent} lies outside this folder, so others may lack it or have another; move it here"
            problems.append(Problem(message, "extends", search.label(path)).as_warning())
    return None if _has_error(problems) else settings, _in_order(problems)


def profiles_named(source: str, environ: Mapping[str, str]) -> list[str]:
    """The profiles directly in a folder; else `source` itself. A profile's name wins over a folder of that name."""
    if not os.path.isdir(source) or (
        not is_profile_path(source) and source.lower() in map(str.lower, search.available(environ))
    ):
        return [source]
    try:
        found = search.profiles_in(source)
    except OSError as error:
        raise TfconfError(Problem(f"cannot read it: {error.strerror}; check its permissions", file=source)) from None
    if not found:
        message = "no .yaml, .yml or .json file is directly in this folder; name the folder that holds the profiles"
        raise TfconfError(Problem(message, file=source))
    return found


def locate(source: str | os.PathLike[str], files: Files) -> str:
    if isinstance(source, str) and not is_profile_path(source):
        return files.find(source)
    return absolute(os.path.expanduser(source), working_folder())


def _profile_layer(source: ProfileSource, environ: Mapping[str, str], problems: list[Problem]) -> Settings:
    files = Files(environ, problems)
    if isinstance(source, Profile):
        return source._settings
    if isinstance(source, Mapping):
        own = Layer("the profile mapping", Paths(working_folder(), environ), problems).read_mapping(source)
        return files.with_parents(own, None)
    if source is None:
        source = environ.get("TFCONF_PROFILE")
        if not source:
            return files.read(files.find("default", local=False))
        if is_profile_path(source):
            source = absolute(os.path.expanduser(source), start_folder())
    if not isinstance(source, str | os.PathLike):
        raise TfconfError(f"a profile is a name, a path, a mapping or a loaded profile, not {type(source).__name__}")
    return files.read(locate(source, files))


def _variable_keys(environ: Mapping[str, str], problems: list[Problem]) -> dict[str, str]:
    known = {schema.variable_for(key): key for key in schema.by_key()}
    found = {}
    for name in sorted(environ):
        if not name.startswith("TFCONF_") or not environ[name] or name in OWN_VARIABLES:
            continue
        if name in known:
            found[name] = known[name]
        elif name.startswith("TFCONF_ENV_"):
            found[name] = "env." + name.removeprefix("TFCONF_ENV_")
        else:
            match = closest(name, [*known, *OWN_VARIABLES])
            fix = f"did you mean {match}?" if match else "unset it, or name it TFCONF_<SECTION>_<KEY>"
            problems.append(Problem(f"unknown variable {name}; {fix}"))
    return found


def _override_layer(overrides: Overrides, environ: Mapping[str, str], problems: list[Problem]) -> Settings:
    settings: Settings = {}
    if not overrides:
        return settings
    paths = Paths(working_folder(), environ)
    if isinstance(overrides, Mapping):
        settings = Layer("overrides", paths, problems).read_mapping(overrides)
    else:
        for assignment in overrides:
            key, equals, text = assignment.partition("=")
            if equals:
                merge(settings, Layer("--set", paths, problems).read_assignment(key.strip(), text))
            else:
                problems.append(Problem(f"--set takes KEY=VALUE, as in threads.intra_op=4, not {quoted(assignment)}"))
    for key in ("extends", "version"):
        if key in settings:
            problems.append(settings.pop(key).problem(key, "not a setting, so it cannot be overridden; edit the file"))
    return settings


def _finished(settings: Settings, problems: list[Problem]) -> Settings:
    settings = without_unset(settings)
    tf_variables.admit_verbose_logs(settings)
    problems += conflicts(settings)
    rank = {key: place for place, key in enumerate(["description", *schema.by_key()])}
    return dict(sorted(settings.items(), key=lambda item: (rank.get(item[0], len(rank)), item[0])))


def _has_error(problems: list[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def _in_order(problems: list[Problem]) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda p: (p.file is None, p.file or "", p.line or 0, p.column or 0))
