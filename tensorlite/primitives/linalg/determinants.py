"""Determinants, whose first two derivatives hold for singular matrices too."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorlite.core.dtypes import real_dtype
from tensorlite.core.value import Spec
from tensorlite.primitives.linalg import algebra
from tensorlite.primitives.linalg.algebra import as_factor, like_last, matrix_primitive, max_abs
from tensorlite.primitives.pointwise import is_complex


def _products_of_others(xp: Any, s: Any) -> Any:
    """Return, for each number along the last axis, the product of all the others."""
    before, after = xp.ones_like(s), xp.ones_like(s)
    before[..., 1:] = xp.cumprod(s[..., :-1], -1)
    after[..., :-1] = xp.cumprod(s[..., :0:-1], -1)[..., ::-1]
    return before * after


def _svd_of_cofactors(xp: Any, a: Any) -> tuple[Any, Any, Any]:
    """Return `left, s, right` such that the cofactors of `a` are `left @ cofactors(diag(s)) @ right`."""
    finite = xp.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = xp.linalg.svd(xp.where(finite, a, 0))
    return xp.where(finite, u.conj(), xp.nan), s, vh.conj()


def _phase(xp: Any, left: Any, right: Any) -> Any:
    return (xp.linalg.det(left) * xp.linalg.det(right)).conj()[..., None, None]


def _cofactors(xp: Any, a: Any) -> Any:
    determinant = xp.linalg.det(a)[..., None, None]
    if (abs(determinant) >= xp.finfo(a.dtype).tiny).all():
        quick = determinant * xp.linalg.inv(a).mT
        if xp.isfinite(quick).all():
            return quick
    left, s, right = _svd_of_cofactors(xp, a)
    return _phase(xp, left, right) * (left * _products_of_others(xp, s)[..., None, :]) @ right


def _cofactor_change(xp: Any, a: Any, e: Any) -> Any:
    left, s, right = _svd_of_cofactors(xp, a)
    diagonal = xp.eye(a.shape[-1], dtype=bool)
    without_two = xp.where(diagonal, 0, _products_of_others(xp, xp.where(diagonal, 1, s[..., None, :])))
    e = left.mT @ e @ right.mT
    change = xp.where(diagonal, without_two @ xp.diagonal(e, 0, -2, -1)[..., None], -without_two * e.mT)
    return _phase(xp, left, right) * left @ change @ right


def _cofactor_change_vjp(xp: Any, g: Any, a: Any, e: Any) -> Any:
    """Go through the inverse, whose terms cancel more and more as `a` nears a singular matrix."""

    def trace(x: Any) -> Any:
        return xp.sum(xp.where(algebra.on_diagonal(xp, x), x, 0), axes=(x.ndim - 2, x.ndim - 1), keepdims=True)

    inverse = xp.inv(a)
    p, q = xp.matmul(inverse, g), xp.matmul(inverse, e)
    both = xp.matmul(p, q)
    moved = xp.matmul(both + xp.matmul(q, p) - trace(q) * p - trace(p) * q, inverse)
    total = as_factor(xp, xp.det(a)) * (moved + (trace(p) * trace(q) - trace(both)) * inverse).mT
    return algebra.nan_where(xp, max_abs(xp, a) * max_abs(xp, inverse) > algebra.epsilon(a) ** (-1 / 3), total)


def _slogdet_vjp(xp: Any, g: Any, a: Any, out: Any, *, wanted: Sequence[bool]) -> list[Any]:
    weight = g[1]
    if g[0] is not None and is_complex(a):
        turning = xp.multiply(xp.imag(g[0] * out[0]), 1j)
        weight = turning if weight is None else weight + turning
    if weight is None:
        return [xp.where(False, a, 0)]
    return [as_factor(xp, weight) * xp.inv(a).mT]


det = matrix_primitive(
    "det",
    "a",
    lambda a: Spec(a.shape[:-2], a.dtype),
    [lambda xp, g, a: as_factor(xp, g) * xp.cofactors(a)],
    lambda xp: xp.linalg.det,
)
cofactors = matrix_primitive(
    "cofactors", "a", like_last, [lambda xp, g, a: xp.cofactor_change(a, g)], lambda xp: partial(_cofactors, xp)
)
cofactor_change = matrix_primitive(
    "cofactor_change",
    "a e",
    like_last,
    [_cofactor_change_vjp, lambda xp, g, a: xp.cofactor_change(a, g)],
    lambda xp: partial(_cofactor_change, xp),
)
"""The derivative of the cofactors of `a` along `e`. It is the Hessian of `det`, and so its own transpose."""

slogdet = matrix_primitive(
    "slogdet",
    "a",
    lambda a: (Spec(a.shape[:-2], a.dtype), Spec(a.shape[:-2], real_dtype(a.dtype))),
    _slogdet_vjp,
    lambda xp: xp.linalg.slogdet,
    multiple=True,
)
