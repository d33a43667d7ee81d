"""Calls the session at the moments when TensorFlow lists its devices, makes them, or is forked."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Protocol

from .._timeline import Phase
from . import internals, keras_internals
from .boot import _tfconf_hook
from .internals import Config
from .live import Live, Maker


class Watched(Protocol):
    def guard(self) -> contextlib.AbstractContextManager[object]: ...
    def surrounded(self, phase: Phase) -> contextlib.AbstractContextManager[object]: ...
    def catch_up(self) -> None: ...
    def before_listing(self) -> None: ...
    def before_start(self, maker: Maker, theirs: Config) -> Config: ...
    def after_start(self) -> None: ...
    def settle(self) -> None: ...


def watch(session: Watched, live: Live) -> None:
    """Once TensorFlow is imported."""

    def after_keras_import() -> None:
        with session.guard():
            keras_internals.extend_policy()  # tf_keras may come long after TensorFlow
            session.catch_up()

    @contextlib.contextmanager
    def listing() -> Iterator[None]:
        with session.guard():
            session.before_listing()
        with session.surrounded(Phase.LISTING):
            yield
        with session.guard():
            session.catch_up()

    @contextlib.contextmanager
    def starting(maker: Maker, theirs: Config = None) -> Iterator[Config]:
        with session.guard():
            live.tf.config.list_physical_devices()
            config = session.before_start(maker, theirs)
        with live.starting(maker, config):
            yield config
        with session.guard():
            session.after_start()

    @contextlib.contextmanager
    def first_op_after_fork() -> Iterator[None]:
        with session.guard():
            session.settle()
        yield

    def after_fork() -> None:
        """The child of a running TensorFlow starts nothing, so it is met at its first op."""
        internals.renew_lock()
        if internals.eager_has_started():
            internals.around_first(internals.RUNTIME, first_op_after_fork)

    _tfconf_hook.watcher().on_settled = after_keras_import
    if not internals.can_wait():
        return
    if live.phase() < Phase.LISTED:
        internals.around_first(internals.LISTING, listing)
    if not internals.eager_has_started():
        internals.around_first(internals.RUNTIME, functools.partial(starting, Maker.EAGER))
    makers = Maker.DEVICE_LIST, Maker.SESSION, Maker.SERVER
    internals.around_other_starts(*(functools.partial(starting, maker) for maker in makers))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=after_fork)
