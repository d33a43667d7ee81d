"""Changes to a set of environment variables, kept so that they can be taken back."""

from collections.abc import Collection, Mapping

# Each variable has its original value and the one that was written. None stands for unset.
Changes = dict[str, tuple[str | None, str | None]]


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> Changes:
    names = sorted({*before, *after})
    return {name: (before.get(name), after.get(name)) for name in names if before.get(name) != after.get(name)}


def undone(environ: Mapping[str, str], changed: Changes, keep: Collection[str] = ()) -> dict[str, str]:
    """Return the variables with the changes taken back. One that has changed again since is the user's, and stays."""
    originals = {name: was for name, (was, now) in changed.items() if name not in keep and environ.get(name) == now}
    return overlaid(environ, originals)


def overlaid(environ: Mapping[str, str], variables: Mapping[str, str | None]) -> dict[str, str]:
    """Return `environ` with `variables` laid over it, where None removes a variable."""
    return {name: value for name, value in {**environ, **variables}.items() if value is not None}
