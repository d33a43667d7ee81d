"""This module reads each source of settings: a file with the profiles it extends, a mapping, a variable or --set."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .._errors import Problem, TfconfError
from .._slips import suggestion
from .._text import quoted, shown
from . import nodes, paths, schema
from .document import Document
from .nodes import Fault, Invalid, Node
from .paths import SUFFIXES, Paths, files_named, is_profile_path, label_of, search_folders
from .setting import Setting, Settings, merge, value_of
from .urls import is_url

# These limits are far above what real profiles need. docs/limits.md states them.
_MAX_FILE_BYTES = 256 * 1024
_MAX_EXTENDS_DEPTH = 16
_MAX_EXTENDED_FILES = 64

_FOREIGN = "passed over, since its folder is not your own; if you trust it, give its path or add it to TFCONF_PATH"


class SourceReader:
    """This class collects the settings of one source. It adds each mistake to `problems` and reads on."""

    def __init__(self, source: str, paths: Paths, problems: list[Problem]) -> None:
        self.settings: Settings = {}
        self.blank_keys: set[str] = set()  # These keys have nothing after their colon, which YAML reads as null.
        self._source = source
        self._paths = paths
        self._problems = problems
        self._is_file = False

    def read_file(self, content: bytes) -> Settings:
        self._is_file = True
        with self._collecting_faults() as faults:
            self._read(nodes.parse(content, faults))
        return self.settings

    def read_mapping(self, mapping: Mapping[str, object]) -> Settings:
        with self._collecting_faults():
            for key, (_, value) in nodes.from_python(mapping).entries.items():
                with self._collecting_faults(key):
                    self._read_dotted(key, value)
        return self.settings

    def read_assignment(self, key: str, text: str) -> Settings:
        """Read the value `text` for one key, as given by a variable or by --set."""
        with self._collecting_faults(key) as faults:
            self._read_dotted(key, _parse_assigned_value(key, text, faults))
        return self.settings

    @contextlib.contextmanager
    def _collecting_faults(self, key: str | None = None) -> Iterator[list[Fault]]:
        """Yield a list for faults, and turn them and any raised `Invalid` into problems when the block ends."""
        faults: list[Fault] = []
        try:
            yield faults
        except Invalid as error:
            faults.append(error.fault)
        self._problems += [self._problem(fault._replace(key=fault.key or key)) for fault in faults]

    def _problem(self, fault: Fault) -> Problem:
        return self._setting_at(fault.node, None).problem(fault.key, fault.message)

    def _setting_at(self, node: Node, value: object) -> Setting:
        return Setting(value, self._source, node.line, node.column) if self._is_file else Setting(value, self._source)

    def _read_dotted(self, key: str, value: Node) -> None:
        """Read a value that is not from a file, where a key may be dotted."""
        if _is_section(key) and isinstance(value.value, str):
            names = ", ".join(name for name in schema.by_key() if name.startswith(f"{key}.")) or f"{key}.NAME"
            raise Invalid(value, f"this is a section; name one of its keys: {names}")
        self._read(_nested(key, value))

    def _read(self, root: Node) -> None:
        """Keep the setting of each key that has no fault."""
        document = Document(root, "profile", self._paths)
        self._problems += map(self._problem, document.faults)
        self._problems += [self._problem(warning).as_warning() for warning in document.warnings]
        faulty = {fault.key for fault in document.faults}
        for dotted, (key, node), value in _keys_in(root, document.value):
            if faulty & {dotted, dotted.partition(".")[0]}:
                continue
            if dotted in self.settings and not isinstance(value, dict):
                raise Invalid(key, "given twice, once dotted and once nested; keep one of them", dotted)
            if node.is_blank:
                self.blank_keys.add(dotted)
            merge(self.settings, {dotted: self._setting_at(key, value)})


def _is_section(name: str) -> bool:
    return "object" in schema.types_of(schema.field(schema.root(), name))


def _keys_in(root: Node, values: Any) -> Iterator[tuple[str, tuple[Node, Node], Any]]:
    """Yield each dotted key of a profile, with the nodes of its name and its value, and its part of `values`."""
    for outer, entry in root.entries.items():
        if _is_section(outer):
            yield from ((f"{outer}.{name}", inner, values[outer][name]) for name, inner in entry[1].entries.items())
        else:
            yield outer, entry, values[outer]


def _nested(key: str, value: Node) -> Node:
    """Return the profile that sets one dotted key. A key such as logging.vmodule.gpu_device sets one entry."""
    for name in reversed(key.split(".", 2 if key.startswith("logging.vmodule.") else 1)):
        value = Node({name: (Node(name), value)})
    return value


def _parse_assigned_value(key: str, text: str, faults: list[Fault]) -> Node:
    """Parse the VALUE of KEY=VALUE. It is YAML only if it starts a quote, or a list or mapping that the key takes."""
    if key == "description" or key.startswith("env."):
        return Node(None if text == "null" else text)
    if not text.strip():  # An unset shell variable gives this, so it must not remove a setting.
        return Node("")
    kinds = schema.kinds_in(schema.by_key()[key]) if key in schema.by_key() else {"array"}
    openers = "\"'[{" if kinds & {"array", "object"} else "\"'"
    if text.lstrip().startswith(tuple(openers)):
        return nodes.parse(text, faults)
    return Node(None if text.strip() in nodes.NULLS else text)


class SeenFiles:
    """This class keeps what is known of each file. Readers that check many profiles share it, as those share bases."""

    def __init__(self) -> None:
        self.sources: dict[str, tuple[SourceReader, list[Problem]]] = {}
        self.real_path: Callable[[str], str] = functools.cache(os.path.realpath)


class ProfileReader:
    """This class reads a profile and those that it extends, each file once.

    Mistakes inside the files are added to `problems`. A missing profile raises `TfconfError`.
    """

    def __init__(
        self,
        environ: Mapping[str, str],
        problems: list[Problem],
        *,
        allow_unset: bool = False,
        seen: SeenFiles | None = None,
    ) -> None:
        self._seen = seen or SeenFiles()
        self.opened: list[str] = []
        self.consulted: set[str] = set()  # This has every path that was tried, even if no file is there.
        self._environ = environ
        self._problems = problems
        self._allow_unset = allow_unset
        self._merged: dict[str, Settings] = {}
        self._blank_keys: dict[str, set[str]] = {}  # This maps each file's label to its keys that have no value.
        # This maps each file's label to the labels of the files that it extends, directly or not.
        self._ancestors: dict[str, set[str]] = {}
        self._chain: list[str] = []  # These files are being read, and each extends the next.

    def locate(self, text: str, absolute: Callable[[str], str], beside: str | None = None) -> list[str]:
        """Return the paths of the profiles that a text such as "A,B" gives. A file of that very name wins.

        `absolute` makes a path absolute, and `beside` is the first folder in which to look for a name.
        """

        def path_of(part: str) -> str:
            path = absolute(part) if is_profile_path(part) else self.find(part, beside=beside)
            self.consulted.add(path)
            return path

        if "," not in text:
            return [path_of(text)]
        with contextlib.suppress(TfconfError):
            if os.path.lexists(whole := path_of(text)):
                return [whole]
        if "" in parts_of(text):
            raise TfconfError(f"{quoted(text)} has an empty part; put a profile on each side of a comma, as in A,B")
        found = list(map(path_of, parts_of(text)))
        if missing := [label_of(path) for path in found if not os.path.lexists(path)]:
            raise TfconfError(f"there is no file {quoted(text)}, nor its part {missing[0]}; check the path")
        return found

    def find(self, name: str, *, local: bool = True, beside: str | None = None) -> str:
        """Return the path of the profile `name`, looking in the folder `beside` and then along the search path."""
        # A file that extends its own name means the next profile of that name, so skip those already being read.
        being_read = [os.path.realpath(path) for path in self._chain if _stem(path) == name == _stem(self._chain[-1])]
        for folder in itertools.chain([beside] if beside else [], search_folders(self._environ, local=local)):
            self.consulted.update(os.path.join(folder, name + suffix) for suffix in SUFFIXES)
            for path in files_named(name, folder):
                if self._seen.real_path(path) not in being_read:
                    if local and not being_read and folder != beside:
                        self._warn_of_namesakes(name, path)
                    return path
        if name != name.lower():
            with contextlib.suppress(TfconfError):
                return self.find(name.lower(), local=local, beside=beside)
        looked = ", ".join(folder for folder in search_folders(self._environ) if folder != paths.BUILT_IN_FOLDER)
        hint = suggestion(name, [known for known in paths.available_profiles(self._environ) if known != name])
        if foreign := _foreign_files(name):
            hint = f"{foreign[0]} is {_FOREIGN}"
        if not beside and (nearby := files_named(name, os.curdir)):
            hint = f"for the file here, write {nearby[0]}"
        raise TfconfError(f"no profile named {quoted(name)} in {looked} or the built-ins; {hint}")

    def _warn_of_namesakes(self, name: str, path: str) -> None:
        """Warn of each other file that the user may have meant by this name."""
        folder = os.path.dirname(path)
        if folder in paths.local_folders():
            for hidden in (file for other in paths.config_folders() for file in files_named(name, other)):
                message = f"this file shadows {hidden}; rename it, or give the path of the one that you mean"
                self._problems.append(Problem(message, file=label_of(path)).as_warning())
        elif (foreign := _foreign_files(name)) and folder in (*paths.config_folders(), paths.BUILT_IN_FOLDER):
            self._problems.append(Problem(f"this file is {_FOREIGN}", file=foreign[0]).as_warning())

    def own_settings(self, path: str) -> Settings:
        """Return the settings of one file, without those of the profiles that it extends."""
        label = label_of(path)
        if path not in self._seen.sources:
            problems: list[Problem] = []
            source = SourceReader(label, Paths(os.path.dirname(path), self._environ, self._allow_unset), problems)
            source.read_file(read_bytes(path, label))
            self._seen.sources[path] = source, problems
        source, problems = self._seen.sources[path]
        self._problems += problems
        self._blank_keys[label] = source.blank_keys
        return dict(source.settings)

    def read(self, path: str) -> Settings:
        """Return the settings of a file, merged with those of the profiles that it extends."""
        real = self._seen.real_path(path) if "\0" not in path else path
        if real in map(self._seen.real_path, self._chain):
            circle = " -> ".join(map(label_of, [*self._chain, path]))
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

    def read_all(self, files: list[str]) -> Settings:
        """Return the settings of one file, or of several as if another profile extended them all."""
        profiles = list(map(self.read, files))
        for _, message in _reverted_keys(profiles, self._ancestors):
            self._problems.append(Problem(message).as_warning())
        return _merge_parents(profiles) if len(profiles) > 1 else profiles[0]

    def _limit_exceeded(self, message: str) -> TfconfError:
        return _LimitExceeded(Problem(message, "extends", label_of(self.opened[0])))

    def with_parents(self, own: Settings, folder: str | None) -> Settings:
        """Return `own` merged over the profiles that its `extends` names. They are looked for in `folder` first."""
        own.pop("version", None)
        extends = own.pop("extends", Setting(None, ""))
        parents = [parent for text in extends.value or [] for parent in self._read_parents(text, extends, folder)]
        for key, message in _reverted_keys(parents, self._ancestors):
            if key not in own:
                self._problems.append(extends.problem("extends", f"{message}, or set the key here").as_warning())
        settings = _merge_parents(parents)
        for key, setting in own.items():
            if key in self._blank_keys.get(setting.source, ()) and value_of(settings, key) is not None:
                cause = f"has no value, which removes the one from {settings[key].origin}"
                self._problems.append(setting.problem(key, f"{cause}; give one, or write null").as_warning())
        merge(settings, own)
        return settings

    def _read_parents(self, text: str, extends: Setting, folder: str | None) -> list[Settings]:
        """Return the settings of each profile that one item of `extends` gives."""
        from_folder = Paths(folder or paths.working_folder(), self._environ, self._allow_unset)
        try:
            expanded = from_folder.absolute(text) if is_profile_path(text) else text
            self._problems += [extends.problem("extends", one).as_warning() for one in from_folder.take_warnings()]
            if is_url(expanded):
                raise TfconfError("a profile cannot be read from a URL; download it, and give its path")
            if self._allow_unset and "${" in expanded:
                message = f"{text} was not checked, since its variable is not set here; set it to check that profile"
                self._problems.append(extends.problem("extends", message).as_warning())
                return []
            files = self.locate(text, from_folder.absolute, beside=folder)
            parents = list(map(self.read, files))
        except (_LimitExceeded, ImportError):
            raise
        except TfconfError as error:
            self._problems.append(extends.problem("extends", str(error)))
            return []
        for label in map(label_of, files):
            self._ancestors.setdefault(extends.source, set()).update([label], self._ancestors.get(label, ()))
        return parents


def parts_of(text: str) -> list[str]:
    """Return the names and paths in a text such as "A, B"."""
    return [part.strip() for part in text.split(",")]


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


def _foreign_files(name: str) -> list[str]:
    folder = paths.foreign_folder()
    return files_named(name, folder) if folder else []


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
                yield key, f"{cause}; list the profile that changes it last"
                break


def _replaces(winner: Setting, lost: Setting) -> bool:
    """Return whether merging `winner` over `lost` changes any part of the value of `lost`."""
    if isinstance(winner.value, dict) and isinstance(lost.value, dict):  # Mappings merge entry by entry.
        return any(winner.value.get(name, item) != item for name, item in lost.value.items())
    return bool(winner.value != lost.value)
