"""The manual's two ways past an op with no deterministic GPU kernel both work."""

import pytest

from support import manual

pytestmark = [pytest.mark.tensorflow, pytest.mark.gpu]
SECTION = manual.section("fix-problems.md", "An op has no deterministic kernel")
# A simulated card computes nothing, so the tensors are made on the CPU. Only the gradient's op is left to the GPU.
GRADIENT = """
import random, tensorflow as tf

def gradient_of(resize, images, upstream):
    with tf.GradientTape() as tape:
        tape.watch(images)
        with tf.device("CPU"):
            larger = resize(images)
    return tape.gradient(larger, images, upstream)

def plain(images):
    return tf.image.resize(images, (64, 64), method="nearest")

def outcome(resize, wrap=lambda step: step):
    step = wrap(lambda images, upstream: gradient_of(resize, images, upstream))
    with tf.device("CPU"):
        images, upstream = tf.ones((1, 32, 32, 1)), tf.ones((1, 64, 64, 1))
    try:
        return step(images, upstream).numpy().mean().item()
    except tf.errors.OpError as error:
        return error.message
"""
REFUSAL = "A deterministic GPU implementation of ResizeNearestNeighborGrad is not currently available"


def test_the_op_and_its_gradient_run_on_the_cpu(sh):
    sh.gpus("2048")
    [recipe] = manual.texts(SECTION, "python")
    script = "tell(plain=outcome(plain), eager=outcome(upsample), traced=outcome(upsample, tf.function))"
    result = sh.under("extends: deterministic", recipe + GRADIENT + script, "fork")
    assert REFUSAL in result.seen["plain"]
    assert (result.seen["eager"], result.seen["traced"], result.warnings) == (4, 4, [])


def test_without_the_switch_the_op_reaches_the_gpu_and_the_seed_holds(sh):
    sh.gpus("2048")
    command = manual.texts(SECTION, "sh")[0].partition(" -- ")[0].split()
    script = sh.script(GRADIENT + "tell(is_seeded=random.random() == random.Random(0).random(), plain=outcome(plain))")
    seen = sh.run(*command, "--", "python", script).seen
    assert seen["is_seeded"]
    assert "Failed launching" in seen["plain"]  # This is as far as a kernel gets on a simulated card.
