"""`runtime.seed` leaves a program's own seeds alone, and gives each worker a repeatable stream."""

import random

import numpy
import pytest

pytestmark = pytest.mark.tensorflow
DRAW = """
import random, numpy as np
def draw():
    return {"python": random.random(), "numpy": np.random.random(), "new": np.random.default_rng().random()}
def draw_all():
    import keras, tensorflow as tf
    weights = keras.initializers.GlorotUniform()((1, 1))
    return draw() | {"tensorflow": float(tf.random.uniform([])), "keras": float(weights[0, 0])}
"""
APPLY = "import tfconf; report = tfconf.apply({'runtime': {'seed': 5}})\n"
DRAW_AND_START = "tell(**draw()); import tensorflow as tf; tf.add(1, 2)\n"
TELL_OUTCOME = "tell(outcome=report.to_dict()['settings']['runtime.seed'])\n"


def first_draws(seed):
    return {"python": random.Random(seed).random(), "numpy": numpy.random.RandomState(seed).random()}


def test_a_job_that_seeds_nothing_draws_as_if_it_had_seeded_everything(forks):
    borrow = "state = np.random.get_state(); np.random.seed(9); np.random.set_state(state)\n"
    script = DRAW + "draw()\n" + APPLY + borrow + "tell(**draw_all(), second=draw()['new'])\n" + TELL_OUTCOME
    ours, again = (forks().run(script).seen for _ in range(2))
    by_hand = forks().run(DRAW + "import keras; keras.utils.set_random_seed(5); tell(**draw_all())").seen
    assert ours == again
    assert ours.pop("outcome")["status"] == "observed"
    assert len({ours.pop("new"), ours.pop("second"), by_hand.pop("new")}) == 3
    assert ours == by_hand


def test_a_seed_from_before_the_import_is_kept(sh):
    script = """
        import random, numpy as np
        random.seed("a text"); random.shuffle(list(range(5000)))
        np.random.seed(7)
        import tensorflow as tf
        tf.add(1, 2)
        tell(python=random.random(), numpy=np.random.random(), tensorflow=tf.compat.v1.get_seed(1)[0])
    """
    result = sh.under("extends: deterministic\nruntime: {seed: 42}", script, "variable")
    assert result.seen == sh.python(script).seen | {"tensorflow": 42}
    [warning] = result.warnings
    assert "numpy.random: 7}, not 42: script1.py:5 changed it, and wins" in warning


@pytest.mark.parametrize(
    ("seeding", "actual"),
    [
        ("random.seed(1); np.random.seed(2)", {"random": 1, "numpy.random": 2}),
        ("import keras; keras.utils.set_random_seed(3)", 3),
    ],
)
@pytest.mark.parametrize("is_before", [True, False], ids=["before", "after"])
def test_a_scripts_seed_wins_over_a_call_of_apply(forks, seeding, actual, is_before):
    seeding, draw = seeding + "\n", "tell(**draw_all())\n"
    alone = forks().run(DRAW + seeding + draw).seen
    under = forks().run(DRAW + (seeding + APPLY if is_before else APPLY + seeding) + draw + TELL_OUTCOME).seen
    seeded = ["python", "numpy", "keras", *["tensorflow"] * (actual == 3)]
    assert [under[name] for name in seeded] == [alone[name] for name in seeded]
    assert (under["outcome"]["status"], under["outcome"]["actual"]) == ("overridden", actual)


@pytest.mark.parametrize(
    ("seed", "draws", "actual"), [(1, 3, 1), (0, 20_000, 0), ("a text", 0, "its own"), (2**40, 1000, "its own")]
)
def test_pythons_seed_is_kept_though_it_is_text_or_was_drawn_from_before_apply(forks, seed, draws, actual):
    before = f"random.seed({seed!r}); [random.random() for _ in range({draws})]\n"
    result = forks().run(DRAW + before + APPLY + DRAW_AND_START + TELL_OUTCOME)
    alone = random.Random(seed)
    assert result.seen["python"] == [alone.random() for _ in range(draws + 1)][-1]
    assert result.seen["outcome"]["actual"] == {"random": actual}
    [warning] = result.warnings
    assert "an earlier call changed it, and wins" in warning


@pytest.mark.parametrize(
    ("before", "is_warned"), [("random.seed(1); random.randbytes(10**6)", True), ("draw()", False)]
)
def test_a_seed_that_cannot_be_found_is_not_replaced_in_silence(forks, before, is_warned):
    result = forks().run(DRAW + before + "\n" + APPLY + DRAW_AND_START + TELL_OUTCOME)
    assert result.seen["python"] == first_draws(5)["python"]
    assert "a seed that it may have had is replaced" in result.seen["outcome"]["reason"]
    assert ["call tfconf.apply() first" in warning for warning in result.warnings] == [True] * is_warned


def test_the_draws_of_the_import_that_apply_makes_cast_no_doubt(sh):
    result = sh.python(DRAW + APPLY + DRAW_AND_START + TELL_OUTCOME)
    assert {name: result.seen[name] for name in ("python", "numpy")} == first_draws(5)
    assert (result.warnings, result.seen["outcome"]["reason"] or None) == ([], None)


@pytest.mark.tf_keras
def test_a_sweep_over_pythons_seed_varies_the_weights_of_keras_2(sh):
    script = """
        import random, tensorflow as tf
        def weight():
            return float(tf.keras.initializers.GlorotUniform()((1, 1))[0, 0])
        tell(unseeded=weight(), swept=[random.seed(seed) or weight() for seed in (1, 2, 1)])
        tf.keras.utils.set_random_seed(5)
        tell(by_hand=weight())
    """
    seen = sh.under("runtime: {seed: 5}", script, env={"TF_USE_LEGACY_KERAS": "1"}).seen
    assert seen["swept"][0] == seen["swept"][2] != seen["swept"][1]
    assert seen["unseeded"] == seen["by_hand"]


def test_every_worker_has_its_own_stream_which_is_the_same_on_every_run(sh):
    script = """
        import multiprocessing, pathlib, time, joblib
        from concurrent.futures import ProcessPoolExecutor
        from draws import draw

        def draw_beside_another(folder):
            pathlib.Path(folder, str(os.getpid())).touch()
            while len(os.listdir(folder)) < 2:  # Each of the two workers thus gets one task.
                time.sleep(0.01)
            return draw()

        if __name__ == "__main__":
            import tempfile, tensorflow
            def note(name, run):
                with tempfile.TemporaryDirectory() as folder:
                    tell(**{name: sorted(run(draw_beside_another, [folder] * 2), key=str)})
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    note(method, pool.map)
            with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
                note("futures", pool.map)
            note("joblib", lambda work, tasks: joblib.Parallel(2)(map(joblib.delayed(work), tasks)))
            tell(parent=[draw()])
    """
    sh.write("draws.py", DRAW)
    first, second = (sh.under("runtime: {seed: 5}", script).seen for _ in range(2))
    assert first == second
    numbers = [number for draws in first.values() for draw in draws for number in draw.values()]
    assert len(set(numbers)) == len(numbers) == 11 * 3
    assert first["parent"][0].items() > first_draws(5).items()


def test_a_worker_that_imports_tensorflow_has_a_stream_and_a_plain_subprocess_has_the_seed(sh):
    script = """
        import multiprocessing, subprocess, sys
        from draws import draw
        def work(name):
            import tensorflow as tf
            from tensorflow.python.eager import context
            tell(**{name: draw() | {"seed": context.global_seed()}})
            tf.add(1, 2)
        if __name__ == "__main__" and sys.argv[1:]:
            work("subprocess")
        elif __name__ == "__main__":
            for method in ("fork", "spawn"):
                multiprocessing.get_context(method).Process(target=work, args=[method]).start()
            subprocess.run([sys.executable, __file__, "child"], env=os.environ | {"RANK": "1"})
    """
    sh.write("draws.py", DRAW)
    result = sh.under("runtime: {seed: 5}", script)
    assert len({draws["seed"] for draws in result.seen.values()}) == 3
    assert result.seen["subprocess"]["seed"] == 5
    for draws in result.seen.values():
        assert draws.items() > first_draws(draws["seed"]).items()
    assert result.warnings == []


FORK_TWICE = """
import tensorflow as tf
list(tf.data.Dataset.range(4).prefetch(1)), draw_all()
for name in "ab":
    if not os.fork():
        tell(**{name: draw_all()})
        os._exit(0)
    os.wait()
"""


def test_forks_of_a_running_tensorflow_have_streams_of_their_own(forks):
    first, second = (forks().run(DRAW + APPLY + FORK_TWICE).seen for _ in range(2))
    assert first == second
    assert not set(first["a"].values()) & set(first["b"].values())


def test_forks_keep_the_scripts_seed_and_their_other_streams_vary_with_it(forks):
    one, two = (forks().run(DRAW + APPLY + f"np.random.seed({seed})" + FORK_TWICE).seen for seed in (1, 2))
    assert one["a"]["numpy"] == one["b"]["numpy"] == numpy.random.RandomState(1).random(2)[1]
    assert one["a"]["python"] != two["a"]["python"]


def test_a_worker_that_applies_a_file_has_a_stream_and_one_that_names_a_seed_gets_it(forks):
    script = """
import multiprocessing, tfconf
def work(name, profile):
    tfconf.apply(profile)
    tell(**{name: draw()})
for arguments in ("a", "deterministic"), ("b", "deterministic"), ("task", {"runtime": {"seed": 8}}):
    worker = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    worker.start()
    worker.join()
"""
    seen = forks().run(DRAW + script).seen
    assert not set(seen["a"].values()) & set(seen["b"].values())
    assert seen["task"].items() > first_draws(8).items()
