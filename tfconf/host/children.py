"""Short-lived child processes, for questions that would change or kill this one."""

from __future__ import annotations

import signal
from collections.abc import Mapping, Sequence

from .._records import NamedTuple


class Answer(NamedTuple):
    output: str
    errors: str
    failure: str | None
    signal: int | None = None  # that killed it

    @property
    def last_words(self) -> str:
        return self.errors.strip().rpartition("\n")[2][-600:]


def ask(command: Sequence[str], environ: Mapping[str, str], seconds: float) -> Answer:
    """tfconf's own variables are withheld, so that no hook runs in the child."""
    import subprocess  # slow to import, and most starts need no child

    plain = {name: value for name, value in environ.items() if not name.startswith(("TFCONF_", "_TFCONF_"))}
    try:
        done = subprocess.run(
            command, env=plain, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired as error:
        return Answer((error.stdout or b"").decode(errors="replace"), "", f"did not finish in {seconds:g}s")
    except OSError as error:
        return Answer("", "", f"could not start: {error.strerror}")
    code = done.returncode
    return Answer(done.stdout, done.stderr, ending(code) if code else None, -code if code < 0 else None)


def ending(code: int) -> str:
    names = {-number: number.name for number in signal.Signals}
    return f"was killed by {names[code]}" if code in names else f"ended with exit code {code}"
