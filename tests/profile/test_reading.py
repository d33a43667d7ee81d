"""These tests read files as people save and type them."""

import json

import pytest

import tfconf

from support.forms import FORMS
from support.plans import read, refusal, save, values
from support.shell import ROOT

pytestmark = pytest.mark.usefixtures("here")
EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))


@pytest.mark.parametrize("form", FORMS)
def test_every_example_means_the_same_in_another_form(form):
    assert EXAMPLES
    for example in EXAMPLES:
        assert read(FORMS[form](example.read_text())) == values(str(example)), example.name


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("memory: {growth: no}", False),
        ("logging: {level: ERROR}", "error"),
        ("threads: {intra_op: '4'}", 4),
        ("threads: {intra_op: 4.0}", 4),
        ("threads: {affinity: '0-2, 8'}", [0, 1, 2, 8]),
        ("memory: {limit: 4 gib}", 4096),
        ("memory: {limit: 1.5G}", 1536),
        ("memory: {limit: 64MiB}", 64),
        ("memory: {limit: [4Gi, 50 %]}", [4096, "50%"]),
        ("gpus: {visible: -1}", "none"),
        ("gpus: {visible: ' 2,0'}", [2, 0]),
        ("gpus: {wait: 1h30m}", 5400),
        ("preload: {presets: cuda}", ["cuda"]),
        ("runtime: {seed: Auto}", "auto"),
        ("preload: {libraries: {name: z, version: 1.10}}", [{"name": "z", "version": "1.10"}]),
        ("env: {A: 010}", "010"),
        ("env: {A: no}", "no"),
        (json.dumps({"env": {"A": "\N{ROCKET}"}}), "\N{ROCKET}"),
    ],
)
def test_what_people_type(text, value):
    assert list(read(text).values()) == [value]


def test_a_library_may_have_a_path_and_a_scope(here):
    save(".", {"sub/p.yaml": "preload: {libraries: [{path: lib$$x.so, scope: LOCAL}, {name: z, scope: global}]}"})
    expected = [{"path": str(here / "sub/lib$x.so"), "scope": "local"}, {"name": "z", "scope": "global"}]
    assert values("sub/p.yaml") == {"preload.libraries": expected}
    assert read(repr(tfconf.load("sub/p.yaml")))["preload.libraries"] == expected


def test_an_anchor_is_shared():
    assert read("threads: {intra_op: &n 3, blas: *n}") == {"threads.intra_op": 3, "threads.blas": 3}
    assert read("threads: {intra_op: &n 3, inter_op: &n 2, blas: *n}")["threads.blas"] == 2


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "{}", "threads:\n"])
def test_an_empty_profile_sets_nothing(text):
    assert read(text) == {}


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("threads:\n  intra_op: 010", "2:13", "octal"),
        ("threads:\n  blas: 1\n  blas: 2", "3:3", "repeated key, first on line 2"),
        ("threads:\n\tblas: 1", "2:1", "a tab"),
        ("gpus:\n  wait: 1:30", "2:9", "base 60"),
        ("threads:\n  blas: true", "2:9", "a whole number"),
        ("memory:\n  limit: 0.5", "2:10", "did you mean 0.5GiB or 50%"),
        ("memory:\n  limit: 8", "2:10", "did you mean 8GiB"),
        ("gpus:\n  wait: .nan", "2:9", "a duration"),
        ("threads: {blas: 1}\n---\nthreads: {blas: 2}", "3:1", "a second YAML document"),
        ("extends:\xa0cpu\nthreads: {}", "1:9", "a no-break space"),
        ("```yaml\nextends: cpu\n```", "1:1", "code fence"),
        ('{\n  // mine\n  "extends": "cpu"\n}', "2:3", "begin it with #"),
        ("- threads", "1:1", "found a list"),
        (b"# a\ndescription: caf\xe9\n", "2:17", "not UTF-8"),
        ("description: !!python/object/apply:os.getcwd []", "1:14", "tag"),
        ("threads:\n  intraop: 2", "2:3", 'threads.intraop: unknown key; did you mean "intra_op"?'),
        ("gpus:\n  growth: true", "2:3", 'did you mean "memory.growth"?'),
        ("version: 2\nfuture: 1\nlogging: {record: [a]}", "1:10", "needs a newer tfconf"),
        ("gpus: {visible: [0, 0]}", "1:17", "twice"),
        ("env: {CUDA_VISIBLE_DEVICES: 0}", "1:7", "gpus.visible"),
        ("preload:\n  libraries: {name: z, path: z.so}", "2:21", 'both "name" and "path"'),
        ("preload:\n  libraries: {scope: local}", "2:14", '"name" or "path" is missing'),
        ("preload:\n  libraries: {path: z.so, version: 1}", "2:36", "takes no version"),
        ("preload:\n  libraries: {name: z, scope: locale}", "2:31", 'did you mean "local"?'),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_place(text, place, cause):
    message = refusal(read, text)
    assert message.startswith(f"p.yaml:{place}: ")
    assert cause in message


def test_all_problems_of_all_files_come_in_one_run():
    save(".", {"base.yaml": "thread: {}"})
    lines = refusal(read, "extends: base\nthreads: {blas: x, intraop: 1}\nmemory: {limit: 2}").splitlines()
    assert [line.split(": ")[0] for line in lines] == ["base.yaml:1:1", "p.yaml:2:17", "p.yaml:2:20", "p.yaml:3:17"]
