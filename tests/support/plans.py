"""Loads and plans in this process, for a host that is described and not probed."""

import os
from pathlib import Path

import pytest

from tfconf import TfconfError
from tfconf.host import mask
from tfconf.host.facts import Host
from tfconf.host.interpreter import Interpreter
from tfconf.host.nvml import Card, Driver
from tfconf.plan.context import Context
from tfconf.plan.planner import make_plan
from tfconf.profile import loader

from .shell import uuid


def save(root, files):
    for name, text in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def values(source, overrides=None, **environ):
    return {key: setting.value for key, setting in loader.load(source, overrides, environ)[0].items()}


def read(text, **environ):
    save(".", {"p.yaml": text})
    return values("p.yaml", **environ)


def refusal(function, *arguments, **options):
    with pytest.raises(TfconfError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def cards(count, mib=12288):
    return [Card(number, uuid(number), "Test GPU", mib) for number in range(count)]


def host(environ=None, *, gpus=0, cpus=8, root=os.devnull, **options):
    """With `gpus=None` there are four cards, and no NVML to show them."""
    described = Host(
        environ or {}, allowed_cpus=list(range(cpus)) if isinstance(cpus, int) else cpus, root=str(root), **options
    )
    found = cards(gpus) if isinstance(gpus, int) else gpus
    described.driver = Driver(found, "" if found else "no card here")
    described.cuda_count = len(mask.allowed(described.environ.get(mask.VARIABLE), cards(4)))
    described.interpreter = Interpreter("python", f"{root}/venv", [f"{root}/venv/site"])
    return described


def plan(profile, environ=None, **options):
    return make_plan(Context(loader.load(profile, None, environ or {})[0], host(environ, **options)))
