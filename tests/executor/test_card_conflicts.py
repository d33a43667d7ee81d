"""A job gets the cards that it was given, and is warned if it takes one that another job has leased."""

import pytest

pytestmark = [pytest.mark.tensorflow, pytest.mark.gpu]


@pytest.fixture
def card_0_is_leased(sh):
    sh.gpus("2048,2048")
    holder = sh.start("tfconf", "apply", "--set", "gpus.visible=free", "--", "sh", "-c", "echo leased; read line")
    assert holder.stdout.readline() == "leased\n"


@pytest.mark.usefixtures("card_0_is_leased")
@pytest.mark.parametrize(
    ("visible", "way", "is_warned"),
    [("0", "command", True), ("0", "fork", True), ("1", "fork", False), ("free", "fork", False)],
)
def test_only_a_profile_that_names_the_leased_card_is_warned(sh, visible, way, is_warned):
    warnings = sh.under(f"gpus: {{visible: {visible}}}", "touch_gpus()", way).warnings
    assert [text.partition(";")[0] for text in warnings] == ["card 0 is leased by another job"] * is_warned


@pytest.mark.tf_keras
def test_keras_2s_policy_does_not_start_cuda_in_a_parent_that_only_imports(sh):
    sh.gpus("4096,4096")
    script = """
        import multiprocessing, tensorflow as tf, tf_keras
        def work(_):
            both_started.wait()
            tell(gpus=touch_gpus(), policy=tf_keras.mixed_precision.global_policy().name)
        both_started = multiprocessing.Barrier(2)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(2), 1)
    """
    result = sh.under("{extends: pool, runtime: {precision: mixed_float16}}", script, env={"TF_USE_LEGACY_KERAS": "1"})
    assert result.each_seen == [{"gpus": 1, "policy": "mixed_float16"}] * 2
    assert {card for card, _ in sh.driver_log("alloc")} == {0, 1}
    assert result.warnings == []
