"""A Session, a Server and list_local_devices() know nothing of tf.config. So the plan is added to their own config."""

from __future__ import annotations

from ...plan import steps
from ...plan.planner import Plan
from .. import internals
from ..internals import Config
from ..live import Live


def with_plan(theirs: Config, plan: Plan, live: Live) -> Config:
    """A copy, in which only what the caller left unset is filled. Threads and growth hold through their variables."""
    ours = internals.eager_config()
    config = type(ours)()
    config.MergeFrom(theirs or type(ours)())
    if plan.steps(steps.SplitCpu) and "CPU" not in config.device_count:
        config.device_count["CPU"] = ours.device_count["CPU"]
    switches = {step.switch for step in plan.steps(steps.SetSwitch)}
    if "soft_placement" in switches:
        config.allow_soft_placement |= ours.allow_soft_placement
    if "device_placement" in switches:
        config.log_device_placement |= ours.log_device_placement
    if "xla" in switches and not config.graph_options.optimizer_options.global_jit_level:
        config.graph_options.optimizer_options.global_jit_level = ours.graph_options.optimizer_options.global_jit_level
    hides = any(isinstance(item.step, steps.HideGpus | steps.ShowGpus) for _, item in plan.schedule())
    if hides and not config.gpu_options.visible_device_list:
        _use_only(live.gpu_places(ours)[: config.device_count.get("GPU")], config)
    if plan.steps(steps.LimitGpus):
        _add_limits(ours, config, live)
    return config


def _use_only(places: list[int], config: Config) -> None:
    config.gpu_options.visible_device_list = ",".join(map(str, places))
    if not places:
        config.device_count["GPU"] = 0


def _add_limits(ours: Config, config: Config, live: Live) -> None:
    options = config.gpu_options
    limits = dict(zip(live.gpu_places(ours), ours.gpu_options.experimental.virtual_devices, strict=False))
    if options.per_process_gpu_memory_fraction or options.experimental.virtual_devices:
        return
    if not options.visible_device_list:
        _use_only(list(limits)[: config.device_count.get("GPU")], config)
    places = live.gpu_places(config)
    if places and limits.keys() >= set(places):
        _use_only(places, config)
        options.experimental.virtual_devices.extend(limits[place] for place in places)
