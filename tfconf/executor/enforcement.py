"""Lets a script ask for less memory and fewer threads than an enforced setting gives, but not for more.

TensorFlow makes all devices and pools from a ConfigProto and a few variables. So those are lowered, and no setter is
patched.
"""

import os
from collections import Counter
from collections.abc import Callable, Mapping

from .._errors import TfconfError
from .._text import shown
from ..plan.context import Context
from ..plan.decision import SOMEONE, Decision, Outcome, Status
from ..plan.keys import gpus, memory, threads
from ..plan.registry import ask
from ..profile import variables
from ..profile.setting import Settings, memory_key
from ..tf import callers, context_edits, environment, tensorflow_internals
from ..tf.state import TensorFlowState
from ..tf.tensorflow_internals import Config
from .message import Handoff
from .steps import Executor


def _guarded_variables(settings: Settings) -> dict[str, str]:
    """Return each variable that could lift an enforced setting, with that setting's key."""
    guarded = {variables.POOLS[pool]: f"threads.{pool}" for pool in threads.enforced_pools(settings)}
    return guarded | dict.fromkeys([variables.ALLOCATOR] if memory.is_enforced(settings) else [], memory_key(settings))


class Enforcer:
    """Holds each start of TensorFlow to the enforced settings of the executor's plan, and notes who asked otherwise."""

    def __init__(self, state: TensorFlowState, executor: Executor, context: Callable[[], Context]) -> None:
        self._state, self._executor, self._context = state, executor, context
        self._requests: dict[tuple[str, str], str] = {}  # A key and what was asked of it map to who asked first.
        self._threads_by_variable: dict[str, int] = {}
        self._allocators: dict[str, tuple[int, int]] = {}  # Each logical GPU has its card's place here, and its MiB.
        context_edits.config_filters.append(self.lower)

    def _decision(self, key: str) -> Decision | None:
        decision = self._executor.plan.decisions.get(key)
        return decision if decision and not decision.status else None

    def _most_threads(self) -> dict[str, int]:
        pools = threads.enforced_pools(self._executor.plan.settings)
        return {pool: decision.value for pool in pools if (decision := self._decision(f"threads.{pool}"))}

    @property
    def _memory_key(self) -> str:
        return memory_key(self._executor.plan.settings)

    def _most_mib(self) -> list[int]:
        """Return the enforced limit of each listed card. One that the plan leaves out gets the smallest."""
        decision = self._decision(self._memory_key)
        if not (memory.is_enforced(self._executor.plan.settings) and decision and decision.gpu_mib):
            return []
        planned = dict(zip(self._context().cards or [], decision.gpu_mib, strict=False))
        return [planned.get(card, min(decision.gpu_mib)) for card in self._state.cards or []]

    # Variables.

    def undo_parents_variables(self, settings: Settings, outer: Handoff) -> Settings:
        """Return the settings without what the job's earlier processes have laid over the enforced ones."""
        settings, guarded = dict(settings), _guarded_variables(outer.settings)
        for name in guarded:
            key = variables.LAYER[name]
            if key in settings and settings[key].source == name:
                del settings[key]
                settings |= {key: outer.settings[key]} if key in outer.settings else {}
        self._take_back(guarded, outer.inputs | {name: written for name, (_, written) in outer.variables.items()})
        return settings

    def take_back_variables(self, settings: Settings) -> None:
        """Note and undo the script's changes to the guarded variables, so that they override no setting."""
        self._take_back(_guarded_variables(settings), self._state.environment.as_we_left_it)

    def _take_back(self, guarded: Mapping[str, str], before: Mapping[str, str | None]) -> None:
        for name, key in guarded.items():
            text = os.environ.get(name)
            if text == before.get(name) or (name == variables.ALLOCATOR and text not in memory.IGNORING_LIMITS):
                continue
            self._put(name, before.get(name))
            if name == variables.ALLOCATOR:
                self._requests[key, f"{name}={text}"] = SOMEONE
            elif count := variables.TABLE[name].parse(text or ""):
                self._threads_by_variable[key.removeprefix("threads.")] = count
                self._requests[key, f"{name}={count}"] = SOMEONE

    def pass_on_variables(self) -> None:
        """Set the counts that the script has asked for, as far as they are allowed, for its child processes."""
        for pool, most in self._most_threads().items():
            if pool in self._threads_by_variable:
                self._put(variables.POOLS[pool], str(min(most, self._threads_by_variable[pool])))

    def _put(self, name: str, text: str | None) -> None:
        environment.put(name, text)
        ours = self._state.environment
        ours.as_we_left_it = environment.overlaid(ours.as_we_left_it, {name: text})

    # Configs.

    def lower(self, config: Config) -> None:
        """Bring a config within the enforced settings. A split stays as it is, for `admit` to judge."""
        self._lower_threads(config)
        self._lower_memory(config)

    def _lower_threads(self, config: Config) -> None:
        for pool, most in self._most_threads().items():
            field = f"{pool}_parallelism_threads"
            asked = getattr(config, field)
            if asked in (0, most):  # No call has chosen a count, so a variable may.
                asked = self._threads_by_variable.get(pool, most)
            setattr(config, field, min(asked, most))
            for own_pool in config.session_inter_op_thread_pool if pool == "inter_op" else []:
                own_pool.num_threads = min(own_pool.num_threads, most)

    def _lower_memory(self, config: Config) -> None:
        most_mib = self._most_mib()
        asked_mib = self._sizes_in(config) if most_mib else {}
        if not asked_mib:
            return
        options = config.gpu_options
        if not options.experimental.virtual_devices:
            gpus.use_only(list(asked_mib), config)
            for _ in asked_mib:
                options.experimental.virtual_devices.add()
        for card, (place, sizes) in zip(options.experimental.virtual_devices, asked_mib.items(), strict=False):
            if len(sizes) <= 1:
                card.memory_limit_mb[:] = [min([*sizes, most_mib[place]])]
        options.ClearField("per_process_gpu_memory_fraction")
        options.experimental.ClearField("use_cuda_malloc_async")

    def _sizes_in(self, config: Config) -> dict[int, list[int]]:
        """Return the MiB of each logical GPU that a config asks for, by its card's place. Unlimited cards have none."""
        options, cards = config.gpu_options, self._state.cards or []
        divided, sizes = options.experimental.virtual_devices, {}
        for number, place in enumerate(self._state.gpu_places(config)[: len(divided) or None]):
            if not 0 <= place < len(cards):
                return {}  # TensorFlow refuses such a config, in its own words.
            total = cards[place].cuda_total_mib or cards[place].total_mib or 0
            by_fraction = int(options.per_process_gpu_memory_fraction * total)
            # A negative size must not make room for the other parts of a split, so it counts as the whole card.
            by_size = [int(mib) if mib >= 0 else total for mib in divided[number].memory_limit_mb] if divided else []
            sizes[place] = by_size or ([by_fraction] if by_fraction > 0 else [])
        return sizes

    def note_requests(self, callers_config: Config) -> None:
        """Note what tf.config has been asked for, and what the caller of a Session or the like asks for."""
        if not self._most_threads() and not self._most_mib():
            return
        eager = context_edits.unfiltered_config(tensorflow_internals.context())
        for key, request in self._requests_in(eager).items():
            self._requests.setdefault((key, request), self._state.calls.places.get(key) or SOMEONE)
        if callers_config is not None and callers_config != tensorflow_internals.eager_config():
            for key, request in self._requests_in(callers_config).items():
                self._requests.setdefault((key, request), callers.place() or SOMEONE)

    def _requests_in(self, config: Config) -> dict[str, str]:
        requests = {}
        for pool, most in self._most_threads().items():
            counts = [getattr(config, f"{pool}_parallelism_threads")]
            counts += [one.num_threads for one in config.session_inter_op_thread_pool if pool == "inter_op"]
            if others := [count for count in counts if count not in (0, most)]:
                requests[f"threads.{pool}"] = shown(max(others))
        most_mib = self._most_mib()
        for place, sizes in self._sizes_in(config).items() if most_mib else []:
            if config.gpu_options.experimental.use_cuda_malloc_async:
                requests[self._memory_key] = "use_cuda_malloc_async"
            elif sizes and sum(sizes) != most_mib[place]:
                requests[self._memory_key] = f"{' + '.join(map(str, sizes))} MiB"
        return requests

    def admit(self, config: Config) -> None:
        """Refuse a config whose logical GPUs pass a card's limit. Those of earlier starts keep their sizes."""
        if not (most_mib := self._most_mib()):
            return
        in_order = [(place, mib) for place, sizes in self._sizes_in(config).items() for mib in sizes]
        allocators = {f"/device:GPU:{number}": one for number, one in enumerate(in_order)} | self._allocators
        for place, mib in self._mib_by_place(allocators).items():
            if mib > most_mib[place]:
                key, card = self._memory_key, (self._state.cards or [])[place]
                cause = (
                    f"{self._state.calls.places.get(key) or SOMEONE} splits card {card.number} into {mib} MiB in all"
                )
                message = f"{cause}, and {most_mib[place]} MiB is enforced; make the parts smaller, or raise the limit"
                raise TfconfError(self._executor.plan.settings[key].problem(key, message))
        self._allocators = allocators

    def _mib_by_place(self, allocators: Mapping[str, tuple[int, int]]) -> Counter[int]:
        """Add up each card's logical GPUs, by their real limits once those are measured."""
        totals = Counter[int]()
        for name, (place, mib) in allocators.items():
            totals[place] += self._state.real_limits.get(name, mib)
        return totals

    # Outcomes.

    def allows(self, key: str, actual: object) -> bool:
        """Return whether a key is enforced, and what TensorFlow has stays within it."""
        if key == self._memory_key and (most_mib := self._most_mib()):
            totals = self._mib_by_place(self._allocators)
            return bool(totals) and all(mib <= most_mib[place] for place, mib in totals.items())
        most = self._most_threads().get(key.removeprefix("threads."))
        return bool(most and isinstance(actual, int) and actual <= most)

    def explained(self, key: str, outcome: Outcome) -> Outcome:
        """Return an outcome with the script's request, and as in effect if the script has only asked for less."""
        decision = self._decision(key)
        if not decision or not self.allows(key, outcome.actual):
            return outcome
        if outcome.status is Status.OVERRIDDEN:
            reading = ask(key, decision.reader, self._state)
            status = Status.OBSERVED if reading and reading.is_evidence else Status.SET
            outcome = outcome._replace(status=status, reason=decision.reason)
        requests = [f"{who} asked for {what}" for (name, what), who in self._requests.items() if name == key]
        enforced = ", and ".join(["enforced", *requests])
        return outcome._replace(reason="; ".join(filter(None, [outcome.reason, enforced])))
