"""Imports TensorFlow in a child, with the profile's variables and libraries, and asks what it sees."""

from __future__ import annotations

import bisect
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..handoff import message
from ..plan.context import Context
from ..plan.planner import Plan
from ..plan.steps import LoadLibrary
from ..preflight import child, trials

_AGAINST_GPUS = r"\] (.*(?:failed call to|Ignoring visible gpu|Could not find cuda drivers).*)"


class Rehearsal(NamedTuple):
    failure: str | None = None
    complaint: str = ""  # why it failed, with the fix; else the first thing that it said against the GPUs
    culprit: LoadLibrary | None = None  # the library without which it would not have failed
    version: str | None = None
    gpus: int | None = None
    mapped: Sequence[str] = ()


def rehearse(context: Context, plan: Plan | None) -> Rehearsal:
    variables, loads = (plan.variables, plan.steps(LoadLibrary)) if plan else ({}, [])
    environ = message.overlaid(context.inherited, {**variables, "TF_CPP_MIN_LOG_LEVEL": "0"})

    def with_first(count: int) -> child.Reply:
        request = child.Request(loads[:count], tensorflow=True, survey=True)
        return child.ask(context.machine.python.executable, request, environ)

    reply = with_first(len(loads))
    if reply.failure:
        fewest_that_fail = bisect.bisect(range(len(loads)), False, key=lambda count: not with_first(count).finished)
        culprit = loads[fewest_that_fail - 1] if fewest_that_fail else None
        return Rehearsal(reply.failure, trials.failed_import(reply, context.machine), culprit)
    complaint = "".join(re.findall(_AGAINST_GPUS, reply.ending.errors)[:1])[:300]
    return Rehearsal(complaint=complaint, version=reply.version, gpus=reply.gpus, mapped=reply.mapped)
