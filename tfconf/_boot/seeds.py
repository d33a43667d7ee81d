"""Seeds Python's and NumPy's global generators unless the program has, and gives each worker a stream of its own.

A script may seed before it imports TensorFlow, and a worker may never import it. So this runs from Python's start.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PYTHON, NUMPY = "random", "numpy.random"
# Each module saves and restores its generator through these functions.
STATE_FUNCTIONS = {PYTHON: ("getstate", "setstate"), NUMPY: ("get_state", "set_state")}
_NO_NUMBER = "its own"


class Seeds:
    """The profile's seed, this process's stream, and the seeds that the program has chosen."""

    def __init__(self) -> None:
        self.of_profile: int | None = None
        self.stream = ""  # It is empty in a process that is not a worker.
        self.own: dict[str, object] = {}  # The program has given these modules these seeds.
        self.own_place: str | None = None
        # Before it was watched, `random` had given at least this many words, from a seed that cannot be found.
        self.unexplained_words = 0
        self.given: dict[str, int] = {}  # We have given these modules these seeds.
        self.on_new_stream: Callable[[], None] | None = None
        self.is_muted = False  # While this is set, calls of the modules' `seed` do nothing.
        self.uses_stream = True
        self._is_started = False
        self._seeders: dict[str, Callable[[int], None]] = {}
        self._saved: dict[str, tuple[object, object]] = {}  # Each module's latest saved state, with its own seed then.
        self._workers_started = self._generators_made = 0

    def start(self) -> None:
        """Watch the generators, and count forks. A second call does nothing."""
        if self._is_started:
            return
        self._is_started = True
        if processes := sys.modules.get("multiprocessing.process"):  # A worker may apply a profile by itself.
            self.stream = self.stream or "".join(f"/{number}" for number in processes.current_process()._identity)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self.count_worker, after_in_child=lambda: self._enter(self.latest_stream()))
        for name in STATE_FUNCTIONS.keys() & sys.modules.keys():
            self.watch(name, is_new=False)

    def in_effect(self) -> int | None:
        """Return the profile's seed, or in a worker one that is derived from it."""
        if self.of_profile is None or not (self.stream and self.uses_stream):
            return self.of_profile
        return _bits(f"{self.of_profile}{self.stream}", 32)

    def give(self) -> None:
        """Seed each imported generator that the program has not seeded, and that does not have this seed yet."""
        seed = self.in_effect()
        for name, seeder in self._seeders.items():
            if seed is not None and name not in self.own and self.given.get(name) != seed:
                self.given[name] = seed
                seeder(seed)

    # Workers.

    def count_worker(self) -> None:
        self._workers_started += 1

    def latest_stream(self) -> str:
        """Return the stream of the latest worker. The program's seeds are part of it, so that a sweep varies it."""
        return f"{self.stream}/{self._workers_started}{sorted(self.own.items())}"

    def become_spawned_worker(self, seed: int | None, stream: str) -> None:
        """Take what the parent has sent. A fork server may have passed on a seed already."""
        self.start()
        if seed is not None:
            self.of_profile = seed
        self._enter(stream)
        self._seed_worker()

    def _enter(self, stream: str) -> None:
        self.stream, self.uses_stream, self._workers_started, self._generators_made = stream, True, 0, 0

    def _seed_worker(self) -> None:
        self.give()
        if self.on_new_stream:
            self.on_new_stream()

    def _after_python_has_reseeded_a_fork(self) -> None:
        self.own.pop(PYTHON, None)
        self.unexplained_words = 0
        self._seed_worker()

    # The program's own calls.

    def watch(self, name: str, *, is_new: bool = True) -> None:
        """Note the calls that seed an imported module's generator, and seed it if the seed is known."""
        module, (getter, setter) = sys.modules[name], STATE_FUNCTIONS[name]
        if not self._is_started or name in self._seeders or not hasattr(module, getter):
            return  # The last holds for a file of the program's that is called random.py.
        if not is_new:
            earlier = _earlier_numpy_seed(module) if name == NUMPY else self._earlier_python_seed(module)
            if earlier is not None:
                self.own[name] = earlier
        self._seeders[name] = module.seed
        for function, replacement in (("seed", self._seed), (getter, self._save), (setter, self._restore)):
            _wrap(module, function, replacement)
        if name == NUMPY:
            module.bit_generator.randbits = self._entropy
        elif hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_python_has_reseeded_a_fork)
        self.give()

    def _earlier_python_seed(self, module: Any) -> object:
        """Return the seed that `random` got before it was watched, if one can be found."""
        from . import twister

        *words, position = module.getstate()[1]
        is_unused = twister.is_unused(words, position)
        if key := twister.find_key(words, blocks=1 if is_unused else twister.BLOCKS_SEARCHED):
            return key.pop() if len(key) == 1 else _NO_NUMBER
        self.unexplained_words = 0 if is_unused else position
        return None

    def _seed(self, name: str, call: Callable[[], object], seed: Any) -> object:
        if self.is_muted:
            return None
        result = call()
        self.given.pop(name, None)
        is_number = isinstance(seed, int) or getattr(seed, "shape", None) == ()
        self._note(name, None if seed is None else int(seed) if is_number else _NO_NUMBER)
        return result

    def _save(self, name: str, call: Callable[[], object], _: object) -> object:
        self._saved[name] = call(), self.own.get(name)
        return self._saved[name][0]

    def _restore(self, name: str, call: Callable[[], object], state: object) -> object:
        """Restore a state. A library that only borrows a generator, and puts it back as it was, has not seeded it."""
        result, (saved, own_then) = call(), self._saved.get(name, (None, None))
        self._note(name, own_then if state is saved else _NO_NUMBER)
        return result

    def _note(self, name: str, seed: object) -> None:
        if seed is None:
            self.own.pop(name, None)
        else:
            self.own[name] = seed
            self.own_place = __import__("tfconf.tf.callers", fromlist=["place"]).place()

    def _entropy(self, bits: int) -> int:
        """Return what NumPy seeds a new generator with when it is given no seed, as in `default_rng()`."""
        if self.of_profile is None:
            return int(sys.modules[PYTHON].SystemRandom().getrandbits(bits))
        self._generators_made += 1
        return _bits(f"{self.in_effect()} {sorted(self.own.items())} {self._generators_made}", bits)


def _bits(text: str, bits: int) -> int:
    """Return a number that depends on the text alone."""
    import random

    return random.Random(text).getrandbits(bits)


def _wrap(module: Any, function: str, replacement: Callable[[str, Callable[[], object], Any], object]) -> None:
    """Pass a function's calls to `replacement`, with the module's name, the call to make, and its first argument."""
    original = getattr(module, function)

    def wrapper(*args: Any, **kwargs: Any) -> object:
        first = next(iter([*args, *kwargs.values()]), None)
        return replacement(module.__name__, lambda: original(*args, **kwargs), first)

    # Pickle finds a function by these names, as when it is a pool's initializer.
    wrapper.__module__, wrapper.__name__, wrapper.__qualname__ = module.__name__, function, function
    wrapper.__doc__, vars(wrapper)["__wrapped__"] = original.__doc__, original
    setattr(module, function, wrapper)


def _earlier_numpy_seed(module: Any) -> object:
    """Return the seed that NumPy got before it was watched. Seeding drops the generator's seed sequence."""
    if module.mtrand._rand._bit_generator._seed_seq is not None:
        return None
    words = module.get_state()[1]
    return int(words[0]) if module.RandomState(words[0]).get_state()[1][1] == words[1] else _NO_NUMBER


seeds = Seeds()
