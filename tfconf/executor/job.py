"""The job's path: finder, resolve, session, read back.

Under `tfconf apply` or TFCONF_PROFILE, hook.py calls this module as the script imports TensorFlow.
It resolves the settings and gives them to the session, which reads them back once the runtime has started.
"""

import contextlib
import importlib.util
import logging
import os
import sys
from collections.abc import Callable

from .._boot import is_profile_named
from .._boot.barrier import Barrier
from .._boot.finder import finder
from .._boot.names import Name
from .._boot.seeds import seeds
from .._errors import Problem, TfconfError, print_problem
from ..host import cpus
from ..plan import strict
from ..profile import glance, variables
from ..profile.setting import OWN_VARIABLES, Settings, value_of
from ..tf import environment, exit_code, fast_import, pool_patches
from . import message, session, stopping
from .inheritance import Inheritance
from .resolve import resolve


def import_tensorflow(execute: Callable[[], None]) -> None:
    """Apply the profile, if one is named, and call `execute` to import TensorFlow."""
    if not is_profile_named():
        if strays := [name for name in message.inputs_in(os.environ) if name not in (*variables.LAYER, *OWN_VARIABLES)]:
            fix = "set TFCONF_PROFILE, to `default` if to nothing else, or call tfconf.apply()"
            print_problem(Problem(f"{', '.join(strays)}: not in effect, since no profile is named; {fix}").as_warning())
        execute()
        return
    running, logger = session.current(), logging.getLogger("tensorflow")
    scripts_level = logger.level
    _configure()
    try:
        with running.importing():
            execute()
    except Exception as error:
        from ..host import import_failure

        # The script gets its own error all the same, since it may do without TensorFlow.
        if running.script_wins and (cause := import_failure.explain_here(error)):
            print_problem(Problem(cause).as_warning())
        raise
    if scripts_level and running.script_wins:
        logger.setLevel(scripts_level)


def import_keras(execute: Callable[[], None]) -> None:
    """Call `execute` to import Keras, in a script that has not imported TensorFlow yet."""
    if os.environ.get("TFCONF_PROFILE") and importlib.util.find_spec("tensorflow"):
        _configure()  # Keras reads variables such as KERAS_BACKEND before it imports TensorFlow.
    is_fast = value_of(_active_settings(), "runtime.fast_import")
    with fast_import.importing_fast() if is_fast else contextlib.nullcontext():
        execute()


def patch_pool(*names: Name) -> None:
    """Give a pool whose module has just been imported what the profile needs of it, which may be nothing."""
    settings = _active_settings()
    if "runtime.seed" in settings:
        seeds.start()
    if strict.is_on(settings):
        stopping.fail_with_workers()
    pool_patches.install(settings, names)


def prepare_rank() -> None:
    if value_of(_active_settings(), "cluster.workers") == "mpi":
        exit_code.make_visible()


def _active_settings() -> Settings:
    """Return the settings that are in force, or that will be. TensorFlow's import reports what is wrong with them."""
    if session.current.cache_info().currsize and (applied := session.current().applied):
        return applied.settings
    with Barrier(), contextlib.suppress(TfconfError), glance.unchecked():
        return resolve_named()[0] if is_profile_named() else {}
    return {}


def before_interpreter() -> None:
    """Apply the named profile now, since a job that makes a LiteRT interpreter may never import TensorFlow."""
    if is_profile_named():
        _configure(is_lite_only="tensorflow" not in sys.modules)
        session.current().listen()


def _configure(*, is_lite_only: bool = False) -> None:
    """Apply the profile that the environment names, unless one has been applied."""
    running = session.current()
    if running.applied or running.outcomes.has_given_up:
        return
    running.awaits_hook = False
    entry_point = session.EntryPoint(script_wins=True, is_lite_only=is_lite_only)
    with stopping.guard(exits=True):
        running.configure(*resolve_named(), entry_point, "error")


def resolve_named() -> tuple[Settings, list[Problem]]:
    """Merge the profile with the variables of the start. What the script has set since then wins later."""
    at_start = {name: finder().start_environ.get(name) for name in variables.LAYER}
    start = Inheritance(environment.overlaid(os.environ, at_start), cpus.allowed())
    return resolve(start.users_environ, base=start.handed_down())
