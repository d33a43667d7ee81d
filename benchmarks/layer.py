"""Measures what the layer of `tfconf tune` costs: in seconds for each run, and in steps per second."""

from __future__ import annotations

import contextlib
import re
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from tfconf.cli.tune import runner
from tfconf.cli.tune.isolation import Isolation
from tfconf.executor import command

from pairs import compare, paired, row

_HERE = Path(__file__).parent
_SMALL_FILES = 5000
# Each step reads 100 files of 2 kB, and does next to nothing with them.
_READS_SMALL_FILES = """
import sys, time, tensorflow as tf
files = tf.data.Dataset.list_files(sys.argv[1] + "/*").repeat()
texts = files.map(tf.io.read_file, tf.data.AUTOTUNE)
batches = iter(texts.map(lambda text: tf.io.decode_raw(text, "float32")).batch(100))
step, weights = tf.function(lambda rows: tf.reduce_sum(tf.tanh(rows @ weights) ** 2)), tf.ones([512, 512])
step(next(batches))
began, steps = time.perf_counter(), 0
while time.perf_counter() - began < 2:
    step(next(batches))
    steps += 1
print("steps/s:", steps / (time.perf_counter() - began), flush=True)
"""


def _run(job: Sequence[str], isolation: Isolation | None) -> tuple[float, float]:
    """Return the seconds that a run takes, from making its layer to removing it, and the rate that it prints."""
    began = time.perf_counter()
    with runner.run(runner.Job("cpu", job, isolation), {}, 600, {}) as finished:
        seconds, rate = time.perf_counter() - began, runner.last_match(finished.output, re.compile(r"s/s: (\S+)"))
        assert rate, runner.last_lines(finished.output)
    return seconds, float(rate[1])


def cost(folder: Path, pairs: int) -> None:
    for number in range(_SMALL_FILES):
        (folder / str(number)).write_bytes(bytes(2048))
    jobs = {
        "training the conv net": [sys.executable, str(_HERE / "long_job.py"), "conv", "--seconds", "2"],
        f"reading {_SMALL_FILES:,} small files": [sys.executable, "-c", _READS_SMALL_FILES, str(folder)],
    }
    with contextlib.ExitStack() as at_end:
        isolation = runner.working_isolation(command.inheritance().context({}, [str(folder)]), True, at_end)
        empty = ["echo", "steps/s: 1"]
        runs = paired(lambda: _run(empty, isolation)[0], lambda: _run(empty, None)[0], 4 * pairs)
        added = [layered - plain for layered, plain in runs]
        figure = f"{statistics.median(added):.3f} s ({min(added):.3f} to {max(added):.3f}, {len(added)} pairs)"
        row("Time that the layer adds to a run", figure, "at most 0.2 s")
        for name, job in jobs.items():
            layered, plain = (lambda job=job, way=way: _run(job, way)[1] for way in (isolation, None))
            compare(f"Steps per second in the layer, over without, {name}", "0.9 to 1.1", layered, plain, pairs)
