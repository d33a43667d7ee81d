"""Times whole calls of Keras's methods, with their tracing, under `runtime.steps_per_execution` and after `tune`."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pairs import TFCONF, in_both_orders, ratio_row, run_in_turns
from tuning import tune

_BATCHES_IN_A_CALL = "32"
_WITH_KEY = [TFCONF, "apply", "--set", f"runtime.steps_per_execution={_BATCHES_IN_A_CALL}", "--"]
# Each job has the arguments of keras_job.py.
_SMALL_FITS = {"a small MLP": "mlp fit 1000 --times 20", "a small GRU": "gru fit 1000 --times 8"}
# Each search has a model, and the flags of `tfconf tune`.
_SEARCHES: list[tuple[str, list[str]]] = [
    ("a small MLP", []),
    ("a small GRU", []),
    ("a small GRU", ["--allow", "numerics"]),
]
_SHOULD_GAIN = {
    **{f"`fit` of {model}": job for model, job in _SMALL_FITS.items()},
    "`evaluate` of the MLP": "mlp evaluate 10000",
    "`predict` of the MLP": "mlp predict 10000",
}
_MUST_NOT_LOSE = {
    "`fit` of a conv net": "large fit 100 --times 5",
    "`predict` of a conv net": "large predict 500",
    "A server's `predict` of one batch": "mlp predict 1 --times 50",
    "`fit` of 20 steps": "mlp fit 20",
    "`fit` of the MLP that is just long enough for a loop": "mlp fit 410",
}


def _job(arguments: str) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name("keras_job.py")), *arguments.split()]


def _speeds_over(ours: Sequence[str], others: Sequence[Sequence[str]], rounds: int) -> list[list[float]]:
    """Return our speed over that of each other command, in each round."""

    def seconds_of(commands: Sequence[Sequence[str]]) -> list[float]:
        with tempfile.TemporaryDirectory() as meeting:
            runs = run_in_turns([[*command, "--meet", meeting, str(len(commands))] for command in commands])
        return [run.seconds_between(*map(float, run.output.split())) for run in runs]

    our_seconds, *of_others = in_both_orders(seconds_of, [ours, *others], rounds)
    return [[other / one for one, other in zip(our_seconds, seconds, strict=True)] for seconds in of_others]


def key_alone(folder: Path, pairs: int) -> None:
    for label, arguments in _SHOULD_GAIN.items():
        job = _job(arguments)
        by_hand = [*job, "--steps-per-execution", _BATCHES_IN_A_CALL]
        over_defaults, over_hand = _speeds_over([*_WITH_KEY, *job], [job, by_hand], pairs)
        ratio_row(f"{label}: speed with the key, over the defaults", "", over_defaults)
        ratio_row("The same, over that number set by hand", "at least 0.95", over_hand)


def no_gain(folder: Path, pairs: int) -> None:
    for label, arguments in _MUST_NOT_LOSE.items():
        [ratios] = _speeds_over([*_WITH_KEY, *_job(arguments)], [_job(arguments)], pairs)
        ratio_row(f"{label}: speed with the key, over the defaults", "at least 0.95", ratios)


def tuned(folder: Path, pairs: int) -> None:
    for number, (model, flags) in enumerate(_SEARCHES):
        profile, job = folder / f"{number}.yaml", _job(_SMALL_FITS[model])
        if tune(f"`{' '.join(['tune', *flags])}` chose, {model}", profile, [*flags, "--", *job], {}):
            [ratios] = _speeds_over([TFCONF, "apply", str(profile), "--", *job], [job], pairs)
            ratio_row(f"`fit` of {model}: speed when tuned, over the defaults", "at least 2", ratios)
