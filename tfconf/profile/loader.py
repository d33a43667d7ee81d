"""This module loads a profile by merging four sources, each of which overrides the ones before it.

The sources are the profile with those that it extends, TensorFlow's own variables, the TFCONF_ variables, and the
overrides.
"""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from .. import _boot
from .._errors import Problem, TfconfError
from .._slips import did_you_mean, likely_meant
from .._text import quoted, shown
from . import paths, schema, variables
from .loaded import Profile, ProfileSource
from .paths import Paths, absolute, is_profile_path, is_within, start_folder, working_folder
from .reader import ProfileReader, SeenFiles, SourceReader
from .setting import OWN_VARIABLES, Settings, merge, shares_cards, value_of, without_unset
from .urls import without_urls

Overrides = Mapping[str, object] | Sequence[str] | None


def load(
    source: ProfileSource,
    overrides: Overrides,
    environ: Mapping[str, str],
    base: Settings | None = None,
    already_read: Mapping[str, str] | None = None,
) -> tuple[Settings, list[Problem]]:
    """Return the merged settings and the warnings, or raise `TfconfError` with every problem.

    `overrides` is a mapping, or the KEY=VALUE texts of --set. `base` is an earlier result to build on. It already
    includes the variables in `already_read`, so those override only the keys that `source` sets.
    """
    problems: list[Problem] = []
    from_profile: Settings = {}
    try:
        if source is not None or base is None:
            from_profile = _from_profile(source, environ, problems)
    except ImportError:  # A missing dependency is no mistake in the profile, so a job may go on without it.
        raise
    except TfconfError as error:
        problems += error.problems
    settings = dict(base or {})
    merge(settings, from_profile)
    if not isinstance(source, Profile):  # A loaded profile already includes the variables.
        in_base = {name for name, text in (already_read or {}).items() if environ.get(name) == text}
        _merge_variables(settings, environ, problems, lambda name, key: name not in in_base or key in from_profile)
    merge(settings, _from_overrides(overrides, environ, problems))
    settings = _finish(settings, problems)
    if _has_error(problems):
        raise TfconfError(*_sorted_by_position(problems))
    return settings, problems


def load_alone(
    source: str, environ: Mapping[str, str], seen: SeenFiles | None = None
) -> tuple[Settings | None, list[Problem]]:
    """Load one profile with no variables and no overrides, as `tfconf validate` does.

    Return its settings, or None if it has an error, and every problem.
    """
    problems: list[Problem] = []
    seen = seen or SeenFiles()
    files = ProfileReader(environ, problems, allow_unset=True, seen=seen)
    try:
        named = locate(source, environ, files)
        settings = _finish(dict(files.read_all(named)), problems)
    except TfconfError as error:
        return None, _sorted_by_position(problems + error.problems)
    own_folder = paths.repository() or _boot.START_FOLDER
    portable_folders = [seen.real_path(own_folder), seen.real_path(paths.BUILT_IN_FOLDER)]
    for parent in files.opened:
        if parent in named:
            label = paths.label_of(parent)  # Each file is opened before those that it extends.
        elif not any(is_within(seen.real_path(parent), folder) for folder in portable_folders):
            cause = f"{parent} lies outside this project, so others may lack it or have another"
            problems.append(Problem(f"{cause}; move it into the project", "extends", label).as_warning())
    return None if _has_error(problems) else settings, _sorted_by_position(problems)


def problems_in(text: str) -> list[Problem]:
    """Return what `tfconf validate` would say of a file with this text, which extends no other."""
    problems: list[Problem] = []
    own = SourceReader("line", Paths(working_folder(), {}), problems).read_file(text.encode())
    _finish(ProfileReader({}, problems).with_parents(own, None), problems)
    return problems


def profiles_named(source: str, environ: Mapping[str, str]) -> list[str]:
    """Return the profiles that match `source` if it has * or ?, those directly in it if it is a folder, or `[source]`.

    If a profile and a folder have the same name, the profile is meant.
    """
    if re.search(r"[*?]", source) and not os.path.lexists(source):  # The shells of Windows leave a pattern as it is.
        if not (matches := sorted(glob.glob(os.path.expanduser(source).replace("[", "[[]")))):
            raise TfconfError(Problem("no file matches this pattern; check it, and the working folder", file=source))
        found = [match if is_profile_path(match) else os.path.join(os.curdir, match) for match in matches]
        return [profile for path in found for profile in profiles_named(path, environ)]
    if not os.path.isdir(source):
        return [source]
    if not is_profile_path(source) and source.lower() in map(str.lower, paths.available_profiles(environ)):
        return [source]
    return paths.profiles_in(source)


def locate(source: str | os.PathLike[str] | None, environ: Mapping[str, str], files: ProfileReader) -> list[str]:
    """Return the absolute path of each profile that `source` gives. None stands for TFCONF_PROFILE, else `default`."""

    def from_here(path: str | os.PathLike[str]) -> str:
        return absolute(os.path.expanduser(path), working_folder())

    def from_variable(text: str) -> str:
        path = paths.from_variable(text, environ)
        if not os.path.lexists(path) and not os.path.isabs(os.path.expanduser(text)):
            cause = f"{quoted(text)} in TFCONF_PROFILE is a relative path, and this process started in {start_folder()}"
            fix = "give the full path, or the name of a file in profiles/"
            raise TfconfError(f"{cause}, which has no such file; {fix}")
        return path

    if source is not None:
        return files.locate(source, from_here) if isinstance(source, str) else [from_here(source)]
    if text := environ.get("TFCONF_PROFILE"):
        return files.locate(text, from_variable)
    return [files.find("default", local=False)]


def _from_profile(source: ProfileSource, environ: Mapping[str, str], problems: list[Problem]) -> Settings:
    files = ProfileReader(environ, problems)
    if isinstance(source, Profile):
        return source._settings
    if isinstance(source, Mapping):
        own = SourceReader("the profile mapping", Paths(working_folder(), environ), problems).read_mapping(source)
        return files.with_parents(own, None)
    if not isinstance(source, str | os.PathLike | None):
        raise TfconfError(f"a profile is a name, a path, a mapping or a loaded profile, not {type(source).__name__}")
    return files.read_all(locate(source, environ, files))


def _merge_variables(
    settings: Settings, environ: Mapping[str, str], problems: list[Problem], applies: Callable[[str, str], bool]
) -> None:
    """Merge TensorFlow's variables and then tfconf's over `settings`. `applies` takes a variable's name and its key."""
    names = [name for name, key in variables.LAYER.items() if name in environ and applies(name, key)]
    variables.adopt(settings, {name: environ[name] for name in names}, problems)
    for name, key in _variable_keys(environ, problems).items():
        if applies(name, key):
            merge(
                settings,
                SourceReader(name, Paths(start_folder(), environ), problems).read_assignment(key, environ[name]),
            )


def _variable_keys(environ: Mapping[str, str], problems: list[Problem]) -> dict[str, str]:
    """Return the key that each TFCONF_ variable sets, and add a problem for each unknown variable."""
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
            meant = likely_meant(name, [*known, *OWN_VARIABLES])
            fix = did_you_mean(meant) or "unset it, or name it TFCONF_<SECTION>_<KEY>"
            problems.append(Problem(f"unknown variable {name}; {fix}"))
    return found


def _from_overrides(overrides: Overrides, environ: Mapping[str, str], problems: list[Problem]) -> Settings:
    settings: Settings = {}
    from_here = Paths(working_folder(), environ)
    if isinstance(overrides, Mapping):
        settings = SourceReader("overrides", from_here, problems).read_mapping(overrides)
    else:
        for assignment in overrides or ():
            key, equals, text = assignment.partition("=")
            if equals:
                merge(settings, SourceReader("--set", from_here, problems).read_assignment(key.strip(), text))
            else:
                problems.append(Problem(f"--set takes KEY=VALUE, as in threads.intra_op=4, not {quoted(assignment)}"))
    for key in ("extends", "version"):
        if key in settings:
            problems.append(settings.pop(key).problem(key, "not a setting, so it cannot be overridden; edit the file"))
    return settings


def _finish(settings: Settings, problems: list[Problem]) -> Settings:
    """Return the merged settings in the schema's order, without unset keys, and add their problems to `problems`."""
    settings = without_unset(settings)
    variables.admit_verbose_logs(settings)
    problems += _conflicts(settings)
    for key, setting in settings.items():
        for reason in without_urls(key, setting.value)[1]:
            problems.append(setting.problem(key, f"skipped: {reason}; mount it, or give a local path").as_warning())
        if key.startswith("env.") and (meant := variables.meant_by(key.removeprefix("env."))):
            problems.append(setting.problem(key, _advice_on_misspelt_variable(meant)).as_warning())
    rank = {key: place for place, key in enumerate(["description", *schema.by_key()])}
    return dict(sorted(settings.items(), key=lambda item: (rank.get(item[0], len(rank)), item[0])))


def _advice_on_misspelt_variable(meant: list[str]) -> str:
    keys = " or ".join(filter(None, (variables.about(name).key for name in meant)))
    return f"this looks like a misspelt variable; {did_you_mean(meant)}" + (keys and f" The key {keys} sets that one")


def _has_error(problems: list[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def _sorted_by_position(problems: list[Problem]) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda p: (p.file is None, p.file or "", p.line or 0, p.column or 0))


def _conflicts(settings: Settings) -> Iterator[Problem]:
    """Yield a problem for each pair of keys that are valid alone but cannot be applied together on any host."""

    def clash(key: str, other: str, why: str) -> Problem:
        value, origin = shown(settings[other].value), settings[other].origin
        return settings[key].problem(key, f"conflicts with {other}: {value} ({origin}): {why}")

    if "memory.split" in settings and "memory.limit" in settings:
        yield clash("memory.split", "memory.limit", "a split sets its own limits; set one of them to null")
    if value_of(settings, "memory.gpu_allocator") == "cuda_malloc_async":
        for key in sorted(settings.keys() & {"memory.limit", "memory.split"}):
            yield clash(key, "memory.gpu_allocator", "that allocator enforces no limit; use bfc, or drop the limit")
    if value_of(settings, "gpus.required") and value_of(settings, "gpus.visible") == "none":
        yield clash("gpus.required", "gpus.visible", "no GPU is left; set gpus.required to false")
    if shares_cards(settings):
        fix = "set memory.limit to one size or percentage, such as 4GiB"
        if "memory.limit" not in settings:
            yield settings["gpus.exclusive"].problem("gpus.exclusive", f"a share of a card needs a size; {fix}")
        elif (limit := value_of(settings, "memory.limit")) == "auto" or isinstance(limit, list):
            yield clash("memory.limit", "gpus.exclusive", f"a share is sized before its card is chosen; {fix}")
    if "cluster.connect" in settings and "cluster.workers" in settings:
        yield clash("cluster.connect", "cluster.workers", "TensorFlow cannot do both; set one of them to null")
    if verbose := variables.verbose_key(settings):
        yield clash(verbose, "logging.level", "that level hides verbose logs; set it to info")
    for name, variable in variables.TABLE.items():
        # There is no conflict if the key was read from this same variable: the inherited value wins with a warning.
        if variable.key in settings and f"env.{name}" in settings and settings[variable.key].source != name:
            yield clash(f"env.{name}", variable.key, "that key governs this variable; remove one of them")
