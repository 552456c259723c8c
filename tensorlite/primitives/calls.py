"""The primitive that runs a whole compiled program, and so makes it one node on the tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from tensorlite.core.primitive import Primitive, Support
from tensorlite.core.value import Spec


class Routine(Protocol):
    """A program that can run, and can give its own derivative as another Routine."""

    results: Sequence[Spec]

    def run(self, *arrays: Any) -> Sequence[Any]:
        """Run compiled, on raw arrays."""

    def __call__(self, xp: Any, *operands: Any) -> Sequence[Any]:
        """Run as `xp.call`, or under a recorder one operation at a time."""

    def on_batch(self, size: Any, batched: Sequence[bool], inputs: Sequence[Any]) -> Sequence[Any]:
        """Run as a batching rule does."""

    def pullback(self, wanted: tuple[bool, ...], seeded: tuple[bool, ...], masked: bool) -> Routine:
        """Return the routine from the inputs and the `seeded` results' cotangents to the `wanted` inputs'.

        If it is `masked`, the cotangents that it takes and gives are followed by their masks.
        """


def present(*lists: Sequence[Any] | None) -> list[Any]:
    """Join some lists, and drop every None."""
    return [item for each in lists for item in each or () if item is not None]


def by_operand(results: Sequence[Any], wanted: Sequence[bool], masked: bool) -> list[Any]:
    """Spread a pullback's results over the operands: a cotangent, a pair of that and its mask, or None."""
    found = iter(zip(results, results[len(results) // 2 :], strict=False) if masked else results)
    return [next(found) if flag else None for flag in wanted]


def _call_vjp(xp: Any, g: Any, *inputs: Any, wanted: tuple[bool, ...], live: Any, routine: Routine) -> list[Any]:
    pullback = routine.pullback(wanted, tuple([part is not None for part in g]), live is not None)
    return by_operand(pullback(xp, *inputs, *present(g, live)), wanted, live is not None)


call = Primitive(
    "call",
    "*inputs",
    infer=lambda *inputs, routine: [Spec(result.shape, result.dtype) for result in routine.results],
    vjp=_call_vjp,
    batch=lambda size, batched, *inputs, routine: routine.on_batch(size, batched, inputs),
    support=Support.SELECTS,
    multiple=True,
    fallible=True,
)
