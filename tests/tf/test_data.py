"""tf.data, watched by its threads, its calls at once and its memory."""

import pytest

pytestmark = [pytest.mark.tensorflow, pytest.mark.compiler]
AT_ONCE = """
    import threading, time, keras, tensorflow as tf
    inside, most = set(), {}
    def slow(name, row):
        inside.add(threading.get_ident())
        most[name] = max(most.get(name, 0), len(inside))
        time.sleep(0.03)
        inside.discard(threading.get_ident())
        return row
    def rows(name):
        read = lambda row: tf.ensure_shape(tf.numpy_function(lambda x: slow(name, x), [row], tf.float32), [1])
        return tf.data.Dataset.from_tensor_slices(tf.zeros((24, 1))).map(read, num_parallel_calls=12).batch(12)
"""


def test_the_pool_bounds_every_kind_of_iteration_unless_the_dataset_has_its_own(sh, many_cores):
    script = """
    plain = rows("plain")
    list(plain), list(plain)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(rows("fit").map(lambda x: (x, x)), verbose=0)
    list(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).experimental_distribute_dataset(rows("distributed")))
    tf.function(lambda: rows("in a function").reduce(0, lambda count, _: count + 1))()
    tf.function(lambda data: data.reduce(0, lambda count, _: count + 1))(rows("passed in"))
    list(tf.function(lambda data: data.take(2))(rows("passed in and out")))

    own = tf.data.Options()
    own.threading.private_threadpool_size = 6
    list(rows("own").with_options(own))
    tf.function(lambda data: data.reduce(0, lambda count, _: count + 1))(rows("own, passed in").with_options(own))
    tell(**most)
    """
    seen = sh.under("data: {threads: 3}\nruntime: {cpu_devices: 2}", AT_ONCE + script, "fork", env=many_cores).seen
    assert {name: most for name, most in seen.items() if most > 3}.keys() == {"own", "own, passed in"}
    assert (seen["plain"], seen["own"], len(seen)) == (3, 6, 8)


def test_a_built_in_leaves_slow_reads_their_overlap(sh, many_cores):
    script = AT_ONCE + "\n    list(rows('reads')); tell(**most)"
    profile = "extends: container\nthreads: {inter_op: 1}\nworkers: {count: 32}"  # a budget of two CPUs
    assert sh.under(profile, script, "fork", env=many_cores).seen["reads"] > 6


def test_a_small_container_on_a_large_host_gets_few_threads(sh, many_cores):
    script = """
        import keras, tensorflow as tf
        image = tf.io.encode_jpeg(tf.zeros((32, 32, 3), tf.uint8))
        rows = tf.data.Dataset.from_tensors(image).repeat(256)
        rows = rows.map(lambda x: (tf.io.decode_jpeg(x, 3) / 255, 0.0), tf.data.AUTOTUNE)
        rows = rows.batch(8).prefetch(tf.data.AUTOTUNE)
        model = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        counts = []
        count = lambda batch, logs: counts.append(len(os.listdir("/proc/self/task")))
        model.fit(rows, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=count)])
        tell(threads=max(counts))
    """
    profile = "threads: {intra_op: 2, inter_op: 2, blas: 2}\ndata: {threads: 2}"
    assert sh.under(profile, script, env=many_cores).seen["threads"] <= 20


def test_the_ram_budget_bounds_what_is_buffered(sh):
    script = """
        import resource, time, tensorflow as tf
        rows = tf.data.Dataset.range(10**6).map(lambda x: tf.fill([1 << 20], x)).prefetch(-1)  # 8 MiB each
        rows, before = iter(rows), resource.getrusage(0).ru_maxrss
        for burst in range(7):  # each empties the buffer, so the autotuner doubles it
            time.sleep(0.4)
            for _ in range(2 << burst):
                next(rows)
        tell(mib=(resource.getrusage(0).ru_maxrss - before) >> 10)
    """
    unpooled = {"MALLOC_MMAP_THRESHOLD_": "65536"}  # or malloc keeps what is freed
    small, large = (sh.under(f"data: {{ram: {size}}}", script, env=unpooled) for size in ("32MiB", "2GiB"))
    is_told_otherwise = any("lets prefetch(AUTOTUNE) grow past" in warning for warning in small.warnings)
    assert (small.seen["mib"] < 80) is not is_told_otherwise
    assert large.seen["mib"] > 80


def test_a_dataset_is_freed_as_soon_as_without_tfconf(sh):
    script = """
        import gc, weakref, tensorflow as tf
        gc.disable()
        rows = tf.data.Dataset.range(3)
        tell(rows=[int(row) for row in rows])
        gone = weakref.ref(rows)
        del rows
        tell(freed=gone() is None)
    """
    assert sh.under("extends: container", script, "fork").seen == sh.forked(script).seen
