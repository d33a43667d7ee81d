"""A refusal in a worker reaches the program, and never makes a pool hang or start workers for ever.

Most of these are refused as they import TensorFlow, which then never loads.
"""

import pytest

from support.pools import POOLS
from support.pools_servers import Gunicorn, Uvicorn
from support.shell import compile_c
from support.toolkits import other_python

pytestmark = [pytest.mark.tensorflow, pytest.mark.without_keras]
REFUSING = {"TFCONF_PROFILE": "default", "TFCONF_THREADS_AFFINITY": "[1000]"}
REFUSAL = "CPU 1000 is outside the allowed mask"
METHODS = ["fork", "spawn", "forkserver"]


def ended(sh, *command, env=REFUSING, code=1):
    """Run a job, and fail if it hangs."""
    return sh.run("timeout", "40", *command, env=env, code=code)


def program(sh, body, at_import=""):
    sh.write("model.py", "import tensorflow\ndef predict(_=None): pass")
    return sh.script(f"""
        import importlib, multiprocessing
        {at_import}

        def load(_=None):
            import tensorflow

        class Predict:
            "The worker imports the module as it unpickles this."
            def __reduce__(self):
                return importlib.import_module, ("model",)

        if __name__ == "__main__":
            {body}
    """)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("options", "work"),
    [
        pytest.param("", "map(load, range(9))", id="in a task"),
        pytest.param("load", "map(abs, range(9))", id="in the initializer"),
        pytest.param("", "map(id, [Predict()] * 400, 1)", id="unpickling a task"),
    ],
)
def test_a_pools_map_raises_the_refusal(sh, method, options, work):
    script = program(sh, f"multiprocessing.get_context({method!r}).Pool(2, {options}).{work}")
    err = ended(sh, "python", script).err
    assert REFUSAL in err.splitlines()[-1]
    assert 1 <= err.count("tfconf: error") <= 2


@pytest.mark.compiler
@pytest.mark.parametrize("options", ["", "load"], ids=["in a task", "in the initializer"])
def test_a_python_without_tfconf_gets_the_refusal_itself(sh, options):
    python, _ = other_python(sh.folder / "venv")
    script = program(sh, f"os.remove('libx.so'); multiprocessing.get_context('spawn').Pool(1, {options}).apply(load)")
    compile_c(sh.folder / "libx.so", "int x;")
    err = ended(sh, "tfconf", "apply", "--set", "preload.libraries=[./libx.so]", "--", python, script, env={}).err
    assert err.splitlines()[-1].startswith("tfconf.TfconfError: ")


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.parametrize(
    ("at_import", "argument"),
    [
        pytest.param("if __name__ != '__main__': import tensorflow", "0", id="importing the main script"),
        pytest.param("", "Predict()", id="unpickling the initializer"),
    ],
)
def test_a_worker_that_is_refused_as_it_starts_fails_its_tasks_and_closes(sh, method, at_import, argument):
    body = f"""multiprocessing.set_forkserver_preload([])  # A newer fork server would import the main script itself.
            pool = multiprocessing.get_context({method!r}).Pool(2, load, [[{argument}, bytes(1 << 20)]])
            tell(errors=[error_of(pool.apply, abs, [1]), error_of(list, pool.imap(abs, range(3)))])
            pool.close()
            pool.join()"""
    result = ended(sh, "python", program(sh, body, at_import), code=0)
    for error in result.seen["errors"]:
        assert REFUSAL in error
    assert result.err.count("tfconf: error") == 2


def test_a_notebook_outlives_its_pools_refusal(sh):
    body = """__builtins__.__IPYTHON__ = True
            tell(error=error_of(multiprocessing.get_context("fork").Pool(2, load).map, abs, range(4)))"""
    assert REFUSAL in ended(sh, "python", program(sh, body), code=0).seen["error"]


@pytest.mark.parametrize(
    "body",
    [
        "from concurrent.futures import ProcessPoolExecutor as E; E(2).submit(load).result()",
        "import joblib; joblib.Parallel(2)([joblib.delayed(load)()])",
        "import billiard; billiard.Pool(2).apply(load)",
        "import billiard; billiard.Pool(2, load).apply(abs, [1])",
    ],
)
def test_other_pools_raise_the_refusal_in_the_parent(sh, body):
    err = ended(sh, "python", program(sh, body)).err
    assert "TfconfError: " in err
    assert REFUSAL in err


def test_an_executor_whose_initializer_is_refused_breaks(sh):
    body = "from concurrent.futures import ProcessPoolExecutor as E; E(2, initializer=load).submit(abs, 1).result()"
    err = ended(sh, "python", program(sh, body)).err
    assert REFUSAL in err
    assert "BrokenProcessPool" in err


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_worker_of_an_unknown_pool_gets_an_exception_to_report(sh, method):
    body = f"""worker = multiprocessing.get_context({method!r}).Process(target=error_of, args=[load])
            worker.start()
            worker.join()
            tell(code=worker.exitcode)"""
    result = ended(sh, "python", program(sh, body), code=0)
    assert result.seen == {"code": 0}
    assert REFUSAL in result.err


def test_a_plain_script_cannot_swallow_the_refusal(sh):
    result = ended(sh, "python", program(sh, "error_of(load); tell(went_on=True)"))
    assert result.seen == {}
    assert REFUSAL in result.err


@pytest.mark.parametrize("kind", [Gunicorn, Uvicorn])
def test_a_server_whose_app_is_refused_stops_as_for_any_app_that_cannot_load(sh, monkeypatch, kind):
    # If a worker ends during a health check, uvicorn waits out the check before it notices.
    monkeypatch.setattr(Uvicorn, "health_check_seconds", 20)
    with kind(sh, [], REFUSING, "import tensorflow", 2, import_at_start=True) as server:
        server.process.wait(90)
    assert 1 <= server.err.count("tfconf: error") <= 2


@pytest.mark.parametrize("kind", ["gunicorn", "uvicorn", "celery", "dask"])
def test_a_server_outlives_a_refusal_in_a_request(sh, kind):
    source = "def job():\n    return error_of(__import__, 'tensorflow')"
    first, second = POOLS[kind](sh, [], REFUSING, source, 2).results
    assert REFUSAL in first
    assert REFUSAL in second


@pytest.mark.gpu
def test_too_few_cards_end_the_job_at_the_first_listing(sh):
    sh.gpus("12288,12288")
    script = sh.script("""
        import multiprocessing, tensorflow as tf

        def work(_=None):
            tf.config.list_physical_devices()

        context = multiprocessing.get_context("fork")
        with context.Pool(4, initializer=work) as pool:
            tell(error=error_of(pool.map, abs, range(8)))
        context.Pool(4).map(work, range(8))
    """)
    result = ended(sh, "tfconf", "apply", "pool", "--set", "gpus.on_shortage=error", "--", "python", script, env={})
    assert "4 local workers with 1 GPU each, but only 2 GPUs" in result.seen["error"]
    assert "4 local workers with 1 GPU each, but only 2 GPUs" in result.err.splitlines()[-1]


def test_a_refusal_of_apply_in_an_initializer_reaches_the_map(sh):
    body = """
            import tfconf
            def start():
                tfconf.apply({"gpus.required": True, "workers.count": "auto"})
                import tensorflow as tf
                tf.add(1, 2)
            multiprocessing.get_context("fork").Pool(1, start).map(abs, range(9))
    """
    assert "no usable GPU" in ended(sh, "python", program(sh, body.strip()), env={}).err.splitlines()[-1]
