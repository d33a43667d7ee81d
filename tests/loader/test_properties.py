import json

import jsonschema
import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tfconf import TfconfError
from tfconf.profile import loader, schema
from tfconf.profile.settings import Profile

from support.plans import read, values

pytestmark = pytest.mark.usefixtures("here")
KEYS = schema.by_key()
TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12)
PIECES = [*"[]{}:,-&*!|>'\"#?%\t\n\\ ", ": ", "\n  ", "<<", "---", "a", "1", "1e999", "extends", "env", "~"]
PIECES += [part for key in KEYS for part in key.split(".")]
# What the schema cannot say: these are right in form, and wrong in meaning.
BEYOND_THE_SCHEMA = ("runs backwards", "twice", "is not a port", "is not set", "base 60", "name each one once")


def accepted(body):
    """Values that the schema takes."""
    body = schema.resolved(body)
    kind = body.get("type")
    if "anyOf" in body:
        return st.one_of([accepted(option) for option in body["anyOf"]])
    if "enum" in body:
        return st.sampled_from(body["enum"])
    if kind in ("integer", "number"):
        return st.integers(body["minimum"], body.get("maximum", 99))
    if kind == "array":
        return st.lists(accepted(body["items"]), min_size=body.get("minItems", 0), max_size=3, unique_by=str)
    if kind == "object" and "properties" in body:
        fields = {name: accepted(field) for name, field in body["properties"].items()}
        return st.fixed_dictionaries({name: fields.pop(name) for name in body["required"]}, optional=fields)
    if kind == "object":
        names = st.from_regex(body["propertyNames"]["pattern"], fullmatch=True)
        return st.dictionaries(names, accepted(body["additionalProperties"]), max_size=2)
    if "pattern" in body:
        return st.from_regex(body["pattern"], fullmatch=True).filter(str.isprintable)
    return {"boolean": st.booleans(), "null": st.none(), "string": TEXT.filter(bool)}[kind]


def nested(key, value):
    section, name = key.split(".")
    return {section: {name: value}}


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except TfconfError:
        return TfconfError


@settings(max_examples=400)
@given(st.binary(max_size=60) | st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_bytes_give_settings_or_our_error(content):
    result = outcome(read, content)
    assert result is TfconfError or isinstance(result, dict)


@settings(max_examples=200)
@given(st.data(), TEXT, TEXT)
def test_show_loads_again(data, description, variable):
    keys = data.draw(st.lists(st.sampled_from(list(KEYS)), max_size=5))
    profile = {key: data.draw(accepted(KEYS[key])) for key in keys} | {"description": description, "env.A": variable}
    first = outcome(values, profile)
    assume(first is not TfconfError)
    assert read(repr(Profile(loader.load(profile, None, {})[0]))) == first


@pytest.mark.parametrize("key", KEYS)
@settings(max_examples=20)
@given(st.data())
def test_file_variable_and_set_agree(key, data):
    value = data.draw(accepted(KEYS[key]))
    text = json.dumps(value, ensure_ascii=False) if str(value).isprintable() else "null"
    assume(text.isprintable())
    section, name = key.split(".")
    from_file = outcome(read, f"{section}:\n  {name}: {text}")
    assert outcome(values, {}, [f"{key}={text}"]) == from_file
    assert outcome(values, {}, **{schema.variable_for(key): text}) == from_file


@pytest.mark.parametrize("key", KEYS)
@settings(max_examples=30)
@given(st.data())
def test_what_the_schema_accepts_means_the_same_to_tfconf(key, data):
    value = data.draw(accepted(KEYS[key]))
    jsonschema.Draft202012Validator(schema.root()).validate(nested(key, value))
    try:
        found = read(yaml.safe_dump(nested(key, value)))
    except TfconfError as error:
        assert any(cause in str(error) for cause in BEYOND_THE_SCHEMA)
        return
    assert found == values(nested(key, value))
    if value is None:
        assert found == {}
    elif isinstance(value, int) and value >= 0:
        assert found[key] in (value, [value])
