"""Polynomials, as vectors of coefficients from the highest power down."""

from __future__ import annotations

import functools
from typing import Any, cast

import numpy as np

from tensorlite.handle.dispatch import F, implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.arguments import raise_if, warn_if
from tensorlite.ops.calculus import convolve
from tensorlite.ops.conversion import as_inexact, as_tensor, as_tensors
from tensorlite.ops.creation import arange, eye, ones, zeros, zeros_like
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import sqrt
from tensorlite.ops.joining import concatenate, stack
from tensorlite.ops.linalg.arguments import real_if_possible
from tensorlite.ops.results import as_result
from tensorlite.ops.shapes import atleast_1d
from tensorlite.ops.sorting import sort

__all__ = [
    "poly", "poly1d", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "polyval", "roots",
]  # fmt: skip

poly1d = np.poly1d
"""NumPy's class calls the functions below, so it holds Tensors and carries their gradients.

It drops leading coefficients that are exactly 0, which then get none: `polyval` keeps them.
"""


def _accepts_poly1d(function: F) -> F:
    """Let a function of coefficients take `poly1d`, and then return its polynomials as such."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = function(*(x.coeffs if isinstance(x, poly1d) else x for x in args), **kwargs)
        if not any(isinstance(x, poly1d) for x in args):
            return result
        return tuple(map(poly1d, result)) if isinstance(result, tuple) else poly1d(result)

    return cast(F, wrapper)


def _pad_to_same_length(a1: ArrayLike, a2: ArrayLike) -> list[Tensor]:
    pair = atleast_1d(*as_tensors(a1, a2))
    length = max(map(len, pair))
    return [p if len(p) == length else concatenate([zeros_like(p, shape=length - len(p)), p]) for p in pair]


def _trim_leading_zeros(p: Tensor, tolerance: float = 0) -> Tensor:
    """Drop the leading coefficients that are zero, but keep one, or all if they would lose their gradients."""
    if p.requires_grad or len(p) < 2 or not abs(p[0]) <= tolerance:
        return p
    significant = ~(abs(p) <= tolerance)
    return p[int(significant.argmax()) :] if significant.any() else p[-1:]


@delegates(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> Tensor:
    """Evaluate a polynomial by Horner's rule."""
    p = p.coeffs if isinstance(p, poly1d) else p
    p, x = (as_tensor(p), x) if isinstance(x, poly1d) else as_tensors(p, x)
    result: Any = poly1d(0) if isinstance(x, poly1d) else zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result


@delegates(np.polyadd)
@_accepts_poly1d
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Tensor:
    """Return the sum of two polynomials."""
    first, second = _pad_to_same_length(a1, a2)
    return first + second


@delegates(np.polysub)
@_accepts_poly1d
def polysub(a1: ArrayLike, a2: ArrayLike) -> Tensor:
    """Return the difference of two polynomials."""
    first, second = _pad_to_same_length(a1, a2)
    return first - second


@implements(np.polymul)
@_accepts_poly1d
def polymul(a1: ArrayLike, a2: ArrayLike) -> Tensor:
    """Return the product of two polynomials, each without its leading zeros unless it needs a gradient."""
    factors = atleast_1d(*as_tensors(a1, a2))
    if any(p.ndim > 1 for p in factors):
        raise ValueError(f"a polynomial is a vector, but the shapes are {[p.shape for p in factors]}")
    first, second = (_trim_leading_zeros(p) if len(p) else zeros_like(p, shape=1) for p in factors)
    return convolve(first, second)


@delegates(np.polydiv)
@_accepts_poly1d
def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Tensor, Tensor]:
    """Return the quotient and the remainder of two polynomials."""
    u, v = (p + 0.0 for p in atleast_1d(*as_tensors(u, v)))
    rest = u.astype((u[0] + v[0]).dtype)
    quotient = zeros_like(rest, shape=max(len(u) - len(v) + 1, 1))
    for at in range(len(u) - len(v) + 1):
        quotient[at] = factor = (1.0 / v[0]) * rest[at]
        rest[at : at + len(v)] -= factor * v
    return quotient, _trim_leading_zeros(rest[-max(len(v) - 1, 1) :] if rest.requires_grad else rest, 1e-8)


def _checked_order(m: Any) -> int:
    if int(m) < 0:
        raise ValueError(f"the order of a derivative or an integral cannot be negative, as {m} is")
    return int(m)


@implements(np.polyder)
@_accepts_poly1d
def polyder(p: ArrayLike, m: int = 1) -> Tensor:
    """Return the `m`th derivative of a polynomial."""
    p = as_tensor(p)
    for _ in range(_checked_order(m)):
        p = arange(len(p) - 1, 0, -1, device=p.device) * p[:-1]
    return p


@delegates(np.polyint)
@_accepts_poly1d
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike = None) -> Tensor:
    """Return the `m`th antiderivative of a polynomial, with the constants of integration `k`."""
    m = _checked_order(m)
    p, k = as_tensors(p, 0.0 if k is None else k)
    k = atleast_1d(k)
    if 1 != len(k) < m:
        raise ValueError(f"k must be one number, or {m} of them, not {len(k)}")
    for step in range(m):
        p = concatenate([p / arange(len(p), 0, -1, device=p.device), k[step % len(k), None]])
    return p


@delegates(np.poly)
def poly(seq_of_zeros: ArrayLike) -> Tensor:
    """Return the polynomial with these roots and a first coefficient of 1, or a matrix's characteristic one."""
    found = atleast_1d(seq_of_zeros)
    if found.ndim == 2 and found.shape[0] == found.shape[1] != 0:
        found = np.linalg.eigvals(found)
    elif found.ndim != 1:
        raise ValueError(f"poly needs a vector or a square matrix that is not empty, not shape {found.shape}")
    if not len(found):
        return ones((), device=found.device)[()]
    found = found.astype(np.mintypecode(found.dtype.char), copy=False)
    result = one = ones(1, found.dtype, device=found.device)
    for root in found:
        result = convolve(result, concatenate([one, -root[None]]))
    if found.dtype.kind == "c" and (sort(found) == sort(found.conj())).all():
        return result.real.copy()
    return result


@delegates(np.roots)
def roots(p: ArrayLike) -> Tensor:
    """Return the roots of a polynomial, which are the eigenvalues of its companion matrix."""
    p = as_tensor(p.coeffs if isinstance(p, poly1d) else p)
    if p.ndim != 1:
        np.roots(np.broadcast_to(0, p.shape))  # For NumPy's errors. Only some versions take a scalar.
    p = as_inexact(_trim_leading_zeros(p.ravel()))
    if len(p) < 2:
        return zeros(0, device=p.device)
    raise_if(
        p[0] == 0, "roots has no gradient at a first coefficient of 0, which adds a root as it moves; slice it off"
    )
    core = _trim_leading_zeros(p[::-1])[::-1]  # Each trailing zero is an exact root.
    at_zero = zeros(len(p) - len(core), p.real.dtype, device=p.device)
    if len(core) == 1:
        return at_zero
    below = eye(len(core) - 2, len(core) - 1, dtype=p.dtype, device=p.device)
    companion: Any = concatenate([(-core[1:] / core[0])[None], below])
    return concatenate([*real_if_possible(companion, as_tensor(np.linalg.eigvals(companion))), at_zero])


@delegates(np.polyfit)
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike = None,
    cov: bool | str = False,
) -> Any:
    """Return the polynomial of degree `deg` that fits points best in least squares, with residuals scaled by `w`."""
    terms = _checked_order(deg) + 1
    x, y = (each + 0.0 for each in as_tensors(as_tensor(x, y, w), y))
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(y) != len(x):
        raise TypeError(f"polyfit needs a vector x, and a value or a row of y for each, not {x.shape} and {y.shape}")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    wide = x.astype(np.promote_types(x.dtype, int))
    basis: Any = stack([wide**power for power in reversed(range(terms))], -1)
    as_columns = (..., *(None,) * (y.ndim - 1))
    if w is not None:
        w = as_tensor(w, x)
        if w.shape != x.shape:
            raise TypeError(f"polyfit needs a weight for each of {len(x)} points, not shape {w.shape}")
        basis, y = basis * w[:, None], (y * w[as_columns]).astype(y.dtype)
    # Columns of one length condition the problem better.
    scales = sqrt((basis * basis).sum(0))
    basis = basis / scales
    solution, residuals, rank, singular_values = np.linalg.lstsq(basis, y, rcond)
    coefficients = solution / scales[as_columns]
    if full:
        return coefficients, residuals, rank, singular_values, as_result(as_tensor(rcond))
    warn_if(rank != terms, "Polyfit may be poorly conditioned", np.exceptions.RankWarning)
    if not cov:
        return coefficients
    unscaled = np.linalg.inv(basis.T @ basis) / (scales[:, None] * scales)
    if cov == "unscaled":
        return coefficients, unscaled[as_columns]
    if len(x) <= terms:
        raise ValueError(f"scaling the covariance needs more points than the {terms} coefficients, not {len(x)}")
    return coefficients, unscaled[as_columns] * (residuals / (len(x) - terms))
