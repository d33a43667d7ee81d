"""A key that is added to the schema needs no edit to the reader."""

import json

import pytest

import tfconf
from tfconf.profile import loader, schema

from support.plans import read, refusal, save, values

pytestmark = pytest.mark.usefixtures("here")
RECORD = {
    "type": "object",
    "properties": {"count": {"type": "integer"}, "room": {"$ref": "#/$defs/size"}},
    "additionalProperties": False,
}
SCORES = {"type": "object", "propertyNames": {"pattern": "^[a-z]+$"}, "additionalProperties": {"type": "number"}}


@pytest.fixture
def add_key(monkeypatch):
    def forget():
        for cached in (schema.root, schema.by_key):
            cached.cache_clear()

    def add(body):
        document = json.loads(schema.text())
        document["properties"]["runtime"]["properties"]["new"] = body
        monkeypatch.setattr(schema, "text", lambda name: json.dumps(document))
        forget()

    yield add
    forget()


@pytest.mark.parametrize(
    ("body", "text", "value", "wrong", "complaint"),
    [
        ({"type": "number"}, "0.5", 0.5, "half", "expected a number"),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, "1e-3", 0.001, "0", "above 0, at most 1"),
        ({"type": "integer"}, "-" + "9" * 30, 1 - 10**30, "0.5", "expected a whole number"),
        ({"type": ["integer", "null"], "minimum": 2}, "4", 4, "1", "2 or more"),
        ({"type": "string", "pattern": "^v[0-9]$"}, "v1", "v1", "v12", "text, matching ^v[0-9]$"),
        ({"type": "string", "minLength": 3}, "010", "010", "01", "3 or more characters"),
        ({"enum": ["NCCL", 8, None]}, "nccl", "NCCL", "9", "expected NCCL or 8"),
        ({"enum": [8]}, "8", 8, "9", "expected 8"),
        ({"type": "array", "items": {"type": "number"}, "minItems": 2}, "[1, .5]", [1, 0.5], "[1]", "2 or more"),
        ({"type": ["array", "null"], "uniqueItems": True}, "[a, [b]]", ["a", ["b"]], "[a, a]", "twice"),
        (RECORD, "{room: 1GiB, count: 2}", {"count": 2, "room": 1024}, "{cuont: 2}", 'did you mean "count"?'),
        (SCORES, "{a: 1.5}", {"a": 1.5}, "{A: 1}", "matching ^[a-z]+$"),
        ({"type": "object"}, "{a: {b: c}}", {"a": {"b": "c"}}, "3", "expected a mapping"),
    ],
)
def test_a_key_of_a_plain_type(add_key, body, text, value, wrong, complaint):
    add_key(body)
    expected = {"runtime.new": value}
    assert read(f"runtime: {{new: {text}}}") == expected
    assert loader.load_alone("p.yaml", {})[1] == []
    assert read(repr(tfconf.load("p.yaml"))) == expected
    assert values({}, [f"runtime.new={text}"]) == values({}, TFCONF_RUNTIME_NEW=text) == values(expected) == expected
    assert complaint in refusal(read, f"runtime: {{new: {wrong}}}")


def test_validate_enforces_a_keyword_that_only_jsonschema_knows(add_key):
    add_key({"type": "integer", "not": {"const": 13}})
    save(".", {"base.yaml": "runtime:\n  new: 13", "p.yaml": "extends: base"})
    settings, [problem] = loader.load_alone("p.yaml", {})
    assert settings is None
    assert str(problem).startswith("base.yaml:2:3: runtime.new: the schema refuses it")
