import pytest

pytestmark = pytest.mark.tensorflow


def test_a_setting_after_an_op_is_refused_with_nothing_changed(sh):
    result = sh.forked("""
        import tensorflow as tf, tfconf
        tf.config.threading.set_inter_op_parallelism_threads(3)
        tf.add(1, 2)
        before = dict(os.environ)
        profile = {"threads": {"inter_op": 1}, "runtime": {"tf32": False}, "env": {"A": "b"}}
        tell(error=error_of(tfconf.apply, profile), unchanged=dict(os.environ) == before)
        tell(tf32=tf.config.experimental.tensor_float_32_execution_enabled())
        tell(same=error_of(tfconf.apply, {"threads": {"inter_op": 3}}))
        report = tfconf.apply(profile, on_late="warn").to_dict()["settings"]
        tell(late=report["threads.inter_op"], rest=[os.environ["A"], report["runtime.tf32"]["actual"]])
    """)
    seen = result.seen
    assert seen["error"].startswith("threads.inter_op: too late: it is 3, and it cannot become 1, since the program")
    assert seen["unchanged"] is True
    assert seen["tf32"] is True
    assert seen["same"] is None
    assert (seen["late"]["status"], seen["late"]["actual"], seen["rest"]) == ("failed", 3, ["b", False])
    assert len(result.warnings) == 1


def test_after_the_import_and_twice(sh):
    seen = sh.forked("""
        import tensorflow, tfconf, threadpoolctl
        tell(level=error_of(tfconf.apply, {"logging": {"level": "fatal"}}))
        tfconf.apply("cpu", {"threads.intra_op": 40, "threads.blas": 1})
        report = tfconf.apply({"threads": {"inter_op": 20}})
        tell(before=report.to_dict()["settings"]["threads.intra_op"]["status"], threads=threads_started())
        tell(after=report.to_dict()["settings"]["threads.intra_op"]["status"])
        tell(blas=max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
    """).seen
    assert "has already imported TensorFlow" in seen["level"]
    assert seen["threads"] in range(60, 72)
    assert (seen["before"], seen["after"], seen["blas"]) == ("pending", "observed", 1)


@pytest.mark.gpu
def test_the_same_profile_again_is_fine_and_another_limit_is_late(sh):
    sh.gpus("12288")
    script = """
        touch_gpus()
        tell(repeat=error_of(tfconf.apply, "p.yaml"), change=error_of(tfconf.apply, "p.yaml", {"memory.limit": "4GiB"}))
    """
    result = sh.under("memory: {growth: true, limit: 2GiB}", script, "fork")
    assert (result.seen["repeat"], result.warnings) == (None, [])
    assert result.seen["change"].startswith("memory.limit: too late: it is 2048MiB, and it cannot become 4096MiB")


@pytest.mark.gpu
def test_after_a_listing_the_mask_is_late_and_a_limit_is_not(sh):
    sh.gpus("12288,12288")
    seen = sh.forked("""
        import tensorflow as tf, tfconf
        tf.config.list_physical_devices("GPU")
        tell(error=error_of(tfconf.apply, {"gpus": {"visible": [1]}}), mask=os.environ.get("CUDA_VISIBLE_DEVICES"))
        tfconf.apply({"memory": {"limit": 1024}})
        touch_gpus()
    """).seen
    assert "gpus.visible: too late" in seen["error"]
    assert seen["mask"] is None
    assert sh.driver_log("alloc") == [(0, 1024), (1, 1024)]


@pytest.mark.gpu
def test_null_undoes_a_setting_or_is_too_late(sh):
    sh.gpus("12288")
    seen = sh.forked("""
        import signal, tfconf, threadpoolctl, keras, tensorflow as tf
        def state():
            return [
                tf.config.experimental.tensor_float_32_execution_enabled(), keras.layers.ReLU().compute_dtype,
                [pool["num_threads"] for pool in threadpoolctl.threadpool_info()], affinities(),
                tf.compat.v1.get_seed(None), str(signal.getsignal(signal.SIGINT)),
                sorted(name for name in os.environ if "THREADS" in name and "INTER" not in name),
            ]
        before = state()
        profile = {
            "threads.intra_op": 70, "threads.blas": 1, "threads.affinity": min(os.sched_getaffinity(0)),
            "runtime.seed": 1,
            "runtime.tf32": False, "runtime.precision": "mixed_float16", "runtime.interrupt": "exit",
            "memory.limit": 1024, "runtime.cpu_devices": 3,
        }
        tfconf.apply({"threads.inter_op": 5} | profile)
        tf.config.list_physical_devices()
        report = tfconf.apply(overrides=dict.fromkeys(profile))
        tell(threads=threads_started(), same=state() == before, left=list(report.to_dict()["settings"]))
        tell(devices=len(tf.config.list_logical_devices()), fits=fits(4096))
        tell(late=error_of(tfconf.apply, overrides={"threads.inter_op": None}))
        tell(kept=tfconf.apply(None, {"threads.inter_op": None}, "warn").to_dict()["settings"]["threads.inter_op"])
    """).seen
    assert seen["threads"] < 70
    assert seen["same"] is True
    assert (seen["left"]) == (["threads.inter_op"])
    assert (seen["devices"]) == (2)
    assert seen["fits"] is True
    assert "too late: it is 5, and it cannot be unset, since the program has already run an op" in seen["late"]
    assert (seen["kept"]["status"], seen["kept"]["actual"]) == ("failed", 5)
