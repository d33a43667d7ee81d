"""The two hooked forms: configures TensorFlow as a script that knows nothing of tfconf imports it."""

from __future__ import annotations

import builtins
import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator

from .. import _start
from .._errors import TfconfError, print_problem, problems_of
from ..host import cpus
from ..plan.model import Deadline
from ..profile import tf_variables
from . import handoff, session
from .boot._tfconf_hook import Watcher
from .inheritance import Inheritance


def import_tensorflow(watcher: Watcher, execute: Callable[[], None]) -> None:
    if not os.environ.get("TFCONF_PROFILE") and not os.environ.get(handoff.VARIABLE):  # the script has opted out
        execute()
        return
    running = session.current()
    if not running.plan:  # else tfconf.apply() is what imports
        _start.FOLDER = watcher.start_folder
        running.hooked, running.warn, running.guard = True, print_problem, lambda: _stopping_the_job(watcher)
        with running.guard():
            # TensorFlow's variables as they were at the start: what the script has set since outranks every layer.
            at_start = {name: watcher.start_environ.get(name) for name in tf_variables.VARIABLES}
            settings, warnings = Inheritance(handoff.overlaid(os.environ, at_start), cpus.allowed()).settings()
            settings, overridden = running.follow_script(settings, Deadline.IMPORT)
            running.configure(settings, warnings)
            running.setbacks |= overridden
    logger = logging.getLogger("tensorflow")
    scripts_level = running.hooked and logger.level
    with running.importing():
        execute()
    if scripts_level:
        logger.setLevel(scripts_level)


@contextlib.contextmanager
def _stopping_the_job(watcher: Watcher) -> Iterator[None]:
    """No exception will do: the script may catch it, and run on unconfigured."""
    try:
        yield
    except TfconfError as error:
        if hasattr(sys, "ps1") or sys.flags.interactive or hasattr(builtins, "__IPYTHON__"):
            raise
        try:
            with contextlib.suppress(Exception):
                sys.stdout.flush()
            message = "".join(f"{problem.labelled()}\n" for problem in problems_of(error))
            os.write(watcher.first_stderr(), message.encode())
        finally:
            os._exit(1)
