"""Lateness and a script's overrides, with no TensorFlow."""

import pytest

from tfconf._timeline import Phase
from tfconf.executor.lateness import AlreadyRead, reconcile
from tfconf.executor.read_back import follow_variables
from tfconf.plan.decision import Status

from support.plans import plan


def difference(new, phase, old=None, variables=None, values=None):
    return reconcile(plan(old or {}, gpus=2), plan(new, gpus=2), AlreadyRead(phase, variables or {}, values or {}))


@pytest.mark.parametrize(
    ("profile", "first_late"),
    [
        ({"env.LD_BIND_NOW": "1"}, Phase.STARTED),
        ({"logging.level": "fatal"}, Phase.IMPORTED),
        ({"runtime.onednn": False}, Phase.IMPORTED),
        ({"gpus.visible": [1]}, Phase.LISTED),
        ({"gpus.visible": "free"}, Phase.LISTED),
        ({"runtime.xla": True}, Phase.LISTED),
        ({"threads.intra_op": 3}, Phase.DEVICES_MADE),
        ({"threads.inter_op": 3}, Phase.RUNNING),
        ({"memory.limit": 1024}, Phase.DEVICES_MADE),
        ({"threads.blas": 3}, Phase.NEVER),
        ({"runtime.seed": 3}, Phase.NEVER),
    ],
)
def test_a_setting_is_refused_from_its_deadline_on(profile, first_late):
    for phase in list(Phase)[:-1]:
        assert difference(profile, phase).refused == (list(profile) if phase >= first_late else [])


def test_a_late_setting_is_fine_if_tensorflow_has_that_value():
    profile = {"threads.intra_op": 3, "logging.verbosity": 2}
    had = {"variables": {"TF_CPP_MAX_VLOG_LEVEL": "2"}, "values": {"threads.intra_op": 3}}
    assert difference(profile, Phase.RUNNING, **had).late == {}


def test_a_variable_that_was_set_after_it_was_read_is_no_proof():
    had = {"variables": {"TF_NUM_INTRAOP_THREADS": "3"}, "values": {"threads.intra_op": 8}}
    late = difference({"threads.intra_op": 3}, Phase.RUNNING, **had).late["threads.intra_op"]
    assert (late.status, late.actual) == (Status.FAILED, 8)
    assert late.reason.startswith("too late: it is 8, and it cannot become 3, since the program has already made")


def test_what_a_built_in_needs_only_warns():
    found = difference({"extends": "default", "runtime.fast_import": True}, Phase.KERAS_IMPORTED)
    assert (list(found.late), found.refused) == (["logging.level", "runtime.fast_import"], [])


def test_only_what_has_changed_runs_again():
    old = {"threads.intra_op": 3, "threads.inter_op": 2}
    found = difference(old | {"threads.inter_op": 1}, Phase.LISTED, old)
    arguments = "config.threading.set_inter_op_parallelism_threads", 1
    assert [(key, step.action.arguments) for key, step in found.to_run] == [("threads.inter_op", arguments)]
    assert difference(old, Phase.RUNNING, old) == ([], [], {}, [])


@pytest.mark.parametrize(
    ("now", "coming", "kept", "lost"),
    [
        ({"TF_NUM_INTRAOP_THREADS": "4"}, Phase.LISTED, {"threads.intra_op": 4, "logging.level": "error"}, 4),
        ({}, Phase.LISTED, {"logging.level": "error"}, None),
    ],
)
def test_a_variable_that_the_script_changes_in_time_wins(now, coming, kept, lost):
    planned = plan({"threads.intra_op": 2, "logging.level": "error"})
    settings, overridden = follow_variables(planned.settings, planned.variables, now, coming)
    assert {key: setting.value for key, setting in settings.items()} == kept  # the level was read long ago
    assert {key: (one.status, one.actual) for key, one in overridden.items()} == {
        "threads.intra_op": (Status.OVERRIDDEN, lost)
    }


def test_a_script_that_sets_the_profiles_own_value_overrides_nothing():
    settings = plan({"gpus.visible": "none"}).settings
    assert follow_variables(settings, {}, {"CUDA_VISIBLE_DEVICES": ""}, Phase.LISTED) == (settings, {})


def test_a_removed_setting_is_undone_until_its_deadline():
    old = {"threads.inter_op": 2}
    assert difference({}, Phase.LISTED, old) == (["threads.inter_op"], [], {}, [])
    assert difference({}, Phase.RUNNING, old).refused == ["threads.inter_op"]


def test_a_loaded_library_cannot_be_removed(tmp_path):
    (library := tmp_path / "ops.so").touch()
    assert "cannot be undone" in difference({}, Phase.LISTED, {"preload.ops": library}).late["preload.ops"].reason
