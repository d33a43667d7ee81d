import pytest

from support.toolkits import driver_and_wheels

pytestmark = pytest.mark.without_keras


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["command", "python"])
def test_a_card_that_is_not_registered_costs_the_script_no_variable(sh, simgpu, way):
    driver_and_wheels(sh, simgpu)
    script = """
        import tensorflow
        os.environ.update(RUN_ID="7", CHANGED="new", OURS="the script's")
        del os.environ["REMOVED"]
        touch_gpus()
        tell(**{name: os.environ.get(name) for name in ("RUN_ID", "CHANGED", "OURS", "REMOVED")})
    """
    result = sh.under("extends: default\nenv: {OURS: ours}", script, way, env={"CHANGED": "old", "REMOVED": "old"})
    assert result.seen == {"RUN_ID": "7", "CHANGED": "new", "OURS": "the script's", "REMOVED": None}
    assert result.warnings == ["the driver shows 2 GPUs, but TensorFlow registered none; `tfconf doctor` says why"]
