"""Runs the benchmarks, from which docs/performance.md takes its figures. Run it on an otherwise idle machine."""

from __future__ import annotations

import argparse
import compileall
import tempfile
from pathlib import Path

import tfconf

import capturing
import clusters
import commands
import dry_runs
import keras_calls
import layer
import lite
import overhead
import status
import throughput
import tuning
import workers

PARTS = {
    "start-up": overhead.start_up,
    "commands": commands.every_command,
    "keras": keras_calls.key_alone,
    "keras-no-gain": keras_calls.no_gain,
    "keras-tuned": keras_calls.tuned,
    "limits": overhead.limits,
    "cpu": throughput.built_in,
    "workers": throughput.workers,
    "hosts": overhead.hosts,
    "server": workers.server,
    "pools": workers.pools,
    "data": workers.data,
    "lite": lite.interpreters,
    "container": clusters.container,
    "ranks": clusters.ranks,
    "dry-runs": dry_runs.large_host,
    "capture": capturing.keras_job,
    "status": status.crowded_host,
    "layer": layer.cost,
    "counter": tuning.counter_cost,
    "many-cpus": tuning.many_cpus,
    "tuned": tuning.all_models,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--pairs", type=int, default=7)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no part named {', '.join(unknown)}")

    compileall.compile_dir(tfconf.__path__[0], quiet=1)  # or an editable install would be timed compiling
    print("| Measure | Figure | Target |\n|---|---|---|")
    for part in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](Path(folder), arguments.pairs)


if __name__ == "__main__":
    main()
