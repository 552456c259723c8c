"""The triangular factorizations: Cholesky, QR and LU."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tensorlite.core.sizes import same, typical
from tensorlite.core.value import Spec
from tensorlite.primitives.linalg import algebra
from tensorlite.primitives.linalg.algebra import adjoint, columns, conj, joined, matrix_primitive, rows, triangle
from tensorlite.primitives.pointwise import DISCRETE
from tensorlite.primitives.shapes import as_column, subscript

_PIVOT = np.dtype(np.int32)
_BANDED = 256


def shorter_side(a: Any) -> Any:
    return min(a.shape[-2:], key=typical)


def _solve_from_right(xp: Any, x: Any, t: Any, lower: bool) -> Any:
    """Return `x @ inv(t.mT)` for a triangular `t`."""
    return xp.solve_triangular(t, x.mT, lower=lower, unit=False).mT


def _nan_if_deficient(xp: Any, upper: Any, x: Any) -> Any:
    """Return `x`, or NaN if a column of the triangle depends on those before it, up to rounding."""
    lost = algebra.on_diagonal(xp, upper) & algebra.negligible(xp, upper, algebra.max_abs(xp, upper, (-2,)))
    return algebra.nan_where(xp, xp.sum(lost, axes=(lost.ndim - 2, lost.ndim - 1), keepdims=True), x)


def _lower_product(xp: Any, x: Any, y: Any) -> Any:
    """Return the lower triangle of `x.mT @ y`, for lower triangles. By bands of rows, that is a third of the work."""
    size = x.shape[-1]
    if type(size) is not int or size < _BANDED:
        return triangle(xp, xp.matmul(x.mT, y), lower=True)
    product = xp.full(xp.cast(0, dtype=y.dtype), shape=y.shape)
    for start, stop in pairwise(size * band // 4 for band in range(5)):
        band = xp.matmul(columns(xp, rows(xp, x, start), start, stop).mT, columns(xp, rows(xp, y, start), 0, stop))
        place = {"index": (..., slice(start, stop), slice(stop))}
        product = xp.assign(product, band, path=((subscript, place),))
    return triangle(xp, product, lower=True)


def _cholesky_vjp(xp: Any, g: Any, a: Any, out: Any, *, upper: bool) -> Any:
    if upper:
        return _cholesky_vjp(xp, g.mT, a.mT, out.mT, upper=False).mT
    inner = _lower_product(xp, out, triangle(xp, g, lower=True))
    inner = xp.where(algebra.on_diagonal(xp, inner), 0.5 * inner, inner)
    half = xp.solve_triangular(out.mT, inner, lower=False, unit=False)
    return algebra.hermitian_cotangent(xp, _solve_from_right(xp, half, adjoint(xp, out), lower=False), a, lower=True)


cholesky = matrix_primitive("cholesky", "a", algebra.like_last, [_cholesky_vjp], lambda xp: xp.linalg.cholesky)
"""Reads the triangle of `a` in which the factor lies."""


def _qr_shapes(a: Spec, *, complete: bool) -> tuple[Spec, Spec]:
    inner = a.shape[-2] if complete else shorter_side(a)
    return Spec((*a.shape[:-1], inner), a.dtype), Spec((*a.shape[:-2], inner, a.shape[-1]), a.dtype)


def _tall_qr_gradient(xp: Any, g_q: Any, g_r: Any, q: Any, r: Any) -> Any:
    inner = triangle(xp, xp.matmul(r, adjoint(xp, g_r)) - xp.matmul(adjoint(xp, g_q), q), lower=True)
    inner = xp.where(algebra.on_diagonal(xp, inner), 0.5 * inner, inner)
    total = g_q + xp.matmul(q, inner + adjoint(xp, inner))
    return _nan_if_deficient(xp, r, _solve_from_right(xp, total, conj(xp, r), lower=False))


def _qr_vjp(xp: Any, g: Any, out: Any, *, wanted: Sequence[bool]) -> list[Any]:
    g_q, g_r = algebra.dense_gradients(xp, g, out)
    q, r = out
    count = shorter_side(r)
    g_q, q = algebra.without_complement(xp, g_q, q, count), columns(xp, q, 0, count)
    g_r, r = triangle(xp, rows(xp, g_r, 0, count), lower=False), rows(xp, r, 0, count)
    if same(r.shape[-1], count):
        return [conj(xp, _tall_qr_gradient(xp, g_q, g_r, q, r))]
    g_rest = columns(xp, g_r, count)
    g_q = g_q + algebra.product(xp, q, columns(xp, r, count), adjoint(xp, g_rest))
    square = _tall_qr_gradient(xp, g_q, columns(xp, g_r, 0, count), q, columns(xp, r, 0, count))
    return [conj(xp, joined(xp, square, xp.matmul(q, g_rest), -1))]


qr = matrix_primitive(
    "qr",
    "a",
    _qr_shapes,
    _qr_vjp,
    lambda xp: lambda a, complete: xp.linalg.qr(a, "complete" if complete else "reduced"),
    multiple=True,
)


def _lu_factor(xp: Any, a: Any) -> Any:
    if not a.size:
        return a.copy(), xp.zeros((*a.shape[:-2], shorter_side(a)), _PIVOT)
    return algebra.scipy_linalg().lu_factor(a, check_finite=False)


def _lu_vjp(xp: Any, g: Any, out: Any, *, wanted: Sequence[bool]) -> list[Any]:
    packed, pivots = out
    count = shorter_side(packed)
    square, g_square = (rows(xp, columns(xp, x, 0, count), 0, count) for x in (packed, g[0]))
    lower = xp.where(algebra.on_diagonal(xp, square), 1, triangle(xp, square, lower=True))
    upper = triangle(xp, square, lower=False)
    g_lower, g_upper = triangle(xp, g_square, lower=True, strict=True), triangle(xp, g_square, lower=False)
    g_rest, axis = None, -1
    if not same(packed.shape[-1], count):
        g_rest = xp.solve_triangular(lower.mT, columns(xp, g[0], count), lower=False, unit=True)
        g_lower = g_lower - xp.matmul(g_rest, columns(xp, packed, count).mT)
    elif not same(packed.shape[-2], count):
        g_rest, axis = _solve_from_right(xp, rows(xp, g[0], count), upper, lower=False), -2
        g_upper = g_upper - xp.matmul(rows(xp, packed, count).mT, g_rest)
    inner = xp.where(algebra.below_diagonal(xp, square) > 0, xp.matmul(lower.mT, g_lower), xp.matmul(g_upper, upper.mT))
    total = _solve_from_right(xp, xp.solve_triangular(lower.mT, inner, lower=False, unit=True), upper, lower=False)
    total = _nan_if_deficient(xp, upper, total if g_rest is None else joined(xp, total, g_rest, axis))
    order = algebra.as_row(xp, xp.pivot_order(pivots, count=packed.shape[-2]))
    undo = xp.equal(as_column(xp, algebra.positions(xp, packed, -2)), order)
    return [xp.matmul(xp.cast(undo, dtype=total.dtype), total)]


lu_factor = matrix_primitive(
    "lu_factor",
    "a",
    lambda a: (Spec(a.shape, a.dtype), Spec((*a.shape[:-2], shorter_side(a)), _PIVOT)),
    _lu_vjp,
    lambda xp: partial(_lu_factor, xp),
    multiple=True,
)
"""Returns both triangles in one matrix, and for each row the one that it was exchanged with."""


def _pivot_order(xp: Any, pivots: Any, count: int) -> Any:
    order = xp.tile(xp.arange(count, dtype=_PIVOT), (*pivots.shape[:-1], 1))
    stack = xp.indices(pivots.shape[:-1], sparse=True)
    for row in range(pivots.shape[-1]):
        other = (*stack, pivots[..., row])
        order[..., row], order[other] = order[other], order[..., row].copy()
    return order


pivot_order = matrix_primitive(
    "pivot_order",
    "pivots",
    lambda pivots, count: Spec((*pivots.shape[:-1], count), _PIVOT),
    DISCRETE,
    lambda xp: partial(_pivot_order, xp),
)
"""Returns the order in which `count` rows stand after the exchanges of `lu_factor`."""
