"""The simulated driver with the traits of real cards. Its log shows what real TensorFlow took."""

import pytest

from support.shell import ROOT, uuid

MASK = "CUDA_VISIBLE_DEVICES"
JETSON = "8192/bare_uuid/no_pci/no_memory"
# It stands for the old bindings: bytes for text, one form of the memory query, and none of the later queries.
OLD_BINDING = """
import types
class NVMLError(Exception): pass
def nvmlInit(): pass
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return 2
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetName(handle): return b"Simulated GPU"
def nvmlDeviceGetUUID(handle): return b"GPU-%02x0000aa-0000-0000-0000-000000000000" % handle
def nvmlDeviceGetMemoryInfo(handle): return types.SimpleNamespace(total=8192 << 20, used=0)
"""
WITH_BINDING = """
import os, sys
from tfconf.host import nvml
driver = nvml.read(sys.platform, {"pynvml": os.path.abspath("binding.py")})
tell(cards=driver.cards and [(card.uuid, card.name, card.total_mib) for card in driver.cards], trouble=driver.trouble)
"""


def mask_under(sh, visible, code=0, **options):
    show = ["sh", "-c", f"echo ${{{MASK}-unset}}"]
    result = sh.tfconf("apply", "--set", f"gpus.visible={visible}", "--", *show, code=code, **options)
    return result.err if code else result.out.strip()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("devices", "profile", "taken"),
    [
        ("46068/reserved=602/cc=89", "memory: {limit: auto}", [(0, 46068 - 602 - 1536 - 512)]),
        ("8192/garbled,8192/garbled", "extends: default\ngpus: {visible: 1}", [(1, 2)]),
        ("8192/refused,8192,8192", "gpus: {visible: 1}\nmemory: {limit: 1024}", [(1, 1024)]),
        ("8192/lost,8192", "gpus: {visible: free}\nmemory: {limit: 50%}", [(1, 4096)]),
        ("8192/mode=2,2048/sms=6,8192", "gpus: {visible: all}\nmemory: {limit: 4GiB}", [(2, 4096)]),
        (JETSON, "gpus: {visible: [0]}\nmemory: {limit: auto}", [(0, 6144)]),
        (f"{JETSON},{JETSON}", "gpus: {visible: [1]}\nmemory: {limit: 25%}", [(1, 2048)]),
        (JETSON, f"extends: {ROOT}/examples/laptop.yaml\nmemory: {{growth: false}}", [(0, 6144)]),
    ],
)
def test_an_odd_card_costs_only_itself(sh, devices, profile, taken):
    sh.gpus(devices)
    way = "variable" if "laptop" in profile else "fork"  # That profile acts during the import.
    result = sh.under(profile, "touch_gpus()", way)
    assert sh.driver_log("alloc") == taken
    assert sh.driver_log("oom") == []
    assert result.warnings == []


@pytest.mark.gpu
def test_a_limit_above_what_is_free_is_told_once_and_in_a_dry_run(sh):
    sh.gpus("16384:15000")
    numbers = "8192 MiB is asked for, but only 1384 MiB of card 0 can be had"
    result = sh.under("memory: {limit: 8GiB}\nlogging: {report: true}", "touch_gpus()")
    for [warning] in (result.warnings, sh.tfconf("apply", "p.yaml", "--dry-run").warnings):
        assert numbers in warning
    [row] = [line for line in result.err.splitlines() if line.startswith("memory.limit")]
    assert numbers in row


@pytest.mark.gpu
def test_a_process_does_not_take_its_own_memory_for_anothers(sh):
    sh.gpus("12288")
    result = sh.under("memory: {limit: 8GiB}", "touch_gpus(); print(tfconf.apply('p.yaml'))", "fork")
    assert sh.driver_log("alloc") == [(0, 8192)]
    assert result.warnings == []
    assert "can be had" not in result.out


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("devices", "taken", "cause"),
    [
        ("8192/lost,8192", [(0, 4096), (1, 4096)], "card 0 cannot be read"),
        ("2048/sms=6,8192", [(0, 1024)], "TensorFlow takes card 0, a display card, for a larger one"),
    ],
)
def test_a_profile_that_chooses_no_card_is_told_of_an_odd_one_that_it_gets(sh, devices, taken, cause):
    sh.gpus(devices)
    [warning] = sh.under("memory: {limit: 50%}", "touch_gpus()", "fork").warnings
    assert sh.driver_log("alloc") == taken
    assert cause in warning


@pytest.mark.gpu
def test_the_default_profile_says_that_the_build_has_no_kernels(sh):
    sh.gpus("8192/cc=130/garbled")
    [warning] = sh.under("extends: default", "touch_gpus()", "fork").warnings
    assert "no kernels for compute capability 13.0" in warning
    assert "NVIDIA's TensorFlow container" in warning


@pytest.mark.parametrize(
    ("devices", "card"),
    [
        ("8192/mode=2,8192", 1),
        ("8192/sms=6,8192", 1),
        ("8192/no_memory,8192", 1),
        ("8192/refused,8192", 1),
        ("6144:816/desktop,8192", 0),
        ("24576:4000/desktop,8192", 1),
        ("8192:400/draws,8192", 0),
        ("8192:4000/draws,8192", 1),
        ("8192:400/draws=2,8192", 1),
        ("8192:400/draws/mode=3,8192", 1),
        ("8192:30/mps/mode=3,8192", 0),
        ("8192:400/mps=2,8192", 1),
        ("8192:30,8192", 1),
    ],
)
def test_which_card_is_free(sh, devices, card):
    sh.gpus(devices)
    assert mask_under(sh, "free") == (uuid(card) if "sms" in devices or "refused" in devices else str(card))


def test_a_card_whose_use_cannot_be_read_is_not_leased(sh):
    sh.gpus("8192/no_memory")
    assert "card 0 may be busy: the driver does not tell" in mask_under(sh, "free", code=1)


def test_a_host_whose_only_card_is_lost_stops_only_what_needs_the_card(sh):
    sh.gpus("8192/lost")
    assert mask_under(sh, "all") == "unset"
    assert "card 0 cannot be read" in mask_under(sh, "rank", code=1)


def test_a_script_finds_no_uuid_where_every_card_is_chosen(sh):
    sh.gpus("8192,8192")
    assert mask_under(sh, "[0, 1]") == mask_under(sh, "rank") == "unset"
    sh.gpus("8192")
    assert mask_under(sh, "free") == "unset"


def test_mig_instances_are_read_and_dealt_one_each(sh):
    sh.gpus("71680/mig=7")
    assert mask_under(sh, "rank", env={"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}).startswith("MIG-000100aa")


def test_alike_cards_are_planned_for_without_starting_cuda(sh):
    sh.gpus("8192,8192")
    sh.tfconf("apply", "--set", "gpus.visible=rank", "--set", "memory.limit=auto", "--dry-run")
    assert sh.driver_log("init") == []


def test_an_old_binding_over_ours_still_shows_the_cards(sh):
    sh.gpus("8192,8192")
    sh.write("binding.py", OLD_BINDING)
    assert sh.python(WITH_BINDING).seen["cards"] == [[uuid(card), "Simulated GPU", 8192] for card in (0, 1)]


@pytest.mark.parametrize("source", ["print 'for Python 2'", "", "import a_module_that_is_absent"])
def test_a_broken_binding_leaves_the_cards_unknown_and_names_the_cure(sh, source):
    sh.gpus("8192")
    sh.write("binding.py", source)
    seen = sh.python(WITH_BINDING).seen
    assert seen["cards"] is None
    assert "pip install --force-reinstall nvidia-ml-py" in seen["trouble"]


def test_a_package_named_like_the_binding_is_passed_over(sh):
    sh.gpus("8192,8192")
    sh.write("site/pynvml/__init__.py", "from .nvml import *")
    assert mask_under(sh, "1", env={"PYTHONPATH": "site"}) == "1"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("size", "choice", "env"),
    [
        (5, "visible: [0, 1]", {}),
        (5, "visible: [0, 1], scope: tensorflow", {}),
        (20, "visible: all", {"TF_MIN_GPU_MULTIPROCESSOR_COUNT": "50"}),
    ],
)
def test_a_chosen_card_that_tensorflow_ignores_is_named_with_the_variable_that_admits_it(sh, size, choice, env):
    sh.gpus(f"8192,2048/sms={size}")
    profile, script = f"gpus: {{{choice}}}", "tell(gpus=touch_gpus(), report=report.to_dict()['settings'])"
    ignored = sh.under(profile, script, "fork", env=env)
    [warning] = ignored.warnings
    assert f"{uuid(1)}) has only {size} multiprocessors; set TF_MIN_GPU_MULTIPROCESSOR_COUNT={size}" in warning
    assert (ignored.seen["gpus"], ignored.seen["report"]["gpus.visible"]["status"]) == (1, "failed")
    admitted = sh.under(profile, script, "fork", env={"TF_MIN_GPU_MULTIPROCESSOR_COUNT": str(size)})
    assert (admitted.seen["gpus"], admitted.warnings) == (2, [])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("inherited", "gpus", "cause"), [("0,7,1", 1, "an entry is no GPU of this host"), ("1,1", 0, "it names one twice")]
)
def test_an_inherited_mask_is_checked_as_a_profiles_list_is(sh, inherited, gpus, cause):
    sh.gpus("8192,8192")
    result = sh.under("gpus: {visible: all}", "tell(gpus=touch_gpus())", "fork", env={MASK: inherited})
    [warning] = result.warnings
    assert result.seen["gpus"] == gpus
    assert f'{MASK}="{inherited}" gives {gpus} of its' in warning
    assert cause in warning
