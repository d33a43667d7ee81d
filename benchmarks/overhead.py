"""What tfconf itself costs, in CPU time and memory."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import environments

from pairs import SCRIPTS, TFCONF, RunInTurns, compare, environ, in_turns, ratio_row, row, usage

_ROOT = Path(__file__).parent.parent
_PROFILE = str(_ROOT / "examples" / "shared-server.yaml")
_ONE_OP = "import tensorflow as tf; tf.add(1, 2)"
_DATA_SCIENCE = ("scipy", "matplotlib", "scikit-learn", "pandas")


def _cpu(command: Sequence[str]) -> Callable[[], float]:
    return lambda: usage(command).cpu_seconds


def _jobs(folder: Path, *packages: str) -> tuple[list[str], list[str], list[str]]:
    """Return the one-op job in a new environment: bare, under `apply cpu`, and with `fast_import` as well."""
    python, tfconf = environments.holding(folder, "tensorflow", *packages)
    job, apply = [python, "-c", _ONE_OP], [tfconf, "apply", "cpu"]
    usage(job)  # This warms the disk's cache, and Matplotlib's list of fonts.
    return job, [*apply, "--", *job], [*apply, "--set", "runtime.fast_import=true", "--", *job]


def _ratios(ours: list[RunInTurns], theirs: list[RunInTurns], field: str = "cpu_seconds") -> list[float]:
    return [getattr(one.usage, field) / getattr(other.usage, field) for one, other in zip(ours, theirs, strict=True)]


def _one_op_job(folder: Path, pairs: int) -> None:
    job, applied, fast = _jobs(folder / "alone")
    launcher = [*applied[: -len(job)], "true"]
    bare, under_apply, under_fast, launches = in_turns([job, applied, fast, launcher], pairs)
    ratio_row("TensorFlow alone: under `apply cpu --`, over bare", "at most 1.02", _ratios(under_apply, bare))
    ratio_row("The same: the command's part, up to its exec", "", _ratios(launches, bare))
    ratio_row("The same with `fast_import`", "at most 0.85", _ratios(under_fast, bare))

    job, _, fast = _jobs(folder / "data-science", *_DATA_SCIENCE)
    bare, under_fast = in_turns([job, fast], pairs)
    ratio_row("With the data-science libraries: `fast_import`, over bare", "at most 0.6", _ratios(under_fast, bare))
    ratio_row("The same: peak memory", "at most 0.9", _ratios(under_fast, bare, "peak_mb"))


def start_up(folder: Path, pairs: int) -> None:
    validate, schema = [TFCONF, "validate", _PROFILE], str(_ROOT / "schemas" / "profile.schema.json")
    rival = [os.path.join(SCRIPTS, "check-jsonschema"), "--schemafile", schema, _PROFILE]
    compare("`validate` on one file, over `check-jsonschema`", "at most 0.6", _cpu(validate), _cpu(rival), 3 * pairs)

    count = "import sys; print(sum('tfconf' in name and 'editable' not in name for name in sys.modules))"
    imported = subprocess.check_output([sys.executable, "-c", count], env=environ(), text=True)
    row("Modules of ours in a Python with no profile", imported.strip(), "0")
    row("Peak memory of `validate`", f"{usage(validate).peak_mb:.0f} MB", "under 50 MB")
    launcher = [TFCONF, "apply", "cpu", "--", "true"]
    row("Peak memory of the launcher", f"{usage(launcher).peak_mb:.0f} MB", "under 50 MB")

    files = [shutil.copy(_PROFILE, str(folder / f"{number}.yaml")) for number in range(1000)]
    many, few = [TFCONF, "validate", *files], [TFCONF, "validate", *files[:100]]
    compare("`validate` on 1,000 files, over 100", "at most 10", _cpu(many), _cpu(few), pairs)

    _one_op_job(folder, pairs)  # This comes last, since it grows this process, and a child's peak starts from ours.


def limits(folder: Path, pairs: int) -> None:
    def saved(name: str, text: str) -> list[str]:
        (folder / name).write_text(text)
        return [TFCONF, "validate", str(folder / name)]

    for level in range(30):
        for side in "ab":
            saved(f"{side}{level}.yaml", f"extends: [a{level + 1}, b{level + 1}]" if level < 29 else "")
    bomb = "l0: &l0 [x]\n" + "".join(f"l{n}: &l{n} [{f'*l{n - 1}, ' * 9}]\n" for n in range(1, 9))
    hostile = {
        "a nine-line alias bomb": bomb,
        "an alias to itself": "env: &a {A: *a}",
        "50,000 brackets": "env: " + "[" * 50_000,
        "a diamond of `extends` 30 deep": "extends: [a0, b0]",
    }
    commands = {label: saved(f"hostile{number}.yaml", text) for number, (label, text) in enumerate(hostile.items())}
    commands["a 50 MB file"] = saved("large.yaml", "")
    os.truncate(folder / "large.yaml", 50_000_000)  # a child's peak memory starts from ours, so it is not built here
    for label, command in commands.items():
        used = usage(command, exit_code=1)
        row(f"Refusing {label}", f"{used.seconds:.2f} s, {used.peak_mb:.0f} MB", "1 s, 200 MB")

    usual, tenfold, hundredfold = (
        saved(f"{count}.yaml", "env:\n" + "".join(f"  NAME_{n}: value {n}\n" for n in range(count)))
        for count in (40, 400, 4000)
    )
    for label, larger, smaller in (
        ("400 keys, over 40", tenfold, usual),
        ("4,000 keys, over 400", hundredfold, tenfold),
    ):
        compare(f"`validate` on {label}: time", "at most 10", _cpu(larger), _cpu(smaller), pairs)
        row("The same: peak memory", f"{usage(larger).peak_mb / usage(smaller).peak_mb:.2f}", "at most 10")


def hosts(folder: Path, pairs: int) -> None:
    def host(cpus: int, cards: int) -> list[str]:
        cores = [f"{cpu},{cpu + cpus // 2}" for cpu in range(cpus // 2)]
        topology = [cores[start : start + 64] for start in range(0, len(cores), 64)]
        gpus = [{"memory": "80GiB", "capability": "9.0", "index": number} for number in range(cards)]
        path = folder / f"host{cpus}.json"
        path.write_text(json.dumps({"cpus": cpus, "topology": topology, "ram": "4TiB", "gpus": gpus}))
        return ["--host", str(path)]

    def dry_run(cpus: int, cards: int) -> list[str]:
        return [TFCONF, "apply", "pool", "--set", "workers.count=8", "--dry-run", *host(cpus, cards)]

    large, small = dry_run(4096, 64), dry_run(512, 8)
    compare("A dry run for 4,096 CPUs and 64 cards, over 512 and 8", "at most 8", _cpu(large), _cpu(small), pairs)
    row("The same: peak memory", f"{usage(large).peak_mb:.0f} MB", "under 50 MB")

    three = [*host(128, 8), *host(64, 4), *host(32, 1)]
    for count in (100, 1000):
        (folder / str(count)).mkdir()
        for number in range(count):
            shutil.copy(_ROOT / "examples" / "mpi.yaml", folder / str(count) / f"{number}.yaml")
    many, few = ([TFCONF, "validate", str(folder / str(count)), *three] for count in (1000, 100))
    compare("`validate` on 1,000 profiles and three hosts, over 100", "at most 10", _cpu(many), _cpu(few), pairs)
    row("The same: peak memory", f"{usage(many).peak_mb:.0f} MB", "under 50 MB")
