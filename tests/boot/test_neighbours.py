"""The hook beside other libraries' hooks."""

import re

import pytest

pytestmark = [pytest.mark.tensorflow, pytest.mark.without_keras]
POOLS, BOTH_POOLS = "threads: {intra_op: 40, inter_op: 20}\nruntime: {seed: 5}", range(60, 72)
# Each neighbour's hook, and what it prints when it runs.
NEIGHBOURS = {
    "mlflow": ("import mlflow; mlflow.autolog()", "(?i)autologging.* for tensorflow"),
    "wrapt": ("import wrapt; wrapt.register_post_import_hook(print, 'tensorflow')", "<module 'tensorflow'"),
}
OURS_FIRST = """
[ours] = [finder for finder in sys.meta_path if type(finder).__module__.startswith("tfconf.")]
sys.meta_path.sort(key=lambda finder: finder is not ours)
"""
CONFIGURED = "tell(threads=threads_started(), seed=tf.compat.v1.get_seed(1)[0])"


@pytest.mark.parametrize(
    ("neighbour", "order"), [("mlflow", ""), ("wrapt", OURS_FIRST)], ids=["theirs-first", "ours-first"]
)
def test_both_hooks_run(sh, neighbour, order):
    install, ran = NEIGHBOURS[neighbour]
    script = f"import sys\n{install}\n{order}\nimport tensorflow as tf\n{CONFIGURED}"
    result = sh.under(POOLS, script, "variable")
    assert result.seen["threads"] in BOTH_POOLS
    assert result.seen["seed"] == 5
    assert result.warnings == []
    assert re.search(ran, result.out + result.err)


def test_a_neighbours_hook_that_runs_an_op_comes_after_apply(sh):
    script = """
        import tfconf, wrapt
        wrapt.register_post_import_hook(lambda tf: tell(cpus=len(tf.config.list_logical_devices("CPU"))), "tensorflow")
        tfconf.apply({"runtime": {"cpu_devices": 3}})
    """
    assert sh.python(script).seen == {"cpus": 3}


@pytest.mark.parametrize("order", ["inside", "outside"])
def test_coverage_measures_a_configured_script(sh, order):
    script = sh.script(f"import tensorflow as tf\n{CONFIGURED}")
    apply, measure = ["tfconf", "apply", sh.write("p.yaml", POOLS), "--"], ["coverage", "run"]
    sh.write(".coveragerc", f"[run]\ninclude = {script}\nparallel = true\npatch = execv, subprocess")
    command = [*apply, *measure] if order == "inside" else [*measure, "-m", *apply, "python"]
    assert sh.run(*command, script).seen["threads"] in BOTH_POOLS
    sh.run("coverage", "combine")
    assert sh.run("coverage", "report", "--format=total").out == "100\n"


@pytest.mark.parametrize(
    "bypass",
    [
        "sys.meta_path.insert(0, importlib.machinery.PathFinder)",
        "sys.meta_path[:] = [one for one in sys.meta_path if 'tfconf' not in type(one).__module__]",
    ],
)
def test_an_import_past_the_hook_is_told_of(sh, bypass):
    [warning] = sh.under(POOLS, f"import importlib.machinery, sys\n{bypass}\nimport tensorflow", "variable").warnings
    assert "imported past tfconf's hook" in warning


def test_a_spec_can_be_copied(sh):
    script = """
        import copy, importlib.util, pickle
        spec = importlib.util.find_spec("tensorflow")
        copies = copy.deepcopy(spec), pickle.loads(pickle.dumps(spec))
        tell(origin=spec.origin, files=[one.loader.get_filename() for one in copies])
    """
    seen = sh.under("", script).seen
    assert seen["files"] == [seen["origin"]] * 2


def test_loading_and_a_refused_apply_change_nothing(sh):
    script = """
        import sys, tfconf
        before = list(sys.meta_path), dict(os.environ)
        tfconf.load("cpu")
        tell(refused=bool(error_of(tfconf.apply, {"preload": {"libraries": "absent"}})))
        tell(same=before == (sys.meta_path, os.environ))
    """
    assert sh.python(script).seen == {"refused": True, "same": True}
