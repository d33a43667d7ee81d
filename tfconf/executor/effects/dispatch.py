"""From each step and probe to the code that carries it out. mypy checks that none is missing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping

from ..._records import NamedTuple
from ...plan import probes, steps
from .. import keras_internals
from ..live import Live
from . import cluster, data, gpus, logs, memory, noise, preload, runtime, threads
from .reading import Reading


class Process(NamedTuple):
    """What a step may use."""

    live: Live
    modules: Mapping[str, str]
    script_wins: bool
    print_report: Callable[[], None]
    write_record: Callable[[str], None]


def surround(step: steps.SurroundingStep) -> contextlib.AbstractContextManager[None]:
    match step:
        case steps.FilterNoise(no_driver):
            return noise.filtered(no_driver)
        case steps.ImportFast():
            return runtime.fast_import()


def perform(step: steps.PythonStep, process: Process) -> None:
    live = process.live
    match step:
        case steps.LoadLibrary():
            preload.load(step)
        case steps.LoadOps(path):
            preload.load_ops(live, path)
        case steps.ExtendPythonPath(folders):
            preload.extend_python_path(folders)
        case steps.SetThreads(pool, count):
            threads.set_pool(live, pool, count)
        case steps.ResizeBlas(count):
            threads.resize_blas(process.modules, count)
        case steps.SetDataThreads(pool_size, budget):
            data.set_threads(pool_size, budget)
        case steps.SetDataRam(mib):
            data.set_ram(mib)
        case steps.HideGpus():
            gpus.show_only(live, [])
        case steps.ShowGpus(uuids):
            gpus.show_only(live, uuids)
        case steps.SetGrowth(on):
            memory.set_growth(live, on)
        case steps.LimitGpus(mib_per_card):
            memory.set_limits(live, mib_per_card)
        case steps.SetLogLevel(level):
            logs.set_level(live, level)
        case steps.PrintReport():
            process.print_report()
        case steps.WriteRecord(folder):
            process.write_record(folder)
        case steps.SetSwitch(switch, on):
            runtime.set_switch(live, switch, on)
        case steps.SplitCpu(devices):
            runtime.split_cpu(live, devices)
        case steps.SetSeed(seed):
            runtime.set_seed(live, seed)
        case steps.SetDeterminism(on):
            runtime.set_determinism(live, on)
        case steps.SetPrecision(policy):
            keras_internals.keep_policy(policy)
        case steps.SetInterrupt(how):
            runtime.set_interrupt(how, process.script_wins)
        case steps.Connect(server):
            cluster.connect(live.tf, server)


def read(probe: probes.Probe, process: Process) -> Reading:
    """Raises NotImplementedError where it cannot be read."""
    live = process.live
    match probe:
        case probes.ReadThreads(pool):
            return threads.read_pool(live, pool)
        case probes.ReadBlas():
            return threads.read_blas(process.modules)
        case probes.ReadAffinity():
            return threads.read_affinity()
        case probes.ReadGpus(ordered):
            return gpus.read_visible(live, ordered)
        case probes.ReadHasGpu():
            return gpus.read_has_gpu(live)
        case probes.ReadGrowth():
            return memory.read_growth(live)
        case probes.ReadGpuAllocator():
            return memory.read_allocator(live)
        case probes.ReadLimits(is_split):
            return memory.read_limits(live, is_split)
        case probes.ReadLogLevel(wanted):
            return logs.read_level(live, wanted)
        case probes.ReadLoaded(files):
            return preload.read_loaded(files)
        case probes.ReadMalloc(variable, wanted):
            return preload.read_malloc(live, variable, wanted)
        case probes.ReadSwitch(switch):
            return runtime.read_switch(live, switch)
        case probes.ReadCpuDevices():
            return runtime.read_cpu_devices(live)
        case probes.ReadSeed():
            return runtime.read_seed()
        case probes.ReadDeterminism():
            return runtime.read_determinism()
        case probes.ReadPrecision():
            return runtime.read_precision()
        case probes.ReadOneDnn():
            return runtime.read_onednn()
        case probes.ReadInterrupt():
            return runtime.read_interrupt()
        case probes.ReadServer(server):
            return cluster.read_server(live, server)
