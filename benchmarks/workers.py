"""Servers, process pools and tf.data under tfconf, over TensorFlow's defaults."""

from __future__ import annotations

import concurrent.futures
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pairs import SCRIPTS, TFCONF, compare, environ, paired, ratio_row

_ROOT = Path(__file__).parent.parent
_UNDER_POOL = [TFCONF, "apply", "pool", "--"]
_CLIENTS, _WARM_UP_SECONDS, _SECONDS = 4, 2, 6


class Load(NamedTuple):
    rate: float
    slowest_percent: float


def _request(path: str) -> float:
    began = time.perf_counter()
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        if b" 200 " not in b"".join(iter(lambda: client.recv(4096), b"")):
            raise RuntimeError("the server failed")
    return time.perf_counter() - began


def load(path: str, seconds: float) -> Load:
    def client(_: int) -> list[float]:
        end, times = time.perf_counter() + seconds, []
        while time.perf_counter() < end:
            times.append(_request(path))
        return times

    with concurrent.futures.ThreadPoolExecutor(_CLIENTS) as clients:
        times = [one for each in clients.map(client, range(_CLIENTS)) for one in each]
    return Load(len(times) / seconds, statistics.quantiles(times, n=100)[98])


def _served(prefix: Sequence[str], folder: Path) -> Callable[[], Load]:
    def measure() -> Load:
        path, ready = str(folder / "socket"), folder / "ready"
        ready.write_text("")
        (folder / "hooks.py").write_text(f"def post_worker_init(_):\n    print(file=open({str(ready)!r}, 'a'))")
        options = ["--workers", "2", "--bind", f"unix:{path}", "--pythonpath", str(_ROOT / "examples")]
        command = [*prefix, os.path.join(SCRIPTS, "gunicorn"), *options, "-c", str(folder / "hooks.py"), "serve:app"]
        with subprocess.Popen([*command, "--no-control-socket"], env=environ(), stderr=subprocess.DEVNULL) as server:
            try:
                while len(ready.read_text()) < 2 and server.poll() is None:
                    time.sleep(0.1)
                load(path, _WARM_UP_SECONDS)
                return load(path, _SECONDS)
            finally:
                server.terminate()

    return measure


def _job(prefix: Sequence[str], *arguments: str) -> Callable[[], dict[str, float]]:
    def measure() -> dict[str, float]:
        command = [*prefix, sys.executable, str(Path(__file__).with_name("pipelines.py")), *arguments]
        output = subprocess.check_output(command, env=environ(), stderr=subprocess.DEVNULL, text=True)
        return {label: float(number) for label, number in re.findall(r"(\S+): ([0-9.]+)", output)}

    return measure


def _compare_rates(label: str, target: str, name: str, pairs: int, prefix: Sequence[str] = ()) -> None:
    ours, theirs = _job([*prefix, *_UNDER_POOL], name), _job(prefix, name)
    compare(label, target, lambda: ours()["steps/s"], lambda: theirs()["steps/s"], pairs)


def server(folder: Path, pairs: int) -> None:
    runs = paired(_served(_UNDER_POOL, folder), _served([], folder), pairs)
    ratio_row("gunicorn under `pool`: requests", "at least 1.3", [ours.rate / theirs.rate for ours, theirs in runs])
    slowest = [ours.slowest_percent / theirs.slowest_percent for ours, theirs in runs]
    ratio_row("The same: 99th percentile", "at most 0.85", slowest)


def _compare_rates_in_turns(label: str, target: str, job: Sequence[str], pairs: int) -> None:
    def ratio(our_side: int) -> float:
        with tempfile.TemporaryDirectory() as meeting, concurrent.futures.ThreadPoolExecutor() as threads:
            ours = threads.submit(_job(_UNDER_POOL, *job, meeting, str(our_side)))
            theirs = threads.submit(_job([], *job, meeting, str(1 - our_side)))
            return ours.result()["steps/s"] / theirs.result()["steps/s"]

    ratio_row(label, target, [ratio(pair % 2) for pair in range(pairs)])


def pools(folder: Path, pairs: int) -> None:
    for model in ("fit", "lstm", "conv", "inference"):
        _compare_rates_in_turns(
            f"Two trials in a process pool, under `pool`: {model}", "at least 1.15", ["trials", model], pairs
        )
    _compare_rates("A lone job under `pool`", "at least 0.95", "decoding", pairs)


def data(folder: Path, pairs: int) -> None:
    _compare_rates_in_turns("A tiny dataset, iterated for ten seconds, under `pool`", "at least 0.95", ["tiny"], pairs)
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    _compare_rates("Slow reads on one core, under `pool`", "at least 0.95", "slow-reads", pairs, one_core)
