"""Linear systems, inverses and least squares."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tensorlite.core.sizes import same, typical
from tensorlite.handle.dispatch import implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import as_tensor, as_tensors, asarray
from tensorlite.ops.creation import zeros_like
from tensorlite.ops.delegation import delegates
from tensorlite.ops.linalg.arguments import (
    adjoint,
    as_matrices,
    check_matrices,
    is_finite,
    lapack_operands,
    run_solver,
    value_or,
)
from tensorlite.ops.linalg.decompositions import svd
from tensorlite.ops.matrices import tril
from tensorlite.ops.reductions import abs_squared
from tensorlite.ops.results import run
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import moveaxis, ravel, reshape
from tensorlite.primitives.linalg import solves

_UNSET: Any = np._NoValue


@implements(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> Tensor:
    """Return `x` with `a @ x == b`."""
    a, b = lapack_operands("solve", a, b)
    check_matrices("solve", a)
    return run_solver("solve", solves.solve, a, b)


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> Tensor:
    """Return the inverse."""
    return run(solves.inv, as_matrices("inv", a))


@delegates(np.linalg.tensorsolve)
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Any = None) -> Tensor:
    """Return `x` with `tensordot(a, x, x.ndim) == b`, after moving `axes` of `a` to the end."""
    a, b = as_tensors(a, b)
    if axes is not None:
        a = moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    size = math.prod(shape)
    if not same(a.size, size * size):
        raise LinAlgError(f"tensorsolve of {a.shape} and {b.shape} needs as many equations as unknowns")
    return reshape(solve(reshape(a, (size, size)), ravel(b)), shape)


@delegates(np.linalg.tensorinv)
def tensorinv(a: ArrayLike, ind: int = 2) -> Tensor:
    """Return the inverse with respect to `tensordot` over `ind` axes."""
    a = as_tensor(a)
    if ind <= 0:
        raise ValueError(f"tensorinv needs a positive ind, not {ind}")
    return reshape(inv(reshape(a, (math.prod(a.shape[ind:]), -1))), a.shape[ind:] + a.shape[:ind])


def _rounding_cutoff(a: Tensor) -> float:
    """Return the share of the largest singular value that rounding alone can give to one that is 0."""
    return float(np.finfo(a.dtype).eps) * max(a.shape[-2:])


def _drops_only_rounding(a: Tensor, cutoff: Any) -> bool:
    return isinstance(cutoff, float | int | np.floating) and bool(cutoff <= 8 * _rounding_cutoff(a))


def _truncated_inverse(a: Tensor, cutoff: ArrayLike) -> Tensor:
    """Invert through the singular vectors, so that the gradient knows of the values that are dropped."""
    u, s, vh = svd(a, full_matrices=False)
    kept = s > asarray(cutoff, device=a.device)[..., None] * s[..., :1]
    left, right = where(kept[..., None, :], u, 0), where(kept[..., None], vh, 0)
    inverse = adjoint(right) @ (adjoint(left) / where(kept, s, 1)[..., None])
    if np.ndim(cutoff) or isinstance(cutoff, Tensor):
        return inverse
    # Where nothing but rounding is dropped after all, the rule at constant rank also serves repeated values.
    whole = (kept | (s <= 8 * _rounding_cutoff(a) * s[..., :1])).all(-1)
    return where(whole[..., None, None], run(solves.pinv, a, cutoff=float(cutoff)), inverse)


def from_lower_triangle(a: Tensor, flip: Any = adjoint) -> Tensor:
    """Return the Hermitian matrices, or with another `flip` the symmetric ones, that have these lower triangles.

    A matrix that is Hermitian already gets a Hermitian gradient, and not one for its lower triangle alone.
    """
    below = tril(a, -1)
    whole = tril(a) + flip(below)
    gap = abs(a.detach() - whole.detach()).sum((-2, -1), keepdims=True)
    already = gap <= 8 * np.finfo(a.dtype).eps * abs(a.detach()).sum((-2, -1), keepdims=True)
    return where(already, (a + flip(a)) / 2, whole)


@delegates(np.linalg.pinv, when=is_finite)
def pinv(a: ArrayLike, rcond: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = _UNSET) -> Tensor:
    """Return the pseudo-inverse. Its gradient is the one at constant rank."""
    a = as_matrices("pinv", a, square=False)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else _rounding_cutoff(a) if rtol is None else rtol
    a = from_lower_triangle(as_matrices("pinv", a)) if hermitian and not same(a.size, 0) else a
    return run(solves.pinv, a, cutoff=float(rcond)) if _drops_only_rounding(a, rcond) else _truncated_inverse(a, rcond)


@delegates(np.linalg.lstsq, when=is_finite)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the shortest `x` that minimises `|a @ x - b|`, the squared residuals, the rank and the singular values."""
    a, b = lapack_operands("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or not same(a.shape[0], b.shape[0]):
        raise LinAlgError(f"lstsq needs a matrix and a right side with as many rows, not {a.shape} and {b.shape}")
    # LAPACK works in double precision here, and takes its epsilon for a cutoff that makes no sense.
    tiniest = float(np.finfo(float).eps)
    cutoff = tiniest * max(a.shape) if rcond is None else float(rcond) if 0 < rcond < 1 else tiniest / 2
    if _drops_only_rounding(a, cutoff):
        x = run_solver("lstsq", solves.least_squares, a, b, cutoff=cutoff)
    else:
        x = _truncated_inverse(a, cutoff) @ b
    s = svd(a, compute_uv=False)
    rank = (s > cutoff * s[:1]).sum(dtype=np.int32)
    if typical(a.shape[0]) <= typical(a.shape[1]) or not value_or(rank == a.shape[1], otherwise=True):
        return x, zeros_like(s, shape=0), rank, s
    return x, reshape(abs_squared(b - a @ x).sum(0), b.shape[1:] or 1), rank, s


@implements(np.linalg.matrix_rank)
def matrix_rank(A: ArrayLike, tol: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = None) -> Tensor:
    """Return how many singular values exceed `tol`, or `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    a = as_tensor(A).detach()
    if a.ndim < 2:
        return (a != 0).any().astype(np.intp)
    a = as_matrices("matrix_rank", a, square=False)
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = s.max(-1, initial=0) * (_rounding_cutoff(a) if rtol is None else asarray(rtol, device=a.device))
    return (s > asarray(tol, device=a.device)[..., None]).sum(-1)
