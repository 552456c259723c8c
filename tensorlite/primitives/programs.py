"""The primitive that runs a whole compiled program, and so makes it one node on the tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from tensorlite.core.primitive import Primitive
from tensorlite.core.value import Spec


class Routine(Protocol):
    """A program that can run, and can give its own derivative as another Routine."""

    results: Sequence[Spec]

    def run(self, *arrays: Any) -> Sequence[Any]:
        """Run compiled, on raw arrays."""

    def __call__(self, xp: Any, *operands: Any) -> Sequence[Any]:
        """Run as `xp.call`, or under a recorder one operation at a time."""

    def pullback(self, wanted: tuple[bool, ...], seeded: tuple[bool, ...]) -> Routine:
        """Return the routine from the inputs and the `seeded` results' cotangents to the `wanted` inputs'."""


def _call_vjp(xp: Any, g: Sequence[Any], *inputs: Any, wanted: tuple[bool, ...], routine: Routine) -> list[Any]:
    pullback = routine.pullback(wanted, tuple([part is not None for part in g]))
    cotangents = iter(pullback(xp, *inputs, *(part for part in g if part is not None)))
    return [next(cotangents) if flag else None for flag in wanted]


call = Primitive(
    "call",
    "*inputs",
    infer=lambda *inputs, routine: [Spec(result.shape, result.dtype) for result in routine.results],
    vjp=_call_vjp,
    batch="it is never recorded: a recorder sees the routine's own operations",
    multiple=True,
    fallible=True,
)
