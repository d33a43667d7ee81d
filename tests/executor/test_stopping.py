"""A refused job unwinds, loses nothing and leaves nothing behind. Once the runtime has started, it runs to its end."""

import time

import pytest

from tfconf.host import processes
from tfconf.locks import leases

from support.shell import uuid

pytestmark = [pytest.mark.tensorflow, pytest.mark.without_keras]
NO_GPU = "extends: gpu-prod"
STRICT_LEASE = "gpus: {visible: free}\nthreads: {intra_op: 2}\nruntime: {strict: true}"
OVERRIDE = "os.environ['TF_NUM_INTRAOP_THREADS'] = '3'"


def text_of(sh, name):
    return (sh.folder / name).read_text()


def test_a_refusal_unwinds_the_script(sh):
    script = """
        collect_as_usual()
        import atexit
        atexit.register(tell, at_exit=True)
        unclosed = open("unclosed.csv", "w")
        unclosed.write("kept")
        try:
            with open("rows.csv", "w") as rows:
                rows.write("row")
                import tensorflow
        except Exception:
            tell(caught=True)
        finally:
            tell(cleaned_up=True)
        tell(went_on=True)
    """
    result = sh.under(NO_GPU, script, "variable", code=1)
    assert result.seen == {"cleaned_up": True, "at_exit": True}
    assert (text_of(sh, "rows.csv"), text_of(sh, "unclosed.csv")) == ("row", "kept")
    assert "no usable GPU" in result.err
    assert "Traceback" not in result.err


def test_a_script_that_catches_a_refusal_is_refused_again_and_fails(sh):
    script = """
        import contextlib, sys, tfconf
        for _ in range(2):
            with contextlib.suppress(BaseException):
                import tensorflow
                tell(imported=True)
        tell(error=error_of(tfconf.apply, "cpu", {"gpus.required": False}))
        if not os.fork():
            sys.exit()
        tell(child=os.wait()[1])
        sys.exit(0)
    """
    result = sh.under(NO_GPU, script, "variable", code=1)
    assert result.seen.keys() == {"error", "child"}
    assert "no usable GPU" in result.seen["error"]
    assert result.seen["child"] == 0
    assert result.err.count("no usable GPU") == 1


def test_ops_stay_refused_even_if_the_script_mends_the_cause(sh):
    script = """
        import contextlib, tensorflow as tf
        one = lambda: tf.constant(1)
        for threads in (3, 2, 2):
            with contextlib.suppress(BaseException):
                tf.config.threading.set_inter_op_parallelism_threads(threads)
            for use in (one, lambda: tf.random.normal([1]), tf.compat.v1.Session):
                with contextlib.suppress(SystemExit):
                    use()
                    tell(used=True)
    """
    result = sh.under("threads: {inter_op: 2}\nruntime: {strict: true}", script, code=1)
    assert result.seen == {}


@pytest.mark.parametrize(
    "wait",
    [
        "thread.join()",
        "while True: pass",
        "threading.Event().wait()",
        "signal.signal(signal.SIGINT, signal.SIG_IGN); thread.join()",
    ],
    ids=["joining", "busy", "blocked", "deaf to Ctrl-C"],
)
def test_a_refusal_in_another_thread_unwinds_the_main_thread_too(sh, wait):
    script = f"""
        import signal, threading, time

        def load():
            with open("thread.csv", "w") as rows:
                rows.write("row")
                time.sleep(0.1)
                import tensorflow

        with open("main.csv", "w") as rows:
            rows.write("row")
            thread = threading.Thread(target=load)
            thread.start()
            {wait}
        tell(went_on=True)
    """
    assert sh.under(NO_GPU, script, "variable", code=1).seen == {}
    assert (text_of(sh, "main.csv"), text_of(sh, "thread.csv")) == ("row", "row")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "start",
    [
        "pool = concurrent.futures.ProcessPoolExecutor(2); pids = [pool.submit(os.getpid).result()]",
        "pool = multiprocessing.Pool(2); pids = [pool.apply(os.getpid)]",
        "pids = [subprocess.Popen(['sleep', '900'], close_fds=False).pid]",
        "worker = multiprocessing.Process(target=signal.pause); worker.start(); pids = [worker.pid]; "
        "threading.Thread(target=threading.Event().wait).start()",
    ],
    ids=["an executor", "a pool", "a subprocess", "a process and a thread that never end"],
)
def test_a_refused_job_leaves_no_process_with_its_lease(sh, start):
    sh.gpus("12288")
    script = f"""
        import atexit, concurrent.futures, multiprocessing, signal, subprocess, threading
        {start}
        atexit.register(tell, pids=pids)
        {OVERRIDE}
        import tensorflow
    """
    result = sh.under(STRICT_LEASE, script, code=1)  # This waits until every process has closed the pipes.
    assert not any(map(processes.is_running, result.seen["pids"]))
    assert leases.leased_by_others([uuid(0)], None, sh.env["TFCONF_LEASE_DIR"]) == []


def test_a_pools_refused_initializer_loses_no_rows(sh):
    script = """
        import multiprocessing

        def start():
            with open("rows.csv", "w") as rows:
                rows.write("row")
                import tensorflow

        with multiprocessing.get_context("fork").Pool(1, start) as pool:
            pool.apply(abs, [1])
    """
    sh.under(NO_GPU, script, "variable", code=1)
    assert text_of(sh, "rows.csv") == "row"


def test_a_call_that_cannot_be_interrupted_loses_no_rows_and_leaves_no_worker(sh):
    script = """
        import concurrent.futures, signal
        from tfconf import Problem
        from tfconf.host.ending import time_limited
        pool = concurrent.futures.ProcessPoolExecutor(1)
        tell(worker=pool.submit(os.getpid).result())
        with open("rows.csv", "w") as rows:
            rows.write("row")
            with time_limited(0.1, Problem("too slow")):
                signal.pause()
    """
    result = sh.python(script, code=-15)
    assert text_of(sh, "rows.csv") == "row"
    while processes.is_running(result.seen["worker"]):  # It has closed its pipes, so its end is near.
        time.sleep(0.01)


def test_a_refused_session_prints_only_why(sh):
    script = """
        import tensorflow.compat.v1 as tf
        os.environ["TF_NUM_INTRAOP_THREADS"] = "5"
        try:
            tf.Session()
        except tfconf.TfconfError as error:
            tell(error=str(error))
    """
    result = sh.under("threads: {intra_op: 3}\nruntime: {strict: true}", script, "fork", code=None)
    assert "threads.intra_op" in result.seen["error"]
    assert "Traceback" not in result.err


@pytest.mark.parametrize("way", ["command", "api"])
def test_a_strict_job_that_changes_a_setting_after_training_saves_and_then_fails(sh, way):
    script = """
        import sys, tensorflow as tf
        weight = tf.Variable(1.0)
        tf.config.set_soft_device_placement(False)
        print("changed", file=sys.stderr, flush=True)
        tf.compat.v1.Session().close()
        tf.train.Checkpoint(weight=weight).write("saved")
        tf.config.set_soft_device_placement(True)
        sys.exit(0)
    """
    err = sh.under("runtime: {strict: true, soft_placement: true}", script, way, code=1).err
    assert (sh.folder / "saved.index").exists()
    assert "runtime.soft_placement: it is false" in err
    assert err.index("the job's exit code will be 1") < err.index("\nchanged\n")


@pytest.mark.parametrize(
    ("way", "start", "value", "code"),
    [
        ("command", "fork", False, 1),
        ("variable", "spawn", False, 1),
        ("api", "fork", False, 1),
        ("api", "fork", True, 0),
    ],
)
def test_a_strict_job_fails_at_its_end_if_a_pools_worker_has_changed_a_setting(sh, way, start, value, code):
    script = f"""
        import multiprocessing
        def work():
            import tensorflow as tf
            total = tf.add(1, 2)
            tf.config.set_soft_device_placement({value})
            return int(total)
        if __name__ == "__main__":
            with multiprocessing.get_context("{start}").Pool(1) as pool:
                tell(total=pool.apply(work))
    """
    (temporary := sh.folder / "tmp").mkdir()
    result = sh.under(
        "runtime: {strict: true, soft_placement: true}", script, way, env={"TMPDIR": str(temporary)}, code=code
    )
    assert result.seen == {"total": 3}
    assert list(temporary.glob("tfconf*")) == []


@pytest.mark.gpu
def test_a_mask_outside_the_lease_does_not_interrupt_a_running_job(sh):
    sh.gpus("12288,12288")
    script = """
        touch_gpus()
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        tell(mask=os.environ["CUDA_VISIBLE_DEVICES"], gpus=touch_gpus())
    """
    result = sh.under("gpus: {visible: free}", script, code=1)
    assert result.seen == {"mask": "-1", "gpus": 1}
    assert "does not fit" in result.err


@pytest.mark.gpu
def test_a_child_whose_mask_is_outside_the_lease_is_refused_plainly_as_it_starts(sh):
    sh.gpus("12288,12288")
    profile = sh.write("p.yaml", "gpus: {visible: free}")
    result = sh.tfconf("apply", profile, "--", "env", "CUDA_VISIBLE_DEVICES=1", "python", "-c", "print(1)", code=1)
    assert result.out == ""
    assert "does not fit" in result.err
    assert "Fatal" not in result.err
