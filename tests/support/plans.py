"""Loads and plans in this process, for a host that is described and not probed."""

import os
from pathlib import Path

import pytest

from tfconf import TfconfError
from tfconf.host import cpus as host_cpus
from tfconf.host import installed, launchers, mask
from tfconf.host.libraries import Files
from tfconf.host.machine import Machine, memory_limit_mib
from tfconf.host.nvml import Card, Driver
from tfconf.host.programs import Interpreter
from tfconf.plan.context import Context
from tfconf.plan.placement import Placement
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


def card(number=0, mib=12288, **traits):
    return Card(number, uuid(number), "Test GPU", mib, capability=(8, 0))._replace(**traits)


def cards(count, mib=12288):
    return [card(number, mib) for number in range(count)]


def machine(environ, *, gpus=0, cpus=8, root=os.devnull, platform="linux", **facts):
    """Its files lie under `root`. With `gpus=None` there are four cards, and no NVML to show them."""
    found, root = cards(gpus) if isinstance(gpus, int) else gpus, str(root)
    described = Machine(host_cpus.topology(root, list(range(cpus)) if isinstance(cpus, int) else cpus))
    usual = {
        "files": Files(environ, platform, root),
        "platform": platform,
        "quota": host_cpus.quota(root),
        "ram_limit_mib": memory_limit_mib(root),
        "driver": Driver(found, "" if found else "no card here"),
        "cuda_count": len(mask.allowed(environ.get(mask.VARIABLE), cards(4))),
        "python": Interpreter("python", f"{root}/venv", [f"{root}/venv/site"]),
        "tensorflow": installed.tensorflow([f"{root}/venv/site"]),
    }
    assert facts.keys() <= vars(Machine).keys() | vars(described).keys()
    vars(described).update(usual | facts)
    return described


def placement(environ, described):
    try:
        worker = launchers.detect(environ)
    except TfconfError as error:
        return Placement(fault=str(error))
    root = described.files.root
    placed = Placement(worker, batch_job=launchers.batch_job(environ, worker, described.cpus, root))
    return placed._replace(cpu_share=launchers.cpu_share(worker, environ, described.cpus, root)) if worker else placed


def context(profile, environ=None, seats=(), **options):
    environ = environ or {}
    described = machine(environ, **options)
    placed = placement(environ, described)._replace(seats=seats, is_assigned=bool(seats))
    return Context(loader.load(profile, None, environ)[0], described, placed, environ)


def plan(profile, environ=None, **options):
    return make_plan(context(profile, environ, **options))
