"""Under `gpus.visible: rank`, a mask that the script sets counts within each worker's own cards."""

import pytest

from support.shell import worker

pytestmark = [pytest.mark.tensorflow, pytest.mark.gpu, pytest.mark.without_keras]
MASK, RANK = "CUDA_VISIBLE_DEVICES", "gpus: {visible: rank}\nruntime: {strict: true}"
FOUR_CARDS = "2048,2048,2048,2048"
LEFTOVER = f"os.environ['{MASK}'] = '0'"
SLURM_TASK = {f"SLURM_{name}": "1" for name in ("LOCALID", "PROCID")} | {
    "SLURM_STEP_NUM_TASKS": "2",
    "SLURM_STEP_TASKS_PER_NODE": "2",
    "SLURM_STEP_NODELIST": "a",
    "SLURM_GPUS_ON_NODE": "2",
}


def used(job):
    return [card for card, _ in job.driver_log("context")]


@pytest.mark.parametrize(
    ("way", "launcher", "card"),
    [("command", worker(1, 2), 2), ("variable", worker(1, 2), 2), ("command", SLURM_TASK | {MASK: "3"}, 3)],
    ids=["command", "variable", "a task that Slurm has bound"],
)
def test_a_leftover_mask_runs_on_the_ranks_own_card(sh, way, launcher, card):
    sh.gpus(FOUR_CARDS)
    script = f"{LEFTOVER}; touch_gpus(); import subprocess; tell(childs=subprocess.getoutput('printenv {MASK}'))"
    result = sh.under(RANK, script, way, env=launcher)
    assert (used(sh), result.seen, result.warnings) == ([card], {"childs": str(card)}, [])


@pytest.mark.parametrize(
    ("size", "text", "cards"),
    [(2, "0", [2]), (2, "1", [3]), (2, "0,1", [2, 3]), (2, "3", [3]), (4, "0", [1]), (4, "1", [1])],
)
def test_a_mask_that_is_set_after_the_import_counts_within_the_ranks_cards(forks, size, text, cards):
    job = forks(RANK, cards=FOUR_CARDS, env=worker(1, size))
    assert job.run(f"os.environ['{MASK}'] = '{text}'; touch_gpus()").warnings == []
    assert used(job) == cards


def test_a_rank_that_names_itself_by_its_local_rank_keeps_its_card(sh):
    sh.gpus(FOUR_CARDS)
    result = sh.under(RANK, f"os.environ['{MASK}'] = '1'; touch_gpus()", env=worker(1, 2) | {MASK: "2,3"})
    assert (used(sh), result.warnings) == ([3], [])


@pytest.mark.parametrize("text", ["3", "0,1,2,3"])
def test_a_rank_keeps_its_card_and_warns_if_the_mask_names_others(forks, text):
    job = forks(RANK, cards=FOUR_CARDS, env=worker(1, 4))
    [warning] = job.run(f"os.environ['{MASK}'] = '{text}'; touch_gpus()").warnings
    assert f'set {MASK}="{text}", which does not fit the 1 GPU of this worker' in warning
    assert used(job) == [1]


@pytest.mark.parametrize(
    ("before_import", "variable"), [(LEFTOVER, ""), ("pass", f"{MASK}=0")], ids=["the parent's", "its own"]
)
def test_a_ranks_subprocess_with_a_leftover_mask_runs_on_the_ranks_card(sh, before_import, variable):
    sh.gpus(FOUR_CARDS)
    child = sh.script("touch_gpus()")
    script = f"{before_import}; import tensorflow; assert os.system('{variable} python {child}') == 0"
    assert sh.under(RANK, script, "variable", env=worker(1, 2)).warnings == []
    assert used(sh) == [2]


POOL = """
    import multiprocessing
    {at_top}
    def work(both_started):
        {in_worker}
        touch_gpus()
        both_started.wait(300)
    if __name__ == "__main__":
        context = multiprocessing.get_context("{start}")
        with context.Pool(2, work, [context.Barrier(2)]) as pool:
            pool.apply(abs, [1])
"""


@pytest.mark.parametrize(
    ("at_top", "in_worker", "cards"),
    [(LEFTOVER, "pass", [0, 2]), ("pass", LEFTOVER, [0, 2]), (f"os.environ['{MASK}'] = '1,3'", "pass", [1, 3])],
    ids=["at the top", "in the worker", "a card for each"],
)
def test_a_leftover_mask_leaves_each_forked_worker_of_a_pool_on_its_own_card(forks, at_top, in_worker, cards):
    job = forks("extends: pool", cards=FOUR_CARDS)
    assert job.run(POOL.format(at_top=at_top, in_worker=in_worker, start="fork")).warnings == []
    assert sorted(used(job)) == cards


@pytest.mark.parametrize(
    ("way", "at_top"), [("variable", LEFTOVER), ("command", f"{LEFTOVER}; import tensorflow")], ids=["early", "late"]
)
def test_a_leftover_mask_leaves_each_spawned_worker_of_a_pool_on_its_own_card(sh, way, at_top):
    sh.gpus(FOUR_CARDS)
    assert sh.under("extends: pool", POOL.format(at_top=at_top, in_worker="pass", start="spawn"), way).warnings == []
    assert sorted(used(sh)) == [0, 2]


def test_a_mask_with_which_a_pools_parent_was_started_bounds_all_its_workers(sh):
    sh.gpus(FOUR_CARDS)
    script = sh.script(POOL.format(at_top="pass", in_worker="pass", start="fork"))
    sh.tfconf("apply", "pool", "--", "env", f"{MASK}=1", "python", script)
    assert used(sh) == [1, 1]
