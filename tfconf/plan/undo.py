"""How a step that has run is taken back. Variables and affinity need no step: each plan states them whole."""

from __future__ import annotations

from . import steps

Lasting = steps.LoadLibrary | steps.LoadOps | steps.ExtendPythonPath | steps.Connect


def opposite(step: steps.Step) -> steps.PythonStep | None:
    """None where nothing is left in force, or where it is `Lasting`."""
    if isinstance(step, steps.SetThreads):
        return steps.SetThreads(step.pool, 0)
    if isinstance(step, steps.SetSwitch):
        return steps.SetSwitch(step.switch, None)
    return _OPPOSITES.get(type(step))


_OPPOSITES: dict[type, steps.PythonStep] = {
    steps.ResizeBlas: steps.ResizeBlas(None),
    steps.SetDataThreads: steps.SetDataThreads(None, None),
    steps.SetDataRam: steps.SetDataRam(None),
    steps.HideGpus: steps.ShowGpus(None),
    steps.ShowGpus: steps.ShowGpus(None),
    steps.SetGrowth: steps.SetGrowth(False),
    steps.LimitGpus: steps.LimitGpus(None),
    steps.SetLogLevel: steps.SetLogLevel(None),
    steps.SplitCpu: steps.SplitCpu(1),
    steps.SetSeed: steps.SetSeed(None),
    steps.SetDeterminism: steps.SetDeterminism(False),
    steps.SetPrecision: steps.SetPrecision(None),
    steps.SetInterrupt: steps.SetInterrupt("python"),
}
