import json

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tfconf import TfconfError
from tfconf.host.machine import host_as_written
from tfconf.profile import host_file, schema

from support.forms import FORMS
from support.plans import refusal, save

pytestmark = pytest.mark.usefixtures("here")
PUBLISHED = jsonschema.Draft202012Validator(json.loads(schema.text("host")))
TYPED = """\
description: A small node
platform: linux
cpus: 4
topology:
- ["0,2"]
- [1, 3]
quota: 2.5
ram: 64GiB
driver:
  version: 575.57.08
  cuda: 12.9
gpus:
- {memory: 40GiB, reserved: 0, count: 8, capability: 8.0}
- {memory: 2048, reserved: 64MiB, index: 8, uuid: GPU-ab, mode: exclusive, display_only: true}
tensorflow:
  version: 2.20.0
  cuda: true
  tensorrt: false
  kernels: [sm_80, compute_90]
"""
MEANT = {
    "version": 1,
    "description": "A small node",
    "platform": "linux",
    "cpus": 4,
    "topology": [[[0, 2]], [[1], [3]]],
    "quota": 2.5,
    "ram": 65536,
    "driver": {"version": "575.57.08", "cuda": "12.9"},
    "gpus": [
        {"memory": 40960, "reserved": 0, "count": 8, "capability": "8.0"},
        {
            "memory": 2048,
            "reserved": 64,
            "count": 1,
            "index": 8,
            "uuid": "GPU-ab",
            "mode": "exclusive",
            "display_only": True,
        },
    ],
    "tensorflow": {"version": "2.20.0", "cuda": True, "tensorrt": False, "kernels": ["sm_80", "compute_90"]},
}


def read(text):
    save(".", {"h.yaml": text})
    return host_file.read("h.yaml")


def assert_reads_back(host):
    assert read(host_file.to_yaml(host_as_written(host))) == host
    assert read(json.dumps(host_as_written(host), indent=2)) == host
    PUBLISHED.validate(yaml.safe_load(host_file.to_yaml(host_as_written(host))))


def test_a_typed_file_is_normalised_and_reads_back():
    assert read(TYPED) == MEANT
    PUBLISHED.validate(yaml.safe_load(TYPED))
    assert_reads_back(MEANT)


@pytest.mark.parametrize("form", sorted(FORMS.keys() - {"empty-sections", "upper-case", "quoted"}))
def test_it_means_the_same_in_another_form(form):
    assert read(FORMS[form](TYPED)) == MEANT


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("gpus:\ndriver: {version: }", {"driver": {}}),
        ("gpus: []", {"gpus": []}),
        ("gpus: Unknown", {"gpus": "unknown"}),
        ("gpus: {memory: '16 gb', reserved: 0 MiB}", {"gpus": [{"memory": 16384, "reserved": 0, "count": 1}]}),
        ("platform: Linux\nram_limit: 1T", {"platform": "linux", "ram_limit": 1024**2}),
        ("tensorflow: {version: 2.20, kernels: sm_80}", {"tensorflow": {"version": "2.20", "kernels": ["sm_80"]}}),
        ("topology: [[0-1]]", {"topology": [[[0, 1]]]}),
    ],
)
def test_what_people_type(text, fields):
    host = read(f"cpus: '2'\n{text}")
    assert host == {"version": 1, "cpus": 2} | fields
    assert_reads_back(host)


def test_what_is_not_known_is_not_written():
    host = {"cpus": 1, "quota": None, "gpus": [{"name": "T4", "memory": None}]}
    assert host_file.to_yaml(host_as_written(host)) == "version: 1\ncpus: 1\ngpus:\n- {name: T4}\n"


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12), st.integers(1, 2**30))
def test_any_text_and_size_read_back(text, mib):
    card = {"name": text, "memory": mib, "reserved": mib - 1, "count": 1}
    assert_reads_back({"version": 1, "description": text, "cpus": 1, "quota": 1 / mib, "gpus": [card]})


def test_a_very_large_host_fits_the_limits():
    card = MEANT["gpus"][1] | {"name": "NVIDIA H100 80GB HBM3", "capability": "9.0", "trouble": "none"}
    cards = [card | {"index": index, "uuid": f"GPU-{index:036}"} for index in range(64)]
    topology = [[[cpu] for cpu in range(first, first + 64)] for first in range(0, 4096, 64)]
    assert_reads_back(MEANT | {"cpus": 4096, "topology": topology, "gpus": cards})


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("", "1:1", '"cpus" is missing'),
        ("- 96", "1:1", "a host file is a mapping"),
        ("cpus: [", "1:8", "not valid YAML"),
        ("version: 2\nfuture: 1", "1:10", "needs a newer tfconf"),
        ("cpus: 0", "1:7", "a whole number from 1 to 10000"),
        ("cpus: 1\ncpus: 2", "2:1", "repeated key"),
        ("cpus: 1\ngpu: []", "2:1", 'did you mean "gpus"?'),
        ("cpus: 1\nquota: 0", "2:8", "above 0"),
        ("cpus: 1\nram: 50%", "2:6", "expected a size"),
        ("cpus: 1\ngpus: 8", "2:7", "{memory: 40GiB, count: 8}"),
        ("cpus: 1\ngpus: [{memory: 40}]", "2:17", "did you mean 40GiB"),
        ("cpus: 1\ngpus: [{memroy: 1GiB}]", "2:9", 'did you mean "memory"?'),
        ("cpus: 1\ngpus: [{capability: 86}]", "2:21", "such as 8.0"),
        ("cpus: 1\ngpus: [{memory: 1GiB, reserved: 2GiB}]", "2:8", "2048MiB is reserved of only 1024MiB"),
        ("cpus: 1\ngpus: [{uuid: a, count: 2}]", "2:8", "several cards have the uuid a"),
        ("cpus: 1\ngpus: [{index: 0}, {index: 0}]", "2:20", "several cards have the index 0"),
        ("cpus: 1\ngpus: [{count: 1024}, {}]", "2:7", "more than 1024 cards"),
        ("cpus: 2\ntopology: [0, 1]", "2:12", "each a list of cores"),
        ("cpus: 3\ntopology: [[0, 1]]", "2:1", "holds 2 CPUs, but cpus is 3"),
        pytest.param("cpus: 3\ntopology: [[" + "0-9999, " * 9000 + "]]", "2:21", "CPU 0 is in two cores", id="ranges"),
        pytest.param("cpus: " + "[" * 50_000, "1:1", "nested more than 20", id="brackets"),
    ],
)
def test_a_fault_is_named_with_its_place(text, place, cause):
    message = refusal(read, text)
    assert message.startswith(f"h.yaml:{place}: ")
    assert cause in message


def test_a_file_that_cannot_be_read_is_named():
    assert refusal(host_file.read, "absent.yaml").startswith("absent.yaml: cannot read it: No such file")
    assert "larger than 256 KiB" in refusal(read, "#" * 300_000)


PIECES = [*"[]{},-\n ", ": ", "0", "1", "~", "&a ", "*a", "1e999", "unknown", "memory", *MEANT]


@settings(max_examples=300)
@given(st.sampled_from(list(MEANT)), st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_text_gives_a_host_or_our_error(name, text):
    try:
        host = read(f"cpus: 1\n{name}: {text}")
    except TfconfError as error:
        assert str(error).startswith("h.yaml:")
    else:
        assert_reads_back(host)
