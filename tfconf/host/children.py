"""This module runs short-lived child processes, for work that would change or crash this process."""

from __future__ import annotations

import signal
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._text import concealed


class Answer(NamedTuple):
    """An answer is a child's stdout and stderr. `failure` says how it failed, and is None if it succeeded."""

    output: str
    errors: str
    failure: str | None
    signal: int | None = None  # This signal killed the child.

    @property
    def last_error_line(self) -> str:
        """Return the last line of stderr, shortened if it is long."""
        errors: str = concealed(self.errors)
        return errors.strip().rpartition("\n")[2][-600:]


def run(command: Sequence[str], environ: Mapping[str, str], seconds: float) -> Answer:
    """Run `command` for at most `seconds`. It does not get tfconf's own variables, so no hook runs in it."""
    import subprocess  # It is slow to import, and most jobs start without a child.

    child_environ = {name: value for name, value in environ.items() if not name.startswith(("TFCONF_", "__TFCONF_"))}
    try:
        done = subprocess.run(
            command, env=child_environ, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired as error:
        return Answer((error.stdout or b"").decode(errors="replace"), "", f"did not finish in {seconds:g}s")
    except OSError as error:
        return Answer("", "", f"could not start: {error.strerror}")
    code = done.returncode
    return Answer(done.stdout, done.stderr, ending(code) if code else None, -code if code < 0 else None)


def ending(code: int) -> str:
    """Describe how a process ended, given its return code."""
    names = {-number: number.name for number in signal.Signals}
    return f"was killed by {names[code]}" if code in names else f"ended with exit code {code}"
