"""Primitives that act on the world, and how each acts just once although the code around it may be run again."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from tensorlite.core.errors import describe
from tensorlite.core.modes import current
from tensorlite.core.primitive import Primitive
from tensorlite.core.program import Program


class _Deed(NamedTuple):
    effect: Effect
    call: str
    result: Any


_OWED: ContextVar[tuple[_Deed, ...]] = ContextVar("tensorlite.owed", default=())
"""What an abandoned attempt has done already, and the next run of the same code has yet to come to."""
_KEPT: ContextVar[list[_Deed] | None] = ContextVar("tensorlite.kept", default=None)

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
        owed, kept = _OWED.get(), _KEPT.get()
        if not owed and kept is None:
            return self._act(*arrays, **params)
        call = f"{self}({', '.join([*map(describe, arrays), repr(params)])})"
        if deed := next((deed for deed in owed if deed.effect is self), None):
            _OWED.set(tuple([other for other in owed if other is not deed]))
            if deed.call != call:
                raise RuntimeError(f"rounding made a branch go two ways: {deed.call} has run, and now {call} is due")
        else:
            deed = _Deed(self, call, self._act(*arrays, **params))
        recorder = current().recorder
        if kept is not None and not (recorder and recorder.rejection):  # Such a recording is final, and may be long.
            kept.append(deed)
        return deed.result


class Attempt:
    """A block whose code may have to run again. If it is abandoned, that run gets its effects' results for nothing."""

    def __enter__(self) -> Attempt:
        self._deeds: list[_Deed] = []
        self._token = _KEPT.set(self._deeds)
        return self

    def abandon(self) -> None:
        _OWED.set((*self._deeds, *_OWED.get()))
        self._deeds.clear()

    def __exit__(self, *error: object) -> None:
        _KEPT.reset(self._token)
        if (outer := _KEPT.get()) is not None:
            outer += self._deeds


def has_effects(program: Program) -> bool:
    return any(type(instruction.primitive) is Effect for instruction in program.instructions)
