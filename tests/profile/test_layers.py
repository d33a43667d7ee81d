import os
from pathlib import Path

import pytest

from tfconf import _boot
from tfconf.profile import loader
from tfconf.profile.loaded import Profile

from support.plans import read, refusal, save, values

pytestmark = pytest.mark.usefixtures("here")


def problems_of(source):
    return loader.load_alone(source, {})[1]


def warnings_of(source, **environ):
    return list(map(str, loader.load(source, None, environ)[1]))


def test_each_layer_beats_those_before_it_and_names_its_origin():
    save(".", {"base.yaml": "threads:\n  intra_op: 1", "p.yaml": "extends: base\nthreads:\n  intra_op: 2"})
    theirs, ours = {"TF_NUM_INTRAOP_THREADS": "3"}, {"TFCONF_THREADS_INTRA_OP": "4"}
    found = [
        loader.load(source, overrides, environ)[0]["threads.intra_op"]
        for source, overrides, environ in [
            ({"extends": "./base.yaml"}, None, {}),
            ("p.yaml", None, {}),
            ("p.yaml", None, theirs),
            ("p.yaml", None, theirs | ours),
            ("p.yaml", ["threads.intra_op=5"], theirs | ours),
            ("p.yaml", {"threads": {"intra_op": 6}}, theirs | ours),
        ]
    ]
    origins = ["base.yaml:2", "p.yaml:3", *theirs, *ours, "--set", "overrides"]
    assert [(setting.value, setting.origin) for setting in found] == list(enumerate(origins, 1))


def test_mappings_merge_lists_replace_and_null_unsets():
    save(".", {"base.yaml": "env: {A: a, B: b}\ngpus: {visible: [0, 1]}\nthreads: {blas: 2}\nmemory: {growth: true}"})
    merged = read("extends: base\nenv: {B: ~, C: c}\ngpus: {visible: [2]}\nthreads: {blas: null}\nmemory:")
    assert merged == {"gpus.visible": [2], "memory.growth": True, "env.A": "a", "env.C": "c"}


@pytest.mark.parametrize(
    ("overrides", "environ"),
    [
        (["gpus.visible="], {}),
        (["gpus.visible= "], {}),
        (["gpus.visible=''"], {}),
        (["logging.record="], {}),
        (["logging.vmodule.gpu_device="], {}),
        ({"gpus.visible": ""}, {}),
        (None, {"TFCONF_GPUS_VISIBLE": " "}),
    ],
)
def test_an_empty_value_is_an_error_that_names_null(overrides, environ):
    assert "the value is empty, so give one, or write null" in refusal(values, "cpu", overrides, **environ)


def test_null_unsets_a_key_and_a_variable_may_be_empty():
    assert "gpus.visible" not in values("cpu", ["gpus.visible=null"])
    assert values("cpu", TFCONF_GPUS_VISIBLE="")["gpus.visible"] == "none"
    assert values({}, ["env.A="]) == {"env.A": ""}


def test_a_key_with_no_value_gets_a_warning_if_it_removes_an_inherited_one():
    assert "gpus.visible" not in read("extends: cpu\ngpus:\n  visible:\n  count:")
    [warning] = warnings_of("p.yaml")
    assert warning.startswith("p.yaml:3:3: gpus.visible: has no value, which removes the one from built-in cpu.yaml")
    read("extends: cpu\ngpus:\n  visible: null")
    assert warnings_of("p.yaml") == []


def test_an_empty_host_is_not_taken_for_this_machine(sh):
    assert "cannot read it" in sh.tfconf("env", "cpu", "--host", "", code=1).err


def test_variables_are_read_as_keys_and_a_misspelt_one_is_refused():
    assert 'did you mean "TFCONF_THREADS_INTRA_OP"?' in refusal(values, {}, TFCONF_THREAD_INTRA_OP="2")
    assert values({}, TFCONF_GPUS_VISIBLE="0,1") == {"gpus.visible": [0, 1]}
    assert values({}, TFCONF_MEMORY_GROWTH="False") == {"memory.growth": False}
    assert values({}, TFCONF_MEMORY_GROWTH="", OMP_NUM_THREADS="1") == {}


def test_tensorflows_variable_warns_unless_it_replaces_the_default():
    assert warnings_of("cpu", TF_CPP_MIN_LOG_LEVEL="1") == []
    [warning] = warnings_of({"threads": {"intra_op": 2}}, TF_NUM_INTRAOP_THREADS="3")
    assert "TF_NUM_INTRAOP_THREADS=3 replaces 2" in warning
    [warning] = warnings_of({}, TF_CPP_MIN_LOG_LEVEL="ERROR")
    assert "would ignore" in warning


@pytest.mark.parametrize(
    ("profile", "overrides", "other"),
    [
        ({"memory.limit": 1024}, {"memory.split": [512]}, "memory.limit"),
        ({"memory.limit": 1024}, {"memory.gpu_allocator": "cuda_malloc_async"}, "memory.gpu_allocator"),
        ("gpu-prod", {"gpus.visible": "none"}, "gpus.visible"),
        ({"logging.level": "error"}, {"logging.verbosity": 1}, "logging.level"),
        ({"env.OMP_NUM_THREADS": 1}, {"threads.blas": 2}, "threads.blas"),
    ],
)
def test_conflicts_are_found_after_merging(profile, overrides, other):
    assert values(profile)
    assert values({}, overrides)
    assert f"conflicts with {other}" in refusal(values, profile, overrides)


def test_a_built_in_level_gives_way_to_verbose_logs():
    assert values("default", {"logging.verbosity": 1})["logging.level"] == "info"


def test_paths_are_relative_to_their_file_and_expand(here):
    save(".", {"sub/p.yaml": "preload: {paths: [lib, ~/x, '${WHERE}/y', $$z]}\nenv: {A: '${WHERE}'}"})
    assert values("sub/p.yaml", WHERE="/opt") == {
        "preload.paths": [str(here / path) for path in ("sub/lib", "home/x", "/opt/y", "sub/$z")],
        "env.A": "${WHERE}",
    }
    assert "${WHERE} is not set" in refusal(values, "sub/p.yaml")
    assert [problem.key for problem in problems_of("sub/p.yaml")] == ["env.A"]


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        ("${SET:-/tmp}/xla", "/set/xla"),
        ("${UNSET:-/tmp}/xla", "/tmp/xla"),
        ("${EMPTY:-/tmp}/xla", "/tmp/xla"),
        ("${UNSET:-}/xla", "/xla"),
        ("${UNSET:-~/.cache}/xla", "HERE/home/.cache/xla"),
        ("${UNSET:-${SET}/a}/${UNSET:-b}", "/set/a/b"),
        ("${SET:-${UNSET}}", "/set"),
        ("$${SET:-a}", "HERE/${SET:-a}"),
        ("/a$/$1", "/a$/$1"),
    ],
)
def test_a_variable_in_a_path_may_have_a_default(here, typed, path):
    settings, warnings = loader.load({"runtime.xla_cache": typed}, None, {"SET": "/set", "EMPTY": ""})
    assert settings["runtime.xla_cache"].value == str(here / path.replace("HERE", str(here)))
    assert warnings == []


@pytest.mark.parametrize(("typed", "fix"), [("$SET/xla", "write ${SET} "), ("${SET-a}/xla", "${NAME:-default}")])
def test_a_variable_that_does_not_expand_stays_as_typed_with_a_warning(here, typed, fix):
    assert read(f"runtime:\n  xla_cache: {typed}\n  seed: 1", SET="/set")["runtime.xla_cache"] == str(here / typed)
    [warning] = warnings_of("p.yaml", SET="/set")
    assert warning.startswith("p.yaml:2:14: runtime.xla_cache: ")
    assert fix in warning
    assert list(map(str, problems_of("p.yaml"))) == [warning]


def test_a_variable_s_value_may_be_a_path(here):
    save(".", {"sub/p.yaml": "env: {A: {path: ~/a}, B: {path: '${X:-b}/$$'}, C: ~/$c}"})
    expected = {"env.A": str(here / "home/a"), "env.B": str(here / "sub/b/$"), "env.C": "~/$c"}
    assert values("sub/p.yaml") == expected
    assert warnings_of("sub/p.yaml") == []
    assert read(repr(Profile(loader.load("sub/p.yaml", None, {})[0]))) == expected
    assert values({}, ["env.A={path: a}"]) == {"env.A": "{path: a}"}
    assert 'did you mean "path"?' in refusal(read, "env: {A: {pth: a}}")


SIBLINGS = {
    "quiet.yaml": "extends: gpu-dev\nlogging: {level: fatal}",
    "quieter.yaml": "extends: quiet",
    "four.yaml": "extends: gpu-dev\nthreads: {intra_op: 4}",
    "loud.yaml": "extends: gpu-dev\nlogging: {level: info}",
}


@pytest.mark.parametrize("parents", ["quiet, four", "quieter, four", "quiet, gpu-dev"])
def test_a_shared_base_that_undoes_a_parent_is_warned_of(parents):
    save(".", SIBLINGS)
    assert read(f"extends: [{parents}]")["logging.level"] == "warning"
    [warning] = warnings_of("p.yaml")
    assert warning.startswith("p.yaml:1:1: extends: logging.level: fatal from quiet.yaml:2 is undone by warning from")
    assert "set the key here" in warning


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ("extends: [four, quiet]", "fatal"),
        ("extends: [quiet, four]\nlogging: {level: fatal}", "fatal"),
        ("extends: [quiet, loud]", "info"),
        ("extends: [quiet, four, loud]", "info"),
        ("extends: [quiet, four, quieter]", "fatal"),
    ],
)
def test_a_value_that_was_chosen_is_not_warned_of(text, level):
    save(".", SIBLINGS | {"p.yaml": text})
    assert values("p.yaml")["logging.level"] == level
    assert warnings_of("p.yaml") == []


@pytest.mark.parametrize(("change", "count"), [("null", 1), ("{a: 2}", 1), ("{b: 2}", 0)])
def test_a_shared_base_can_undo_a_null_or_one_entry_of_a_mapping(change, count):
    one = f"extends: base\nlogging: {{vmodule: {change}}}"
    save(".", {"base.yaml": "logging: {vmodule: {a: 1}}", "one.yaml": one, "p.yaml": "extends: [one, base]"})
    assert len(warnings_of("p.yaml")) == count


@pytest.mark.linux  # Only there can variables move the user's and the system's folders.
def test_a_name_is_looked_up_in_order(here):
    folders = ["path", "profiles", "user/tfconf", "system/tfconf"]
    save(".", {f"{folder}/cpu.yml": f"description: {folder}" for folder in folders})
    for folder in folders:
        assert values("cpu", TFCONF_PATH="path") == {"description": folder}
        assert bool(warnings_of("cpu", TFCONF_PATH="path")) == (folder == "profiles")
        (here / folder / "cpu.yml").unlink()
    assert values("cpu")["gpus.visible"] == "none"


def test_the_working_folder_never_supplies_the_unnamed_profile():
    save(".", {"profiles/default.yaml": "threads: {blas: 1}"})
    assert "threads.blas" not in values(None)
    assert values(None, TFCONF_PROFILE="default") == {"threads.blas": 1}


def test_a_later_chdir_does_not_change_what_a_name_means(monkeypatch):
    save(".", {"sub/profiles/other.yaml": ""})
    monkeypatch.chdir("sub")
    assert 'no profile named "other"' in refusal(values, "other")


def test_a_file_may_extend_its_namesake_but_not_itself():
    save(".", {"cpu.yaml": "extends: cpu", "a.yaml": "extends: b", "b.yaml": "extends: a"})
    assert values("cpu.yaml")["gpus.visible"] == "none"
    assert "a.yaml -> b.yaml -> a.yaml" in refusal(values, "a.yaml")


def test_a_missing_profile_names_the_cause():
    assert 'did you mean "gpu-prod"?' in refusal(values, "gpu-prd")
    assert "No such file" in refusal(values, "absent.yaml")
    assert "Is a directory" in refusal(values, "./")


@pytest.fixture
def deleted_folder(here, monkeypatch):
    if os.name == "nt":
        pytest.skip("Windows does not let a working folder be deleted")
    save(here, {"p.yaml": "runtime: {xla_cache: cache}"})
    (here / "gone").mkdir()
    monkeypatch.chdir("gone")
    (here / "gone").rmdir()
    monkeypatch.setattr(_boot, "START_FOLDER", os.devnull)


def test_a_deleted_working_folder_does_not_matter_where_nothing_is_relative_to_it(here, deleted_folder):
    assert values({"threads.blas": 1}, ["runtime.xla_cache=/c"]) == {"threads.blas": 1, "runtime.xla_cache": "/c"}
    assert values(here / "p.yaml", {"threads.blas": 1})["runtime.xla_cache"] == f"{here}/cache"
    assert values("cpu", TFCONF_PATH="relative")["gpus.visible"] == "none"
    assert problems_of(f"{here}/p.yaml") == []


@pytest.mark.parametrize(
    ("source", "overrides", "environ"),
    [
        ("../p.yaml", None, {}),
        (Path("p.yaml"), None, {}),
        (None, None, {"TFCONF_PROFILE": "p.yaml"}),
        ({"extends": "./p.yaml"}, None, {}),
        ({"runtime.xla_cache": Path("c")}, None, {}),
        ({}, ["runtime.xla_cache=c"], {}),
        ({}, {"runtime.xla_cache": Path("c")}, {}),
        ({}, None, {"TFCONF_RUNTIME_XLA_CACHE": "c"}),
    ],
)
def test_a_path_relative_to_a_deleted_working_folder_is_refused(deleted_folder, source, overrides, environ):
    assert "which has been deleted" in refusal(values, source, overrides, **environ)


def test_validate_names_a_deleted_working_folder(deleted_folder):
    [problem] = problems_of("../p.yaml")
    assert "which has been deleted" in problem.message
