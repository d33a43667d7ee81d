"""A,B stands for `extends: [A, B]` wherever a profile is named."""

from pathlib import Path

import pytest

import tfconf
from tfconf.cli.tune.command import TunedProfile
from tfconf.profile import loader

from support.plans import read, refusal, save, values

pytestmark = pytest.mark.usefixtures("here")
FILES = {
    "profiles/a.yaml": "description: first\nthreads: {blas: 1, lite: 1}",
    "sub/b.yaml": "description: second\nthreads: {blas: 2}",
}
MERGED = {"threads.blas": 2, "threads.lite": 1}


def test_both_apply_as_under_extends():
    both = values("gpu-prod,deterministic")
    assert both == read("extends: [gpu-prod, deterministic]")
    assert (both["gpus.required"], both["runtime.deterministic"], both["threads.intra_op"]) == (True, True, 1)
    assert values("deterministic,gpu-prod")["threads.intra_op"] == "auto"


@pytest.mark.parametrize("text", ["a,sub/b.yaml", "a, sub/b.yaml", " A , ./sub/b.yaml", "profiles/a.yaml,sub/b.yaml"])
def test_each_part_is_a_name_or_a_path(text):
    save(".", FILES)
    assert values(text) == values(None, TFCONF_PROFILE=text) == MERGED
    assert values({"extends": text}) == read(f"extends: {text}") == MERGED
    assert loader.load_alone(text, {}) == (loader.load(text, None, {})[0], [])
    assert tfconf.load(text).to_dict()["settings"]["threads.blas"]["origin"] == f"{Path('sub/b.yaml')}:2"


def test_the_parts_of_extends_start_from_their_file():
    save(".", FILES | {"sub/p.yaml": "extends: a, ./b.yaml"})
    assert values("sub/p.yaml") == MERGED


@pytest.mark.parametrize(
    ("file", "text"), [("profiles/cpu,debug.yaml", "cpu,debug"), ("cpu,x.yaml",) * 2, ("cpu,a/x.yaml",) * 2]
)
def test_a_file_of_that_very_name_wins(file, text):
    save(".", {file: "runtime: {seed: 7}", "x.yaml": "", "a/x.yaml": ""})
    assert values(text) == values(None, TFCONF_PROFILE=text) == read(f"extends: {text}") == {"runtime.seed": 7}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cpu,", "has an empty part"),
        (",cpu", "has an empty part"),
        ("cpu, ,debug", "has an empty part"),
        ("cpu,determinstic", 'no profile named "determinstic"'),
        ("cpu,absent.yaml", 'there is no file "cpu,absent.yaml", nor its part absent.yaml'),
    ],
)
def test_a_bad_part_is_named(text, cause):
    assert cause in refusal(values, text)
    assert cause in refusal(read, f"extends: '{text}'")


def test_a_path_object_is_one_file():
    save(".", {"x.yaml": ""})
    assert "cpu,x.yaml: cannot read it" in refusal(values, Path("cpu,x.yaml"))


def test_a_later_part_that_undoes_an_earlier_one_is_warned_of():
    level, _ = (str(warning) for warning in loader.load("debug,cpu", None, {})[1])
    assert "from built-in debug.yaml" in level
    assert level.endswith("; list the profile that changes it last")
    assert loader.load("cpu,debug", None, {})[1] == []


def test_tune_writes_each_part_under_extends():
    save(".", FILES | {"out/cpu.yaml": ""})
    TunedProfile("out/fast.yaml", "a, default,sub/b.yaml,cpu", {}).write({}, [])
    assert "default, " in Path("out/fast.yaml").read_text()
    assert values("out/fast.yaml") == values("a,default,sub/b.yaml,cpu")
    assert "is the profile to tune" in refusal(TunedProfile, "sub/b.yaml", None, {"TFCONF_PROFILE": "a,sub/b.yaml"})


def test_the_commands_take_several_profiles(sh):
    assert sh.tfconf("validate", "cpu,deterministic").out == "1 profile valid\n"
    seen = sh.tfconf("apply", "cpu,deterministic", "--", "env").out.splitlines()
    assert {"CUDA_VISIBLE_DEVICES=-1", "TF_DETERMINISTIC_OPS=1"} <= set(seen)


@pytest.mark.tensorflow
def test_a_job_gets_several_profiles_from_the_variable(sh):
    script = "import tensorflow as tf, tfconf; tf.add(1, 1); tell(**tfconf.report().to_dict())"
    settings = sh.python(script, env={"TFCONF_PROFILE": "cpu,deterministic"}).seen["settings"]
    assert settings["gpus.visible"]["origin"].startswith("built-in cpu.yaml")
    assert settings["runtime.deterministic"]["actual"] is True
