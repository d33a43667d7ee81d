"""Runs `job()` once in each worker of a real pool, with all of the workers alive together.

Each entry of POOLS is called as `(sh, prefix, env, source, count)`. `prefix` goes before the command, as in
`["tfconf", "apply", "pool", "--"]`. `source` is a module that defines `job()`. Only the workers import it, unless
`preload=True` makes the parent do so first, as a main script would. What `job()` raises fails the test.
"""

import functools
import signal
from typing import NamedTuple

from .pools_folder import Workplace, wait_until
from .pools_servers import Gunicorn, Uvicorn


class Ran(NamedTuple):
    results: list
    err: str


def _script(body, sh, prefix, env, source, count, *, preload=False, method=None):
    """The script may run several times at once, as under mpirun: the results are those of all its pools."""
    place = Workplace(sh, source, preload)
    main = place.write(
        "main.py",
        f"""
        import multiprocessing, tempfile
        from work import meet
        if __name__ == "__main__":
            count, method = {count}, {method!r}
            tasks = [(tempfile.mkdtemp(dir={str(place.folder)!r}), count)] * count
        """,
        indented=body,
    )
    err = sh.run(*prefix, "python", main, env=env).err
    return Ran(place.results(), err)


_POOL = """
    with multiprocessing.get_context(method).Pool(count) as pool:
        pool.map_async(meet, tasks, chunksize=1).get(500)
        pool.close()
        pool.join()
"""
_EXECUTOR = """
    from concurrent.futures import ProcessPoolExecutor
    multiprocessing.set_forkserver_preload([])  # A newer fork server would import the main script itself.
    with ProcessPoolExecutor(count, multiprocessing.get_context(method)) as pool:
        list(pool.map(meet, tasks))
"""
_JOBLIB = """
    from joblib import Parallel, delayed
    Parallel(count, backend=method, batch_size=1)(map(delayed(meet), tasks))
"""
_DASK = """
    from distributed import Client, LocalCluster
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=count, threads_per_worker=1, memory_limit=0, **options) as cluster:
        with Client(cluster, timeout=300) as client:
            client.wait_for_workers(count)
            client.gather([client.submit(meet, tasks[0], workers=[name], pure=False) for name in client.nthreads()])
"""


def celery(sh, prefix, env, source, count, *, preload=False, method="fork", size_option=None):
    place = Workplace(sh, source, preload)
    place.write(
        "tasks.py",
        f"""
        import celery, work
        app = celery.Celery(broker="memory://", include=["tasks"])
        app.conf.update(worker_pool_start_method={method!r}, worker_proc_alive_timeout=300)
        meet = app.task(name="meet")(work.meet)

        @celery.signals.worker_ready.connect
        def send(**_):
            for _ in range({count}):
                meet.delay([{str(place.folder)!r}, {count}])
        """,
    )
    options = [size_option or f"--concurrency={count}", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    server = place.start([*prefix, "celery", "--workdir", place.folder, "-A", "tasks", "worker", *options], env)
    wait_until(lambda: len(place.results()) == count or server.poll() is not None)
    assert server.poll() is None, place.err
    server.send_signal(signal.SIGTERM)
    server.wait(300)
    return Ran(place.results(), place.err)


def _server(kind, sh, prefix, env, source, count, **options):
    with kind(sh, prefix, env, source, count, **options) as server:
        results = list(server.ask().values())
    return Ran(results, server.err)


_METHODS = ["fork", "spawn", "forkserver"]
POOLS = {
    "gunicorn": functools.partial(_server, Gunicorn),
    "gunicorn-preload": functools.partial(_server, Gunicorn, preload=True),
    "gunicorn-gthread": functools.partial(_server, Gunicorn, options=["--threads", "2"]),
    "uvicorn": functools.partial(_server, Uvicorn),
    "celery": celery,
    "celery-spawn": functools.partial(celery, method="spawn"),
    **{f"pool-{method}": functools.partial(_script, _POOL, method=method) for method in _METHODS},
    **{f"executor-{method}": functools.partial(_script, _EXECUTOR, method=method) for method in _METHODS},
    **{f"joblib-{name}": functools.partial(_script, _JOBLIB, method=name) for name in ("loky", "multiprocessing")},
    "dask": functools.partial(_script, _DASK),
}
