"""Linear systems, inverses and least squares."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorlite.core.sizes import typical
from tensorlite.core.value import Spec
from tensorlite.primitives.linalg.algebra import (
    adjoint,
    conj,
    fit_for_svd,
    like_last,
    matrix_primitive,
    product,
    scipy_linalg,
    stack_of,
    triangle,
)

_LARGEST_LOOPED_IN_C = 32


def _solve_vjp(xp: Any, g: Any, a: Any, out: Any, *, wanted: Sequence[bool]) -> list[Any]:
    g_b = xp.solve(a.mT, g)
    return [xp.matmul(-g_b, out.mT) if wanted[0] else None, g_b]


def _triangular_vjp(xp: Any, g: Any, a: Any, out: Any, *, wanted: Sequence[bool], lower: bool, unit: bool) -> list[Any]:
    g_b = xp.solve_triangular(a.mT, g, lower=not lower, unit=unit)
    return [triangle(xp, xp.matmul(-g_b, out.mT), lower, strict=unit) if wanted[0] else None, g_b]


def _solve_together(xp: Any, solver: Any, a: Any, b: Any, **params: Any) -> Any:
    """Solve for a stack of right sides at once where they share one matrix, which is then factored once."""
    if a.ndim > 2 or b.ndim == 2 or not b.size:
        return solver(a, b, **params)
    moved = xp.moveaxis(b, -2, 0)
    solution = solver(a, moved.reshape(len(moved), -1), **params)
    return xp.ascontiguousarray(xp.moveaxis(solution.reshape(moved.shape), 0, -2))


def _substitute(xp: Any, a: Any, b: Any, lower: bool, unit: bool) -> Any:
    if a.size and b.size and (a.ndim == 2 or a.shape[-1] > _LARGEST_LOOPED_IN_C):
        return scipy_linalg().solve_triangular(a, b, lower=lower, unit_diagonal=unit, check_finite=False)
    # SciPy would loop in Python. On an upper triangle, NumPy's elimination is plain back substitution.
    if lower:
        return _substitute(xp, a[..., ::-1, ::-1], b[..., ::-1, :], False, unit)[..., ::-1, :].copy()
    return xp.linalg.solve(xp.triu(a, 1) + xp.eye(a.shape[-1], dtype=a.dtype) if unit else xp.triu(a), b)


solve = matrix_primitive(
    "solve", "a b", like_last, _solve_vjp, lambda xp: partial(_solve_together, xp, xp.linalg.solve)
)
solve_triangular = matrix_primitive(
    "solve_triangular",
    "a b",
    like_last,
    _triangular_vjp,
    lambda xp: partial(_solve_together, xp, partial(_substitute, xp)),
)
"""Reads only the `lower` or the upper triangle of `a`, and takes its diagonal for ones if `unit`."""

inv = matrix_primitive(
    "inv", "a", like_last, [lambda xp, g, out: -product(xp, out.mT, g, out.mT)], lambda xp: xp.linalg.inv
)


def _pinv_vjp(xp: Any, g: Any, a: Any, out: Any) -> Any:
    """Differentiate at constant rank. The products are ordered so that none is square in the longer side."""
    if typical(a.shape[-2]) < typical(a.shape[-1]):
        return _pinv_vjp(xp, g.mT, a.mT, out.mT).mT
    gradient, back = conj(xp, g), adjoint(xp, out)
    left = xp.matmul(g.mT, xp.matmul(out, back))
    right = xp.matmul(back, xp.matmul(out, g.mT))
    off_range = left - xp.matmul(a, xp.matmul(out, left))
    in_null_space = right - xp.matmul(right, xp.matmul(out, a))
    return conj(xp, off_range + in_null_space - xp.matmul(back, xp.matmul(gradient, back)))


pinv = matrix_primitive(
    "pinv",
    "a",
    lambda a, cutoff: Spec((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype),
    [_pinv_vjp],
    lambda xp: lambda a, cutoff: xp.linalg.pinv(fit_for_svd(xp, a), cutoff),
)
"""Takes singular values up to `cutoff` times the largest for 0. Its rule holds if those are mere rounding."""


def _least_squares(xp: Any, a: Any, b: Any, cutoff: float) -> Any:
    a = fit_for_svd(xp, a)
    if a.ndim == 2 == b.ndim:
        return xp.linalg.lstsq(a, b, cutoff)[0]
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    weights = 1 / xp.where(s > cutoff * s[..., :1], s, xp.inf)
    return vh.conj().mT @ (weights[..., None] * (u.conj().mT @ b))


def _least_squares_vjp(xp: Any, g: Any, a: Any, b: Any, *, wanted: Sequence[bool], cutoff: float) -> list[Any]:
    inverse = xp.pinv(a, cutoff=cutoff)
    return [_pinv_vjp(xp, xp.matmul(g, b.mT), a, inverse) if wanted[0] else None, xp.matmul(inverse.mT, g)]


least_squares = matrix_primitive(
    "least_squares",
    "a b",
    lambda a, b, cutoff: Spec((*stack_of(a, b), a.shape[-1], b.shape[-1]), a.dtype),
    _least_squares_vjp,
    lambda xp: partial(_least_squares, xp),
)
"""Is `pinv(a) @ b`, with a residual that stays small where `a` is badly conditioned."""
