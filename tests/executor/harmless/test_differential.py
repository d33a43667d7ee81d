"""The files in programs/ run bare and under profiles. Only the differences that a profile promises are allowed.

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
PROFILES = {
    **{path.stem: path.stem for path in sorted(ROOT.glob("tfconf/profile/builtin/*.yaml"))},
    **{f"example-{path.stem}": path for path in sorted(ROOT.glob("examples/*.yaml"))},
}
NEED_A_CARD = {"gpu-prod", "example-ludwig", "example-shared-server"}
SLURM_TASK = {"SLURM_LOCALID": "0", "SLURM_STEP_TASKS_PER_NODE": "1", "SLURM_STEP_NODELIST": "localhost"}
EVERY_SWITCH = {
    **{"cpu_devices": 2, "seed": 1, "deterministic": True, "precision": "mixed_bfloat16", "tf32": False},
    **{"onednn": False, "xla": True, "xla_cache": "xla", "soft_placement": True, "fast_import": True},
    **{"interrupt": "exit", "strict": True, "keras": 2 if is_before(2, 16) else 3, "eager": True},
    **{"check_numerics": True, "steps_per_execution": 1 if is_before(2, 16) else 32},
}
# Any profile may change these: the variables that reach child processes, and the loggers that have a level.
ALWAYS = {"variable PYTHONPATH", "variable __TFCONF_HANDOFF", "logger tensorflow", "logger absl"}
# Beside those and the variables in its plan, each profile changes exactly this.
PROMISED = {
    "debug": {"stdout"},
    "deterministic": {"file unseeded.txt"},
    "example-shared-server": {"descriptors", "variable __TFCONF_CHECKED_MASK"},  # These keep the lease.
}


def run(sh, program, *prefix):
    work, state = sh.folder / "work", sh.folder / "state.json"
    shutil.rmtree(work, ignore_errors=True)
    state.unlink(missing_ok=True)
    work.mkdir()
    env = {"PYTHONPATH": str(HERE / "observer"), "FINAL_STATE": str(state)}
    result = sh.run(*prefix, "python", program, cwd=work, env=env, code=None)
    seen = json.loads(state.read_text()) | {f"file {file.name}": file.read_text() for file in work.iterdir()}
    return seen | {"stdout": result.out, "stderr": re.findall(r"\bown: [\w ]*", result.err), "exit code": result.code}


def test_the_profile_has_every_switch():
    assert EVERY_SWITCH.keys() == schema.root()["properties"]["runtime"]["properties"].keys()


@pytest.fixture(scope="module")
def bare_run(module_sh):
    """Returns a function that runs a program once without tfconf, and gives the shell and what was seen."""

    @functools.cache
    def get(program, has_card=False):
        sh = module_sh()
        sh.env |= SLURM_TASK
        if has_card:
            sh.gpus("8192")
        return sh, run(sh, HERE / "programs" / program)

    return get


def differences(sh, bare, program, profile):
    """Returns the name of each thing that the profile changes, but for the variables in its plan."""
    steps = sh.tfconf("apply", profile, "--dry-run", "--json", "--", "python").json["steps"]
    planned = {f"variable {name}" for step in steps for name in re.findall(r"[A-Z_]{4,}", step["step"])}
    under = run(sh, HERE / "programs" / program, "tfconf", "apply", profile, "--")
    assert "variable __TFCONF_HANDOFF" in under
    names = (bare.keys() | under.keys()) - ALWAYS - planned
    return {name: (bare.get(name), under.get(name)) for name in names if bare.get(name) != under.get(name)}


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.gpu] * (name in NEED_A_CARD)) for name in PROFILES]
)
def test_a_job_draws_warns_and_saves_as_it_does_without_tfconf(bare_run, name):
    if is_before(2, 11):
        pytest.skip("even without tfconf, TensorFlow 2.10 builds no model if it is first imported under absl.app.run")
    sh, bare = bare_run("training_script.py", name in NEED_A_CARD)
    assert bare["exit code"] == 3
    assert {"file draws.txt", "file saved_on_ctrl_c.txt"} <= bare.keys()
    assert {"own: through TensorFlow", "own: no number", "own: a warning"} <= set(bare["stderr"])
    changed = differences(sh, bare, "training_script.py", PROFILES[name])
    assert changed.keys() == PROMISED.get(name, set()), changed


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("profile", "promised"),
    [
        ({"extends": "pool"}, set()),
        # A strict job's variable names the file by which a worker makes its parent fail.
        ({"runtime": EVERY_SWITCH}, {"signal SIGINT", "variable __TFCONF_FAILURE_FILE"}),
    ],
    ids=["pool", "switches"],
)
def test_a_parent_of_workers_does_what_it_does_without_tfconf(bare_run, profile, promised):
    sh, bare = bare_run("parent_of_workers.py")
    assert (bare["exit code"], bare["stderr"][-1]) == (1, "own: the end")
    changed = differences(sh, bare, "parent_of_workers.py", sh.write("p.yaml", json.dumps(profile)))
    assert changed.keys() == promised, changed
