"""What the table in foreign.py is made of: features, and the names of other libraries that they use."""

from __future__ import annotations

import sys

from .barrier import Barrier, SettingFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

features: list[Feature] = []
# Each of these is told of a name whose use has failed, and why. It returns whether it has told the user.
failure_listeners: list[Callable[[Name, str], bool]] = []


class Feature:
    """One thing that tfconf does inside a job. `keys` names keys or whole sections, and `when` any other occasion."""

    def __init__(self, purpose: str, keys: str = "", when: str = "") -> None:
        self.purpose, self.keys, self.when = purpose, keys.split(), when
        self.names: list[Name] = []
        self.has_failed = False
        features.append(self)

    def patch(self, modules: str, path: str, keys: str = "") -> Name:
        """Add a name that tfconf replaces. It may have keys of its own."""
        return Name(self, modules, path, is_patch=True, keys=keys)

    def private(self, modules: str, path: str = "") -> Name:
        """Add a private module, or a name in it, that tfconf uses."""
        return Name(self, modules, path)

    def attribute(self, modules: str, path: str, *, is_patch: bool = False) -> Name:
        """Add a private attribute that each object of a class has."""
        return Name(self, modules, path, is_patch=is_patch, is_of_objects=True)


class Name:
    """A name in another library. Each way to reach it raises `SettingFailed` if this release lacks it."""

    def __init__(
        self,
        feature: Feature,
        modules: str,
        path: str,
        *,
        is_patch: bool = False,
        is_of_objects: bool = False,
        keys: str = "",
    ) -> None:
        """`modules` names each module that may have it, and `path` leads to it from there, as in "Class.method"."""
        self.feature, self.modules, self.path = feature, modules.split(), path
        self.is_patch, self.is_of_objects, self.keys = is_patch, is_of_objects, keys.split() or feature.keys
        feature.names.append(self)

    def __str__(self) -> str:
        return f"{self.path} in {self.modules[0]}" if self.path else f"module {self.modules[0]}"

    @property
    def attribute(self) -> str:
        return self.path.rpartition(".")[2]

    def keys_among(self, keys: Iterable[str]) -> list[str]:
        """Return those of the keys that this name belongs to."""
        return [key for key in keys if key in self.keys or key.partition(".")[0] in self.keys]

    def is_imported(self) -> bool:
        return any(map(sys.modules.get, self.modules))

    def owners(self) -> list[Any]:
        """Return the module or class that has this name, in each of its modules that has been imported."""
        owners: list[Any] = [sys.modules[name] for name in self.modules if sys.modules.get(name)]
        for name in self.path.split(".")[:-1]:
            owners = [getattr(owner, name) for owner in owners if hasattr(owner, name)]
        return [owner for owner in owners if not self.path or hasattr(owner, self.attribute)]

    def find(self) -> Any:
        """Return what the name stands for."""
        for owner in self.owners():
            return getattr(owner, self.attribute) if self.path else owner
        raise self.missing()

    def of(self, owner: object) -> Any:
        """Return this attribute of an object."""
        try:
            return getattr(owner, self.attribute)
        except AttributeError:
            raise self.missing() from None

    def set(self, owner: object, value: object) -> None:
        """Replace this attribute of an object, which must have it."""
        self.of(owner)
        setattr(owner, self.attribute, value)

    def missing(self) -> SettingFailed:
        package = self.modules[0].partition(".")[0]
        version = getattr(sys.modules.get(package), "__version__", None)
        library = f"{package} {version}" if version else f"this release of {package}"
        return SettingFailed(f"{library} has no {self}, which tfconf needs; upgrade tfconf")

    def barrier(self) -> Barrier:
        """Return a barrier for code that serves this name."""
        return Barrier(self.report_failure)

    def handler(self, ours: Callable[[], object]) -> Callable[[], None]:
        """Return a function for Python to call at a fork or at exit, which serves this name behind the barrier."""

        def handle() -> None:
            with self.barrier():
                ours()

        return handle

    def report_failure(self, reason: str) -> None:
        """Tell the user that the code which serves this name has failed. Each feature gives one warning."""
        from .._errors import Problem, print_problem

        if not any(listener(self, reason) for listener in failure_listeners) and not self.feature.has_failed:
            print_problem(Problem(f"tfconf cannot {self.feature.purpose}: {reason}").as_warning())
        self.feature.has_failed = True
