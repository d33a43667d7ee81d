"""`threads.blas` bounds Numba, and a job that manages Numba's threads by itself runs as before."""

import pytest

PROFILE = "threads: {blas: 2}"
PRELUDE = """
        from concurrent.futures import ThreadPoolExecutor
        import numba, numpy

        @numba.njit(parallel=True)
        def thread_of_each(items):
            for item in numba.prange(len(items)):
                items[item] = numba.get_thread_id()
            return items

        def working():
            return len(set(thread_of_each(numpy.zeros(1000))))
"""


@pytest.mark.parametrize(("layer", "when_asked"), [("omp", 5), ("workqueue", 2)])
def test_it_is_bounded_in_every_thread_and_the_script_may_ask_for_more(sh, many_cores, layer, when_asked):
    script = """
        tell(threads=[working(), ThreadPoolExecutor().submit(working).result()])
        numba.set_num_threads(5)
        tell(when_asked=working())
        numba.njit(lambda: numba.set_num_threads(1))()
        tell(from_compiled_code=working())
    """
    seen = sh.under(PROFILE, PRELUDE + script, env=many_cores | {"NUMBA_THREADING_LAYER": layer}).seen
    assert seen == {"threads": [2, 2], "when_asked": when_asked, "from_compiled_code": 1}


@pytest.mark.parametrize(
    ("profile", "before", "threads"),
    [
        ("{}", "os.environ['OMP_NUM_THREADS'] = '2'", 64),
        (PROFILE, "os.environ['NUMBA_NUM_THREADS'] = '3'", 3),
        ("threads: {blas: 100}", "", 64),
    ],
    ids=["without the key", "the script's variable", "more than the CPUs"],
)
def test_what_is_left_to_numba(sh, many_cores, profile, before, threads):
    script = f"{before}\nimport numba\ntell(threads=numba.get_num_threads())"
    assert sh.under(profile, script, env=many_cores).seen == {"threads": threads}


@pytest.mark.tensorflow
def test_a_pool_that_runs_already_is_lowered_and_restored(sh, many_cores):
    script = """
        import tfconf
        tell(before=working())
        tfconf.apply({"threads.blas": 2})
        tell(applied=working(), compiles=numba.njit(lambda: 7)())
        tfconf.apply({"threads.blas": None})
        tell(unset=working())
    """
    assert sh.forked(PRELUDE + script, env=many_cores).seen == {"before": 64, "applied": 2, "compiles": 7, "unset": 64}
