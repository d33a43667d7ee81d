import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tfconf import TfconfError
from tfconf.host import mask
from tfconf.host.nvml import Card
from tfconf.plan.decision import Status
from tfconf.plan.planner import make_plan

from support.plans import cards, context, plan, refusal
from support.shell import uuid, worker

MASK = "CUDA_VISIBLE_DEVICES"


def chosen(profile, environ=None, **options):
    """Return the numbers of the cards that CUDA will show under the plan."""
    described = context(profile, environ, **options)
    written = make_plan(described).variables.get(MASK, (environ or {}).get(MASK))
    return [gpu.card.number for gpu in mask.allowed(written, described.machine.driver.cards)]


def test_an_index_counts_within_the_inherited_mask():
    assert chosen({"gpus.visible": [1]}, {MASK: "5,6"}, gpus=8) == [6]
    message = refusal(plan, {"gpus.visible": [5]}, {MASK: "5,6"}, gpus=8)
    assert "no GPU 5" in message
    assert "0 is card 5" in message
    assert "1 is card 6" in message


@pytest.mark.parametrize(
    ("inherited", "numbers"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("0,2,-1,1", [0, 2]),
        ("2,7,0", [2]),
        ("GPU-01", [1]),
        ("GPU-0", []),
        ("1,1", []),
    ],
)
def test_an_inherited_mask_is_read_as_cuda_reads_it(inherited, numbers):
    environ = {} if inherited is None else {MASK: inherited}
    assert [card.number for card in context({"gpus.visible": "all"}, environ, gpus=3).cards] == numbers
    assert chosen({"gpus.visible": [0]}, environ, gpus=3) == numbers[:1]


def test_a_mig_instance_keeps_its_name_and_its_own_size():
    instances = [Card(0, f"MIG-{letter * 8}", "MIG 1g.10gb", 10240) for letter in "ab"]
    planned = plan({"gpus.visible": 0, "memory.limit": "50%"}, {MASK: "MIG-bbbbbbbb"}, gpus=instances)
    assert planned.variables[MASK] == "MIG-bbbbbbbb"
    assert planned.decisions["memory.limit"].value == 5120


def test_order_is_kept_and_uuids_select():
    assert chosen({"gpus.visible": [2, uuid(0)[:8]]}, gpus=3) == [2, 0]
    assert "twice" in refusal(plan, {"gpus.visible": [0, uuid(0)]}, gpus=3)


@pytest.mark.parametrize(("size", "mib"), [("4GiB", 4096), ("25%", 3072), ("auto", 10240)])
def test_a_limit_comes_to_mib(size, mib):
    assert plan({"memory.limit": size}, gpus=1).decisions["memory.limit"].value == mib


@pytest.mark.parametrize("profile", [{"memory.limit": "16GiB"}, {"memory.split": ["8GiB", "8GiB"]}])
def test_more_than_the_card_is_refused(profile):
    assert "16384 MiB is more than the 12288 MiB" in refusal(plan, profile, gpus=1)


def test_a_list_of_limits_needs_one_for_each_gpu():
    assert "2 sizes for 3 visible GPUs" in refusal(plan, {"memory.limit": [1024, 1024]}, gpus=3)


def test_a_host_with_no_gpu_skips_unless_one_is_required():
    profile = {"gpus.visible": [1], "memory.limit": "50%", "memory.growth": True}
    assert {decision.status for decision in plan(profile).decisions.values()} == {Status.SKIPPED}
    assert "no usable GPU: no card here" in refusal(plan, "gpu-prod")
    assert f'{MASK}="" allows no GPU' in refusal(plan, "gpu-prod", {MASK: ""}, gpus=2)


def test_rank_gives_equal_shares():
    assert [chosen({"gpus.visible": "rank"}, worker(rank, 2), gpus=5) for rank in (0, 1)] == [[0, 1], [2, 3]]
    assert chosen({"gpus.visible": "rank", "gpus.count": 1}, worker(1, 2), gpus=4) == [1]
    assert chosen({"gpus.visible": "rank"}, gpus=3) == [0, 1, 2]


@pytest.mark.parametrize("rank", range(4))
def test_more_workers_than_gpus_stop_use_the_cpu_or_share(rank):
    profile, environ = {"gpus.visible": "rank", "memory.limit": "auto"}, worker(rank, 4)
    assert "4 local workers with 1 GPU each, but only 2 GPUs" in refusal(plan, profile, environ, gpus=2)

    on_cpu = plan(profile | {"gpus.on_shortage": "cpu"}, environ, gpus=2)
    assert on_cpu.variables[MASK] == "-1"
    assert "every worker runs on the CPU" in str(on_cpu.warnings[0])

    sharing = profile | {"gpus.on_shortage": "share"}
    assert chosen(sharing, environ, gpus=2) == [rank % 2]
    assert plan(sharing, environ, gpus=2).decisions["memory.limit"].value == (12288 - 1536) // 2 - 512


WORDS = st.integers(-1, 5) | st.integers(0, 5).map(uuid)


@given(
    st.lists(WORDS | st.sampled_from(["", "x", "GPU-0"]), max_size=4),
    st.lists(WORDS, min_size=1, max_size=2) | st.sampled_from(["all", "none", "rank"]),
    st.integers(0, 3),
    st.booleans(),
)
def test_a_plan_never_widens_the_inherited_mask(words, wanted, rank, has_nvml):
    inherited = ",".join(map(str, words))
    profile = {"gpus.visible": wanted, "gpus.on_shortage": "share"}
    try:
        planned = plan(profile, {MASK: inherited} | worker(rank, 4), gpus=4 if has_nvml else None)
    except TfconfError:
        assume(False)
    before, after = (mask.allowed(text, cards(4)) for text in (inherited, planned.variables.get(MASK, inherited)))
    assert {gpu.card for gpu in after} <= {gpu.card for gpu in before}
