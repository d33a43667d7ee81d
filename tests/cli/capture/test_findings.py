"""How notes become a profile, for jobs that are costly to run."""

import dataclasses

import pytest

from tfconf.cli.capture import writing
from tfconf.cli.capture.recorder import Notes

CPUS = [0, 1]


def inherited(text):
    return [
        {
            "text": text,
            "is_secret": False,
            "is_inherited": True,
            "place": None,
            "phase": 0,
            "is_after_numpy": False,
            "is_from_putenv": False,
        }
    ]


@pytest.fixture
def profile_of(parsed):
    def make(variables, readings, own_environ=None, **others):
        writes = {name: inherited(text) for name, text in variables.items()}
        notes = Notes(CPUS, {}, writes, {key: [value] for key, value in readings.items()}, has_started=True)
        return parsed(writing.of_job([dataclasses.replace(notes, **others)], own_environ or {}, CPUS)[0])

    return make


def test_a_blas_limit_above_the_hosts_cpus_is_kept(profile_of):
    captured = profile_of({"OMP_NUM_THREADS": "4"}, {"threads.blas": 2})
    assert captured.settings == {"threads.blas": 4}


@pytest.mark.parametrize("worker", [{"launcher": "torchrun"}, {"is_pool_worker": True}])
def test_a_workers_thread_limit_is_kept_only_if_the_user_set_it(profile_of, worker):
    limit, reading = {"OMP_NUM_THREADS": "1"}, {"threads.blas": 1}
    assert profile_of(limit, reading, **worker).settings == {}
    assert profile_of(limit, reading, own_environ=limit, **worker).settings == {"threads.blas": 1}


def test_of_two_keys_that_conflict_the_second_is_a_comment(profile_of):
    captured = profile_of(
        {"TF_CPP_MIN_LOG_LEVEL": "2", "TF_CPP_MAX_VLOG_LEVEL": "1"}, {"logging.level": "error", "logging.verbosity": 1}
    )
    assert captured.settings == {"logging.level": "error"}
    assert "conflicts with logging.level" in captured.comment_on("logging.verbosity")


def test_an_allocator_is_kept_and_other_preloaded_files_and_a_launchers_cpus_are_not(profile_of):
    readings = {"preload.allocator": "jemalloc", "threads.affinity": [1]}
    captured = profile_of({"LD_PRELOAD": "/lib/libjemalloc.so.2 /lib/libother.so"}, readings)
    assert captured.settings == {"preload.allocator": "jemalloc"}
    assert captured.comment_on("env.LD_PRELOAD").startswith("env.LD_PRELOAD: /lib/libother.so ")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("OPENBLAS_CORETYPE", "Haswell"),
        ("OPENBLAS_L2_SIZE", "512"),
        ("BLIS_ARCH_TYPE", "zen3"),
        ("MKL_DEBUG_CPU_TYPE", "5"),
        ("MKL_ENABLE_INSTRUCTIONS", "AVX512"),
        ("ONEDNN_MAX_CPU_ISA", "AVX2"),
        ("GOMP_CPU_AFFINITY", "0-63"),
        ("OMP_PLACES", "{0:4},{4:4}"),
        ("KMP_AFFINITY", "explicit,proclist=[3,5]"),
    ],
)
@pytest.mark.parametrize("is_inherited", [True, False])
def test_what_describes_the_processor_is_left_out(parsed, name, text, is_inherited):
    writes = [inherited(text)[0] | {"is_inherited": is_inherited}]
    captured = parsed(writing.of_job([Notes(CPUS, {}, {name: writes})], {}, CPUS)[0])
    assert captured.settings == {}
    assert "describes this host's processor" in captured.comment_on(f"env.{name}")
    assert text not in captured.text


@pytest.mark.parametrize("name", ["TF_ALERTS", "TF_NUM_EPOCHS", "KERAS_TEAM", "XLA_NOTIFY", "CUDA_LICENCE"])
def test_an_inherited_variable_that_no_library_reads_is_named_and_not_copied(profile_of, name):
    captured = profile_of({name: "hunter2", "TF_GPU_THREAD_MODE": "global", "NCCL_DEBUG": "INFO"}, {})
    assert captured.settings == {"env.TF_GPU_THREAD_MODE": "global", "env.NCCL_DEBUG": "INFO"}
    assert "no library that reads it" in captured.comment_on(f"env.{name}")
    assert "hunter2" not in captured.text


def test_a_placement_that_suits_any_processor_is_kept(profile_of):
    portable = {"OMP_PLACES": "cores", "KMP_AFFINITY": "granularity=fine,compact,1,0", "MKL_CBWR": "COMPATIBLE"}
    assert profile_of(portable, {}).settings == {f"env.{name}": text for name, text in portable.items()}


def test_a_change_whose_call_was_not_seen_is_still_captured(profile_of):
    captured = profile_of({}, {"runtime.tf32": False, "runtime.deterministic": False})
    assert captured.settings == {"runtime.tf32": False}
    assert "a line that tfconf did not see" in captured.text


def test_a_variable_that_is_too_long_for_a_profile_is_left_out(profile_of):
    captured = profile_of({"NCCL_EXTRA": "x" * 300_000, "NCCL_SMALL": "1"}, {})
    assert captured.settings == {"env.NCCL_SMALL": "1"}
    assert "it is too long" in captured.comment_on("env.NCCL_EXTRA")


def test_a_call_whose_value_could_not_be_read_is_a_comment(profile_of):
    captured = profile_of({}, {}, calls={"runtime.seed": [{"place": "a.py:1", "number": 1, "is_mid_run": False}]})
    assert captured.settings == {}
    assert "could not read its value" in captured.comment_on("runtime.seed")
