"""LiteRT, alone and under gunicorn: `threads.lite: auto` over the default and over threads by hand."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lite_job import THREADS

from pairs import SCRIPTS, TFCONF, environ, ratio_row
from workers import load

_JOB = Path(__file__).with_name("lite_job.py")
_UNDER_POOL = [TFCONF, "apply", "pool", "--set", "threads.lite=auto", "--"]
_CPUS = len(os.sched_getaffinity(0))
_TURNS, _TURN_SECONDS = 5, 0.4
_QUIET = {"stderr": subprocess.DEVNULL}

# Such a function takes the `num_threads` by hand, or None, and the pair's number. It returns our rate over that one.
Ratio = Callable[[int | None, int], float]


def _alone(folder: Path, threads: int | None, pair: int) -> float:
    def rate(prefix: Sequence[str], by_hand: int | None, side: int) -> float:
        command = [*prefix, sys.executable, _JOB, "turns", meeting, str(side)]
        return float(subprocess.check_output(command, cwd=folder, env=_with_threads(by_hand), **_QUIET))

    with tempfile.TemporaryDirectory() as meeting, concurrent.futures.ThreadPoolExecutor() as jobs:
        ours, theirs = jobs.submit(rate, _UNDER_POOL, None, pair % 2), jobs.submit(rate, [], threads, 1 - pair % 2)
        return ours.result() / theirs.result()


def _with_threads(threads: int | None) -> dict[str, str]:
    return environ(**{THREADS: str(threads or "")})


@contextlib.contextmanager
def _server(folder: Path, prefix: Sequence[str], workers: int, threads: int | None) -> Iterator[str]:
    """Yield the path of a server's socket, once each worker has its interpreter."""
    with tempfile.TemporaryDirectory() as own:
        path, ready = os.path.join(own, "socket"), Path(own, "ready")
        ready.mkdir()
        options = ["--workers", str(workers), "--bind", f"unix:{path}", "--pythonpath", str(_JOB.parent)]
        gunicorn = [os.path.join(SCRIPTS, "gunicorn"), *options, "--no-control-socket", f"lite_job:app({str(ready)!r})"]
        with subprocess.Popen([*prefix, *gunicorn], cwd=folder, env=_with_threads(threads), **_QUIET) as server:
            try:
                while len(os.listdir(ready)) < workers and server.poll() is None:
                    time.sleep(0.05)
                yield path
            finally:
                server.terminate()


def _served(folder: Path, workers: int, threads: int | None, pair: int) -> float:
    """Both servers run at once, and the load goes to each in turn."""
    with _server(folder, _UNDER_POOL, workers, None) as ours, _server(folder, [], workers, threads) as theirs:
        rates: dict[str, list[float]] = {ours: [], theirs: []}
        for path in [ours, theirs][:: 1 if pair % 2 else -1] * (1 + _TURNS):
            rates[path].append(load(path, _TURN_SECONDS).rate)
    return statistics.fmean(rates[ours][1:]) / statistics.fmean(rates[theirs][1:])  # The first turn warms up.


def _rows(label: str, ratio: Ratio, by_hand: Sequence[int], pairs: int) -> None:
    """Compare with the default, which is one thread, and with whichever number does best."""
    ratios = {threads: [ratio(threads if threads > 1 else None, pair) for pair in range(pairs)] for threads in by_hand}
    ratio_row(f"{label}: over the default", "", ratios[1])
    best = min(ratios, key=lambda threads: statistics.median(ratios[threads]))
    ratio_row(f"The same: over the best by hand, `num_threads={best}`", "at least 0.97", ratios[best])


def interpreters(folder: Path, pairs: int) -> None:
    subprocess.run([sys.executable, _JOB, "convert"], cwd=folder, env=environ(), check=True, capture_output=True)
    _rows("LiteRT alone", functools.partial(_alone, folder), sorted({1, _CPUS, 2 * _CPUS}), pairs)
    _rows(
        "LiteRT in 2 gunicorn workers",
        functools.partial(_served, folder, 2),
        sorted({1, max(1, _CPUS // 2), _CPUS}),
        pairs,
    )
