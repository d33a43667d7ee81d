"""Prints docs/reference.md, from the schemas and the built-in profiles."""

from __future__ import annotations

from collections.abc import Iterator

from tfconf._text import shown
from tfconf.profile import schema
from tfconf.profile.paths import BUILT_IN_FOLDER, available_profiles, is_within
from tfconf.profile.reader import ProfileReader

_HEAD = """\
# Look up a key

<!-- Made by: python docs/make_reference.py > docs/reference.md -->

This page lists the keys of a profile, the built-in profiles, and the fields of a host file. A key that is not set
leaves TensorFlow alone.

You can also set any key with a flag, as in `--set threads.intra_op=4`, or with a variable, as in
`TFCONF_THREADS_INTRA_OP=4`. [Write a profile](write-profiles.md) says which of them wins, and how to write values.
[Look up a term](terms.md) explains words such as lease and margin."""
_TABLE = "\n| Key | Takes | Meaning |\n|---|---|---|"


def _row(key: str, body: schema.Schema) -> str:
    return f"| `{key}` | {schema.expectation(body)} | {body['description']} |"


def _fields(prefix: str, record: schema.Schema) -> Iterator[str]:
    for name, body in record["properties"].items():
        yield _row(prefix + name, body)
        for option in schema.options(body):
            if "properties" in option:
                yield from _fields(f"{name}." if option is body else f"{name}[].", option)


def lines() -> Iterator[str]:
    top = schema.root()["properties"]
    yield _HEAD
    yield _TABLE
    yield from (_row(name, body) for name, body in top.items() if "anyOf" in body)
    for section, body in top.items():
        if "anyOf" not in body:
            yield f"\n## {section}\n\n{body['description']}"
        if "properties" in body:
            yield _TABLE
            yield from (_row(f"{section}.{name}", key) for name, key in body["properties"].items())

    yield "\n## Built-in profiles\n\n| Name | For | Sets |\n|---|---|---|"
    for name, path in available_profiles({"TFCONF_PATH": BUILT_IN_FOLDER}).items():
        if is_within(path, BUILT_IN_FOLDER):
            settings = ProfileReader({}, []).own_settings(path)
            description = settings.pop("description").value
            keys = ", ".join(f"`{key}: {shown(setting.value)}`" for key, setting in settings.items())
            yield f"| `{name}` | {description} | {keys} |"

    host = schema.root("host")
    yield f"\n## Host files\n\n{host['description']} Values are typed as in a profile."
    yield _TABLE
    yield from _fields("", host)


if __name__ == "__main__":
    print(*lines(), sep="\n")
