import pytest

from support.shell import ROOT

PROFILES = sorted(ROOT.glob("examples/*.yaml"))


def test_every_example_is_valid(sh):
    assert sh.tfconf("validate", *PROFILES).out == f"{len(PROFILES)} profiles valid\n"


@pytest.mark.gpu
@pytest.mark.parametrize("profile", PROFILES, ids=lambda path: path.stem)
def test_every_example_holds_on_a_gpu_host(sh, profile):
    sh.gpus("12288,12288")
    task = {"SLURM_LOCALID": "0", "SLURM_STEP_TASKS_PER_NODE": "1", "SLURM_STEP_NODELIST": "node"}
    way = "python" if "fast_import" in profile.read_text() else "fork"  # That key acts during the import.
    result = sh.under(f"extends: {profile}", "touch_gpus(); tell(**report.to_dict())", way, env=task)
    assert {entry["status"] for entry in result.seen["settings"].values()} == {"observed", "set"}
    assert result.seen["devices"][-1]["type"] == "GPU"
    assert result.warnings == []
