"""Linear recurrences along the last axis, which the derivatives of cumulative operations solve."""

from __future__ import annotations

import operator
from typing import Any

from tensorlite.primitives.shapes import subscript


def sliced(xp: Any, x: Any, *bounds: int | None) -> Any:
    return xp.subscript(x, index=(..., slice(*bounds)))


def with_slice(xp: Any, base: Any, values: Any, *bounds: int | None) -> Any:
    return xp.assign(base, values, path=((subscript, {"index": (..., slice(*bounds))}),))


def filled(xp: Any, number: Any, like: Any, length: Any) -> Any:
    return xp.full(xp.cast(number, dtype=like.dtype), shape=(*like.shape[:-1], length))


def _recurrence(xp: Any, factors: Any, terms: Any, times: Any) -> Any:
    """Solve `s[i] = factors[i] * s[i - 1] + terms[i]` in linear time: first at the odd positions, then between."""
    length = terms.shape[-1]
    if length < 2:
        return terms
    links = sliced(xp, factors, 1, None, 2)
    paired_terms = times(links, sliced(xp, terms, 0, -1, 2)) + sliced(xp, terms, 1, None, 2)
    odd = _recurrence(xp, links * sliced(xp, factors, 0, -1, 2), paired_terms, times)
    even = times(sliced(xp, factors, 2, None, 2), sliced(xp, odd, (length - 1) // 2)) + sliced(xp, terms, 2, None, 2)
    return with_slice(xp, with_slice(xp, terms, odd, 1, None, 2), even, 2, None, 2)


def reverse_recurrence(xp: Any, factors: Any, g: Any, times: Any = operator.mul) -> Any:
    """Solve `s[i] = g[i] + factors[i + 1] * s[i + 1]`. Nothing is divided, so a factor may be 0."""
    backwards = with_slice(xp, factors, sliced(xp, factors, None, 0, -1), 1, None)
    return sliced(xp, _recurrence(xp, backwards, sliced(xp, g, None, None, -1), times), None, None, -1)
