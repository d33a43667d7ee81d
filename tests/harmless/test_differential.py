"""Each file in programs/ runs bare and under many profiles. Only differences that a setting names are allowed.

A program marks its own lines on stderr with "own:".
"""

import functools
import json
import re
import shutil
from pathlib import Path

import pytest

from tfconf.profile import schema

from support.build import is_before
from support.shell import ROOT

HERE = Path(__file__).parent
BUILT_INS = sorted(path.stem for path in ROOT.glob("tfconf/profile/builtin/*.yaml"))
EVERY_SWITCH = {
    **{"cpu_devices": 2, "seed": 1, "deterministic": True, "precision": "mixed_bfloat16", "tf32": False},
    **{"onednn": False, "xla": True, "xla_cache": "xla", "soft_placement": True, "fast_import": True},
    "interrupt": "exit",
}
# What reaches child processes, under any profile.
HAND_OFF = {"variable PYTHONPATH", "variable __TFCONF_HANDOFF"}
# Beside its variables, what a setting may change.
NAMED_BY = {
    "logging.level": {"logger tensorflow", "logger absl"},
    "logging.device_placement": {"stdout"},
    "runtime.interrupt": {"signal SIGINT"},
}


def run(sh, program, *prefix):
    work, state = sh.folder / "work", sh.folder / "state.json"
    shutil.rmtree(work, ignore_errors=True)
    state.unlink(missing_ok=True)
    work.mkdir()
    env = {"PYTHONPATH": str(HERE / "observer"), "FINAL_STATE": str(state)}
    result = sh.run(*prefix, "python", program, cwd=work, env=env, code=None)
    seen = json.loads(state.read_text()) | {f"file {file.name}": file.read_text() for file in work.iterdir()}
    return seen | {"stdout": result.out, "stderr": re.findall(r"\bown: .*", result.err), "exit code": result.code}


def test_the_profile_has_every_switch():
    assert EVERY_SWITCH.keys() == schema.root()["properties"]["runtime"]["properties"].keys()


@pytest.fixture(scope="module")
def bare_run(module_sh):
    """Returns a function that runs a program once without tfconf, and gives the shell and what was seen."""

    @functools.cache
    def get(program):
        sh = module_sh()
        sh.write("switches.yaml", json.dumps({"runtime": EVERY_SWITCH}))
        return sh, run(sh, program)

    return get


@pytest.mark.tensorflow
@pytest.mark.parametrize("profile", [*BUILT_INS, "switches.yaml"])
@pytest.mark.parametrize("program", sorted(HERE.glob("programs/*.py")), ids=lambda path: path.stem)
def test_a_program_does_what_it_does_without_tfconf(bare_run, program, profile):
    if program.stem == "training_script" and is_before(2, 11):
        pytest.skip("even without tfconf, TensorFlow 2.10 builds no model if it is first imported under absl.app.run")
    sh, bare = bare_run(program)
    assert bare["stderr"]
    if profile not in BUILT_INS:
        profile = sh.folder / profile  # The program runs in another folder.
    plan = sh.tfconf("apply", profile, "--dry-run", "--json", "--", "python", code=None).json
    if "problems" in plan:
        assert profile == "gpu-prod"  # Only this one needs a GPU.
        return
    allowed = HAND_OFF.union(*(NAMED_BY.get(key, ()) for key in plan["settings"]))
    allowed |= {f"variable {name}" for step in plan["steps"] for name in re.findall(r"[A-Z_]{4,}", step["step"])}
    under = run(sh, program, "tfconf", "apply", profile, "--")
    compared = (bare.keys() | under.keys()) - allowed
    assert {name: under.get(name) for name in compared} == {name: bare.get(name) for name in compared}
