"""Primitives with side effects. Each takes place once, even if the code around it has to be run again."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from tensorlite.core.errors import describe
from tensorlite.core.modes import current
from tensorlite.core.primitive import Primitive
from tensorlite.core.program import Program


class _Performed(NamedTuple):
    effect: Effect
    call: str
    result: Any


_TO_REPLAY: ContextVar[tuple[_Performed, ...]] = ContextVar("tensorlite.to_replay", default=())
"""The effects of an abandoned `Attempt` that the next run of its code has not reached yet."""
_LOG: ContextVar[list[_Performed] | None] = ContextVar("tensorlite.effect_log", default=None)
"""The effects of the present `Attempt`."""

REMOTE_LEAF: dict[str, Any] = {}
"""The params of a leaf that stands for leaves outside this process. Every backward pass goes on to it."""


class Effect(Primitive):
    """A primitive such as sending a message. It is never dropped, merged or reordered, nor run ahead of a check.

    `act(*arrays, device, **params)` is its kernel on every device. That must not raise ArithmeticError, LookupError
    or ValueError, which callers answer by trying again. Its derivative is one rule for all operands.
    """

    def __init__(self, name: str, operands: str, act: Callable[..., Any], **rules: Any) -> None:
        self._act = act
        reason = "it acts once for each call, so vmap refuses it"
        super().__init__(name, operands, kernel=lambda library: self._perform, batch=reason, fallible=True, **rules)

    def _perform(self, *arrays: Any, **params: Any) -> Any:
        to_replay, log = _TO_REPLAY.get(), _LOG.get()
        if not to_replay and log is None:
            return self._act(*arrays, **params)
        call = f"{self}({', '.join([*map(describe, arrays), repr(params)])})"
        if performed := next((performed for performed in to_replay if performed.effect is self), None):
            _TO_REPLAY.set(tuple([other for other in to_replay if other is not performed]))
            if performed.call != call:
                raise RuntimeError(
                    f"rounding made a branch go two ways: {performed.call} has run, and now {call} is due"
                )
        else:
            performed = _Performed(self, call, self._act(*arrays, **params))
        recorder = current().recorder
        if log is not None and not (recorder and recorder.rejection):  # Such a recording is final, and may be long.
            log.append(performed)
        return performed.result


class Attempt:
    """A block whose code may have to run again. If it is abandoned, the next run reuses its effects' results."""

    def __enter__(self) -> Attempt:
        self._performed: list[_Performed] = []
        self._token = _LOG.set(self._performed)
        return self

    def abandon(self) -> None:
        _TO_REPLAY.set((*self._performed, *_TO_REPLAY.get()))
        self._performed.clear()

    def __exit__(self, *error: object) -> None:
        _LOG.reset(self._token)
        if (outer := _LOG.get()) is not None:
            outer += self._performed


def has_effects(program: Program) -> bool:
    return any(type(instruction.primitive) is Effect for instruction in program.instructions)
