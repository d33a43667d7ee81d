"""`tfconf.report()` shows the active profile, and changes nothing."""

import pytest

pytestmark = pytest.mark.without_keras
PROFILE = "threads: {intra_op: 3}\nenv: {API_TOKEN: hunter2hunter2}"


def test_there_is_none_without_a_profile(sh):
    script = "import tfconf; tell(report=tfconf.report(), imported='tensorflow' in sys.modules)"
    for env in {}, {"TFCONF_THREADS_BLAS": "1"}:
        assert sh.python(script, env=env).seen == {"report": None, "imported": False}


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["command", "variable"])
def test_one_report_follows_the_job_and_never_moves_it_on(sh, way):
    sh.gpus("12288")
    script = """
        import tfconf
        def look(moment):
            def state():
                driver = open("driver.log").read() if os.path.exists("driver.log") else ""
                return [dict(os.environ), os.listdir("/proc/self/task"), "tensorflow" in sys.modules, driver]
            before, data, text = state(), report.to_dict(), str(report)
            entry = data["settings"]["threads.intra_op"]
            tell(**{moment: [entry["status"], entry["actual"], len(data["devices"]), state() == before]})
            assert "hunter2" not in text + str(data)
        report = tfconf.report()
        assert isinstance(report, tfconf.Report)
        look("before_import")
        import tensorflow as tf
        look("imported")
        tf.add(1, 2)
        look("running")
    """
    assert sh.under(PROFILE, script, way).seen == {
        "before_import": ["pending", None, 0, True],
        "imported": ["pending", None, 0, True],
        "running": ["observed", 3, 2, True],
    }


@pytest.mark.tensorflow
def test_it_shows_what_the_program_has_applied_and_overridden(sh):
    script = """
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(2)
        tf.add(1, 2)
        tell(same=tfconf.report().to_dict() == report.to_dict(), **report.to_dict()["settings"]["threads.intra_op"])
    """
    seen = sh.under(PROFILE, script, "fork").seen
    assert (seen["same"], seen["status"], seen["actual"]) == (True, "overridden", 2)
