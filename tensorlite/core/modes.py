"""The modes that change what `apply` does, held per thread and per task."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from tensorlite.core.locks import ACCUMULATORS, has_accumulators

if TYPE_CHECKING:
    from tensorlite.core.device import Device

P = ParamSpec("P")
R = TypeVar("R")


class Mode:
    """Whether the tape runs, who records, where new arrays go, what layers compute in and which scopes are open.

    `scope` holds the names from the outermost in. It is None while nobody cares for them, and then Modules open
    none. Each mode remembers the one that it replaced.
    """

    __slots__ = ("autocast", "device", "outer", "recorder", "scope", "taping")
    on_batches = False

    def __init__(
        self, taping: bool, recorder: Any, device: Device | None, autocast: Any, scope: Any, outer: Any
    ) -> None:
        self.taping = taping
        self.recorder = recorder
        self.device = device
        self.autocast = autocast
        self.scope: tuple[str, ...] | None = scope
        self.outer = outer


_MODE = ContextVar("tensorlite.mode", default=Mode(True, None, None, None, None, None))  # noqa: B039 (it never changes)
current, restore = _MODE.get, _MODE.set


def prevent_recording(reason: str) -> None:
    """Tell any recorder why its program cannot stand in for the running function, which `jit` then runs eagerly."""
    if (recorder := current().recorder) is not None:
        recorder.reject(reason)


class using:
    """A block in which some fields of the mode differ. It holds no state, so threads can share one."""

    __slots__ = ("autocast", "device", "recorder", "scope", "taping")

    def __init__(
        self, *, taping: Any = ..., recorder: Any = ..., device: Any = ..., autocast: Any = ..., scope: Any = ...
    ) -> None:
        self.scope = scope
        self.taping = taping
        self.recorder = recorder
        self.device = device
        self.autocast = autocast

    def __enter__(self) -> None:
        mode = current()
        taping = mode.taping if self.taping is ... else self.taping
        recorder = mode.recorder if self.recorder is ... else self.recorder
        device = mode.device if self.device is ... else self.device
        autocast = mode.autocast if self.autocast is ... else self.autocast
        try:
            _MODE.set(Mode(taping, recorder, device, autocast, mode.scope if self.scope is ... else self.scope, mode))
        except KeyboardInterrupt:  # It comes just after the call, and then no `__exit__` would.
            _MODE.set(mode)
            raise

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        _MODE.set(current().outer)


TAPED, UNTAPED = using(taping=True), using(taping=False)


class _BatchMode(Mode):
    __slots__ = ()
    on_batches = True


def on_whole_batches(function: Callable[..., R], *args: Any) -> R:
    """Call a function for `vmap`: with no tape and no recorder, but free to take a device's shortcuts."""
    mode = current()
    try:
        _MODE.set(_BatchMode(False, None, mode.device, mode.autocast, mode.scope, mode))
        return function(*args)
    finally:
        _MODE.set(mode)


def restores_mode(function: Callable[P, R]) -> Callable[P, R]:
    """Put the mode and the lock back after a call, even if Ctrl-C comes just as a block within is entered or left."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        mode, had_lock = current(), has_accumulators()
        try:
            return function(*args, **kwargs)
        except KeyboardInterrupt:
            while has_accumulators() and not had_lock:
                ACCUMULATORS.release()
            raise
        finally:
            _MODE.set(mode)

    return call


class no_grad(using):
    """Keep operations off the tape, as a `with` block or as a decorator, with or without brackets."""

    __slots__ = ()

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)

    def __init__(self) -> None:
        super().__init__(taping=False)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def untaped(*args: P.args, **kwargs: P.kwargs) -> R:
            with UNTAPED:
                return function(*args, **kwargs)

        return untaped
