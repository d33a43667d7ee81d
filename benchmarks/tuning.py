"""Measures what `tfconf tune` finds for long jobs, and what its step counter costs. Each part can be run alone."""

from __future__ import annotations

import argparse
import functools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfconf.cli.tune.step_log import StepLog

from pairs import TFCONF, environ, ratio_row, row

MODELS = ("conv", "mlp", "lstm", "inference")
BUDGET = "220s"
_HERE = Path(__file__).parent
_RATE = r"steps/s: ([0-9.]+)"
_MOST_ROUNDS = 4
_NO_CHANGE = "no change"


def _job(model: str, *, short: bool) -> list[str]:
    return [sys.executable, str(_HERE / "long_job.py"), model, *(["--seconds", "1.5"] if short else [])]


def tune(label: str, profile: Path, arguments: Sequence[str], variables: Mapping[str, str]) -> str | None:
    """Run `tfconf tune`, and print a row for it. Return the settings that it chose, or None if it failed."""
    began = time.monotonic()
    command = [TFCONF, "tune", "--output", str(profile), *arguments]
    if subprocess.run(command, env=environ(**variables), stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        row(label, "failed; see stderr", "a result")
        return None
    settings = ", ".join(sorted(re.findall(r"^  (.*)", profile.read_text(), re.MULTILINE))) or _NO_CHANGE
    row(label, f"{settings} (after {time.monotonic() - began:.0f} s)", "")
    return settings


def _fresh_rates(
    model: str, prefixes: Mapping[str, Sequence[str]], rounds: int, variables: Mapping[str, str]
) -> dict[str, list[float]]:
    """Run the model once under each prefix in every round. The order is reversed in every other round."""
    rates: dict[str, list[float]] = {name: [] for name in prefixes}
    for number in range(min(rounds, _MOST_ROUNDS)):
        for name in list(prefixes)[:: -1 if number % 2 else 1]:
            command = [*prefixes[name], *_job(model, short=True)]
            output = subprocess.check_output(command, env=environ(**variables), stderr=subprocess.DEVNULL, text=True)
            rates[name].append(float(re.findall(_RATE, output)[-1]))
    return rates


def _ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [one / other for one, other in zip(ours, theirs, strict=True)]


def one_model(model: str, folder: Path, pairs: int, budget: str = BUDGET) -> None:
    """Tune a model as a user would, and compare the result with the defaults in fresh runs."""
    profile = folder / f"{model}.yaml"
    arguments = ["cpu", "--budget", budget, "--allow", "numerics", "--", *_job(model, short=False)]
    if tune(f"`tune` chose, {model}", profile, arguments, {}):
        rates = _fresh_rates(model, {"tuned": [TFCONF, "apply", str(profile), "--"], "defaults": []}, pairs, {})
        ratio_row(f"Tuned over the defaults, {model}", "at least 0.95", _ratios(*rates.values()))


def all_models(folder: Path, pairs: int, budget: str = BUDGET) -> None:
    for model in MODELS:
        one_model(model, folder, pairs, budget)


def many_cpus(folder: Path, pairs: int, budget: str = BUDGET) -> None:
    """Tune from `default` in a process that seems to have 64 CPUs, as in a small container on a large host."""
    library, profile, model = folder / "manycores.so", folder / "many-cpus.yaml", "inference"
    subprocess.run(["cc", "-shared", "-fPIC", _HERE.parent / "tests/support/manycores.c", "-o", library], check=True)
    variables = {"LD_PRELOAD": str(library)}
    arguments = ["default", "--budget", budget, "--", *_job(model, short=False)]
    if tune(f"`tune` chose with 64 apparent CPUs, {model}", profile, arguments, variables):
        prefixes = {name: [TFCONF, "apply", name, "--"] for name in (str(profile), "default")}
        rates = _fresh_rates(model, prefixes, pairs, variables)
        ratio_row(f"Tuned over `default` with 64 apparent CPUs, {model}", "at least 1.3", _ratios(*rates.values()))


def counter_cost(folder: Path, pairs: int) -> None:
    """Time a step of 1 ms with the counter, over the same step without it."""
    with tempfile.TemporaryDirectory(dir=folder) as log_folder:
        variables = StepLog(log_folder).variables()
        command = [TFCONF, "apply", "default", "--", sys.executable, str(_HERE / "counter_cost.py"), str(pairs)]
        result = json.loads(subprocess.check_output(command, env=environ(**variables)))
    ratios = result["ratios"]
    figure = f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f}, {len(ratios)} rounds)"
    row(f"A step of {result['step_seconds'] * 1000:.2f} ms with the counter, over without", figure, "at most 1.02")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["counter", "many-cpus", *MODELS]
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--pairs", type=int, default=7, help=f"fresh runs of a model stop at {_MOST_ROUNDS} pairs")
    parser.add_argument("--budget", default=BUDGET, help=f"the budget of each search (default: {BUDGET})")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(names):
        parser.error(f"no part named {', '.join(unknown)}")

    parts = {model: functools.partial(one_model, model, budget=arguments.budget) for model in MODELS}
    parts |= {"counter": counter_cost, "many-cpus": functools.partial(many_cpus, budget=arguments.budget)}
    print("| Measure | Figure | Target |\n|---|---|---|")
    for name in arguments.parts or names:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), arguments.pairs)


if __name__ == "__main__":
    main()
