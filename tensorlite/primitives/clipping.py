"""Limiting to a range in one pass, where a maximum and then a minimum would take two."""

from __future__ import annotations

from typing import Any

from tensorlite.core.dtypes import result_type
from tensorlite.core.primitive import Support
from tensorlite.primitives.pointwise import _winner, pointwise


def _past_the_top(xp: Any, g: Any, mine: Any, other: Any, high: Any, out: Any) -> Any:
    """Return the share of `g` that reaches one operand of the inner maximum."""
    raised = xp.maximum(mine, other)
    return _winner(xp, _winner(xp, g, raised, high, out), mine, other, raised)


clip = pointwise(
    "clip",
    "x low high",
    lambda *operands: (result_type(*operands),) * 4,
    [
        lambda xp, g, x, low, high, out: _past_the_top(xp, g, x, low, high, out),
        lambda xp, g, x, low, high, out: _past_the_top(xp, g, low, x, high, out),
        lambda xp, g, x, low, high, out: _winner(xp, g, high, xp.maximum(x, low), out),
    ],
    kernel=lambda xp: lambda x, low, high: x.clip(low, high),
    decompose=lambda xp, x, low, high: xp.minimum(xp.maximum(x, low), high),
    support=Support.SELECTS,
)
