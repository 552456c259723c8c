"""The modes that change what `apply` does, held per thread and per task."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

if TYPE_CHECKING:
    from tensorlite.core.device import Device

P = ParamSpec("P")
R = TypeVar("R")


class Mode:
    """Whether the tape runs, who records, and where new arrays go. Each remembers the one it replaced."""

    __slots__ = ("device", "outer", "recorder", "taping")

    def __init__(self, taping: bool, recorder: Any, device: Device | None, outer: Mode | None) -> None:
        self.taping = taping
        self.recorder = recorder
        self.device = device
        self.outer = outer


_MODE = ContextVar("tensorlite.mode", default=Mode(True, None, None, None))  # noqa: B039 (a Mode is never changed)
current = _MODE.get


class using:
    """A block in which some fields of the mode differ. It holds no state, so threads can share one."""

    __slots__ = ("changes",)

    def __init__(self, **changes: Any) -> None:
        self.changes = changes

    def __enter__(self) -> None:
        mode, get = current(), self.changes.get
        _MODE.set(Mode(get("taping", mode.taping), get("recorder", mode.recorder), get("device", mode.device), mode))

    def __exit__(self, *error: object) -> None:
        outer = current().outer
        assert outer is not None
        _MODE.set(outer)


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
            with _UNTAPED:
                return function(*args, **kwargs)

        return untaped


_UNTAPED = using(taping=False)
