"""Primitives that run any binary ufunc along rows. Their derivatives come from that ufunc's own rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.sizes import same
from tensorlite.core.value import PRIMITIVES, Spec
from tensorlite.primitives.rows import flipped, on_rows
from tensorlite.primitives.shapes import subscript

SELECTIONS = ("maximum", "minimum", "fmax", "fmin")


def _cut(xp: Any, x: Any, *bounds: int | None) -> Any:
    return xp.subscript(x, index=(..., slice(*bounds)))


def _put(xp: Any, base: Any, values: Any, *bounds: int | None) -> Any:
    return xp.assign(base, values, path=((subscript, {"index": (..., slice(*bounds))}),))


def _filled(xp: Any, number: Any, like: Any, length: Any) -> Any:
    return xp.full(xp.cast(number, dtype=like.dtype), shape=(*like.shape[:-1], length))


def _recurrence(xp: Any, factors: Any, terms: Any, times: Any) -> Any:
    """Solve `s[i] = factors[i] * s[i - 1] + terms[i]` in linear time: first at the odd positions, then between."""
    length = terms.shape[-1]
    if length < 2:
        return terms
    links = _cut(xp, factors, 1, None, 2)
    paired_terms = times(links, _cut(xp, terms, 0, -1, 2)) + _cut(xp, terms, 1, None, 2)
    odd = _recurrence(xp, links * _cut(xp, factors, 0, -1, 2), paired_terms, times)
    even = times(_cut(xp, factors, 2, None, 2), _cut(xp, odd, (length - 1) // 2)) + _cut(xp, terms, 2, None, 2)
    return _put(xp, _put(xp, terms, odd, 1, None, 2), even, 2, None, 2)


def _running_vjp(xp: Any, g: Any, x: Any, out: Any, *, combine: str) -> Any:
    def slope(rule: Any) -> Any:
        """Return each step's partial derivative, with 1 for the first element, which is passed on as it is."""
        steps = {"x": _cut(xp, out, -1), "y": _cut(xp, x, 1, None), "out": _cut(xp, out, 1, None)}
        ones = _filled(xp, 1, x, x.shape[-1])
        reads = rule.__code__.co_varnames[2 : rule.__code__.co_argcount]
        return _put(xp, ones, rule(xp, _cut(xp, ones, 1, None), *map(steps.get, reads)), 1, None)

    def times(factor: Any, cotangent: Any) -> Any:
        return xp.where(xp.equal(factor, 0), 0, factor * cotangent) if combine in SELECTIONS else factor * cotangent

    carried, fresh = map(slope, getattr(PRIMITIVES, combine).vjp)
    backwards = _put(xp, carried, flipped(xp, _cut(xp, carried, 1, None)), 1, None)
    return times(fresh, flipped(xp, _recurrence(xp, backwards, flipped(xp, g), times)))


def _fold_vjp(xp: Any, g: Any, x: Any, out: Any, *, combine: str) -> Any:
    g, length = xp.subscript(g, index=(..., None)), x.shape[-1]
    if combine in SELECTIONS:
        out = xp.subscript(out, index=(..., None))
        chosen = xp.equal(x, out) | xp.isnan(out)
        ties = xp.sum(xp.cast(chosen, dtype=np.promote_types(g.dtype, np.float32)), axes=(x.ndim - 1,), keepdims=True)
        return xp.where(chosen, g / ties, 0)
    identity = getattr(np, combine).identity
    if identity is not None:
        x = _put(xp, _filled(xp, identity, x, length + 1), x, 1, None)
    at_end = _put(xp, _filled(xp, 0, x, x.shape[-1]), g, -1, None)
    result = _running_vjp(xp, at_end, x, xp.running(x, combine=combine), combine=combine)
    return result if identity is None else _cut(xp, result, 1, None)


def _folded(x: Spec, *, combine: str) -> Spec:
    if same(x.shape[-1], 0) and getattr(np, combine).identity is None:
        raise ValueError(f"zero-size array to reduction operation {combine} which has no identity")
    return Spec(x.shape[:-1], x.dtype)


running = on_rows(
    "running",
    "x",
    lambda x, combine: Spec(x.shape, x.dtype),
    [_running_vjp],
    lambda xp: lambda x, combine: getattr(xp, combine).accumulate(x, -1, x.dtype.type),
)
"""The `accumulate` method of the ufunc named `combine`, in the operand's dtype."""

fold = on_rows(
    "fold", "x", _folded, [_fold_vjp], lambda xp: lambda x, combine: getattr(xp, combine).reduce(x, -1, x.dtype.type)
)
"""The `reduce` method. Where the ufunc selects an element, ties share the gradient evenly."""
