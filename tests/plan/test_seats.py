"""What a seat gives, and the data and precision keys."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfconf._timeline import Phase
from tfconf.executor import seating
from tfconf.host import pools
from tfconf.host.nvml import Card
from tfconf.plan.decision import Status
from tfconf.plan.placement import Seat
from tfconf.plan.planner import make_plan

from support.plans import context, plan, save
from support.shell import uuid, worker


def seat(place, among, **options):
    return (Seat("test", "", among, place, **options),)


def share(seats, environ=None, profile="pool", **options):
    described = context(profile, environ, seats, **options)
    planned = make_plan(described)
    values = [planned.decisions[key].value for key in ("threads.intra_op", "memory.limit")]
    return planned.affinity, [card.number for card in described.cards], *values


WHOLE, HALF, QUARTER = (share(seat(0, among), gpus=1)[3] for among in (1, 2, 4))


def test_seats_divide_cores_cards_and_memory():
    assert [share(seat(place, 2), gpus=2) for place in (0, 1)] == [
        ([0, 1, 2, 3], [0], 4, WHOLE),
        ([4, 5, 6, 7], [1], 4, WHOLE),
    ]
    assert share(seat(3, 4), gpus=2) == ([6, 7], [1], 2, HALF)
    assert QUARTER < HALF / 2 < WHOLE / 4


def test_a_pool_divides_its_launchers_share():
    assert share(seat(1, 2), worker(1, 2), gpus=4) == ([6, 7], [3], 2, WHOLE)
    assert share(seat(1, 2), worker(0, 2), gpus=1) == ([2, 3], [0], 2, QUARTER)


def test_with_no_place_it_divides_and_does_not_pin():
    assert share(seat(None, 2), gpus=2) == (list(range(8)), [0, 1], 4, HALF)
    assert share(seat(1, 2, can_choose_gpus=False), gpus=2) == ([4, 5, 6, 7], [0, 1], 4, HALF)


def test_before_a_seat_nothing_is_divided():
    assert share((), gpus=2) == (list(range(8)), [0, 1], 8, WHOLE)
    assert plan("pool").decisions["workers.count"].status is Status.PENDING


def test_more_workers_than_a_card_has_memory_for_get_the_least_share():
    assert plan("pool", seats=seat(0, 30), gpus=1).gpu_mib == [128]


@given(st.integers(1, 3), st.integers(1, 5), st.integers(1, 16))
def test_seats_never_share_a_core_or_a_card_when_there_are_enough(ranks, among, units):
    shares = [
        share(seat(place, among), worker(rank, ranks), cpus=units, gpus=units)
        for rank in range(ranks)
        for place in range(among)
    ]
    for taken in ([cpu for one in shares for cpu in one[0]], [card for one in shares for card in one[1]]):
        assert len(taken) == len(set(taken)) or units // ranks < among


def test_ray_gives_the_threads_and_the_part_of_a_card(monkeypatch):
    described = context("pool", gpus=1)
    monkeypatch.setattr(pools, "ray_task", lambda _: pools.Task("Ray", 2.5, gpu_amount=0.25))
    decisions = make_plan(described.replaced(placement=seating.assign(described, Phase.IMPORTED).placement)).decisions
    assert (decisions["threads.intra_op"].value, decisions["memory.limit"].value) == (2, QUARTER)
    assert decisions["workers.count"].reason == "Ray has assigned it 2.5 CPUs and 0.25 GPUs"
    monkeypatch.setattr(pools, "ray_task", lambda _: pools.Task("Ray", 1, gpu_amount=None))
    assert "cannot ask Ray" in seating.assign(described, Phase.IMPORTED).warning


CGROUP_1 = {
    "proc/self/cgroup": "3:memory:/pod/box",
    "proc/self/mountinfo": "1 0 0:1 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory",
    "sys/fs/cgroup/memory/pod/box/memory.limit_in_bytes": "9223372036854771712",
    "sys/fs/cgroup/memory/pod/memory.limit_in_bytes": str(8 << 30),
}
CGROUP_2 = {
    "proc/self/cgroup": "0::/pod/box",
    "proc/self/mountinfo": "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 none rw",
    "sys/fs/cgroup/pod/box/memory.max": "max",
    "sys/fs/cgroup/pod/memory.max": str(8 << 30),
}


@pytest.mark.parametrize(("files", "least"), [(CGROUP_1, 8192), (CGROUP_2, 8192), ({}, 65536)])
def test_the_ram_budget_is_of_the_cgroups_limit_or_the_hosts_memory(tmp_path, files, least):
    save(tmp_path, files)

    def mib(value, **options):
        return plan({"data.ram": value}, root=tmp_path, ram_mib=65536, **options).decisions["data.ram"].value

    assert (mib("auto"), mib("auto", seats=seat(0, 4)), mib("25%"), mib("1GiB")) == (
        least / 2,
        least / 8,
        least / 4,
        1024,
    )


def test_auto_data_threads_never_shrink_the_pool():
    [step] = plan("pool", seats=seat(0, 4)).decisions["data.threads"].steps
    assert step.action.arguments == ({("threading", "private_threadpool_size"): 8, ("autotune", "cpu_budget"): 2},)


@pytest.mark.parametrize(
    ("capabilities", "visible", "policy"),
    [
        ([], "all", "float32"),
        ([(8, 0), (9, 0)], "all", "mixed_bfloat16"),
        ([(8, 0), (7, 5)], "all", "float32"),
        ([(8, 0), (7, 5)], [0], "mixed_bfloat16"),
        ([(8, 0)], "none", "float32"),
        ([None], "all", "float32"),
    ],
)
def test_auto_precision_follows_the_visible_cards(capabilities, visible, policy):
    cards = [Card(number, uuid(number), "GPU", 8192, capability=one) for number, one in enumerate(capabilities)]
    decisions = plan({"runtime.precision": "auto", "gpus.visible": visible}, gpus=cards).decisions
    assert decisions["runtime.precision"].value == policy


def test_a_scope_of_tensorflow_leaves_the_mask_and_cannot_keep_an_order():
    planned = plan({"gpus.visible": [2, 0], "gpus.scope": "tensorflow"}, gpus=3)
    assert (planned.variables, planned.decisions["gpus.visible"].value) == ({}, [uuid(0), uuid(2)])
    assert "keep its order" in str(planned.warnings[0])
