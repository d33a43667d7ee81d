"""This module imports TensorFlow in a child process, with the profile's variables and libraries."""

import bisect
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ... import _environ
from ..._text import concealed, quoted
from ..._timeline import Phase
from ...host import trial_child
from ...host.trial_child import Library
from ...plan import trials
from ...plan.context import Context
from ...plan.decision import Plan
from ...profile import variables
from ...profile.secrets import masked

Item = TypeVar("Item")

# This matches the log lines in which TensorFlow says why it will not use a GPU.
_GPU_COMPLAINT = r"\] (.*(?:failed call to|Ignoring visible gpu|Could not find cuda drivers).*)"
_NO_THREAD = r"pthread_create|can't start new thread"
_LOG_EVERYTHING = {"TF_CPP_MIN_LOG_LEVEL": "0"}
_XLA_VARIABLES = ("XLA_FLAGS", "TF_XLA_FLAGS")


class Rehearsal(NamedTuple):
    """A rehearsal is what happened when a child process imported TensorFlow."""

    failure: str | None = None
    complaint: str = ""  # This says why the import failed and how to fix it, or else why a GPU went unused.
    culprit: Library | None = None  # This preloaded library made the import fail.
    version: str | None = None
    gpus: int | None = None
    mapped: Sequence[str] = ()  # These files were mapped in the child's memory.


def rehearse(context: Context, plan: Plan | None) -> Rehearsal:
    """Import TensorFlow in a child. If that fails, find the preloaded library or the variable to blame."""
    loads, environ = plan.libraries if plan else [], _environ_of(context, plan)

    def import_after_loading(count: int) -> trial_child.Reply:
        request = trial_child.Request(loads[:count], tensorflow=True, survey=True)
        return trial_child.ask(context.machine.python.executable, request, environ | _LOG_EVERYTHING)

    reply = import_after_loading(len(loads))
    if not reply.failure:
        match = re.search(_GPU_COMPLAINT, reply.ending.errors)
        complaint = concealed(match[1])[:300] if match else ""
        return Rehearsal(complaint=complaint, version=reply.version, gpus=reply.gpus, mapped=reply.mapped)
    if re.search(_NO_THREAD, reply.ending.errors):
        fix = "raise `ulimit -u` or the cgroup's pids.max, or lower threads.blas"
        return Rehearsal(reply.failure, f"a process that imported TensorFlow could not start a thread; {fix}")
    culprit = _first_to_fail(loads, lambda count: not import_after_loading(count).finished)
    blame = (
        None if culprit else _blame_variable(trial_child.Request(tensorflow=True, survey=True), reply, context, environ)
    )
    return Rehearsal(reply.failure, blame or trials.failed_import(reply, context.machine), culprit)


def failed_compilation(context: Context, plan: Plan | None) -> str | None:
    """Say why XLA fails under inherited flags, if it does. It reads some of them only when it first compiles."""
    if not any(context.inherited.get(name) for name in _XLA_VARIABLES):
        return None
    request = trial_child.Request(tensorflow=True, compile=True)
    environ = _environ_of(context, plan) | {variables.MASK: "-1"}  # The doctor must take no GPU's memory.
    reply = trial_child.ask(context.machine.python.executable, request, environ)
    if not reply.failure:
        return None
    unexplained = f"a process that compiled a function with XLA {reply.failure}: {reply.cause}"
    return _blame_variable(request, reply, context, environ) or unexplained


def _environ_of(context: Context, plan: Plan | None) -> dict[str, str]:
    return _environ.overlaid(context.inherited, plan.variables if plan else {})


def _blame_variable(
    request: trial_child.Request, failed: trial_child.Reply, context: Context, environ: dict[str, str]
) -> str | None:
    """Say which variable makes a request fail. Return None if it fails without any that TensorFlow may read."""
    suspects = [name for name in environ if variables.about(name).deadline != Phase.NEVER and name != variables.MASK]
    # Those that the failure mentions go last, where one more try shows whether they are the cause.
    mentioned = set(re.findall(r"\w+", failed.cause))
    suspects.sort(key=lambda name: name in mentioned)
    replies = {len(suspects): failed}

    def fails_with_first(count: int) -> bool:
        kept = {name: text for name, text in environ.items() if name not in suspects[count:]}
        replies[count] = trial_child.ask(context.machine.python.executable, request, kept)
        return not replies[count].finished

    if not (name := _first_to_fail(suspects, fails_with_first)):
        return None
    reply = replies[suspects.index(name) + 1]
    fix = "correct the variable, or unset it" if name in context.inherited else "correct it in the profile"
    assignment = f"{name}={quoted(masked(name, environ[name]))}"
    return f"with {assignment}, a process that used TensorFlow {reply.failure}: {masked(name, reply.cause)}; {fix}"


def _first_to_fail(items: Sequence[Item], fails_with_first: Callable[[int], bool]) -> Item | None:
    """Return the item that a failure begins with, or None if it needs none. It is known to happen with all of them."""
    if items and not fails_with_first(len(items) - 1):
        return items[-1]
    fewest_that_fail = bisect.bisect(range(len(items) - 1), False, key=fails_with_first)
    return items[fewest_that_fail - 1] if fewest_that_fail else None
