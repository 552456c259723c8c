"""Norms of vectors and matrices, and condition numbers. The slope of a norm is 0 where it is 0."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.sizes import same
from tensorlite.handle.dispatch import implements
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor
from tensorlite.ops.arguments import as_axes
from tensorlite.ops.conversion import as_tensor
from tensorlite.ops.creation import eye
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import isnan
from tensorlite.ops.linalg.arguments import as_matrices
from tensorlite.ops.linalg.decompositions import slogdet, svdvals
from tensorlite.ops.linalg.solving import inv
from tensorlite.ops.reductions import euclidean
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import moveaxis, reshape
from tensorlite.primitives.reductions import reduced_shape

Axes = tuple[int, ...]


def _root(x: Tensor, degree: float) -> Tensor:
    """Return `x ** (1 / degree)`, with a slope of 0 at 0, where the true one is infinite."""
    return where(x == 0, 0 if degree > 0 else math.inf, where(x == 0, 1, x) ** (1 / degree))


def _vector_norm(x: Tensor, ord: Any, axes: Axes) -> Tensor:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    if ord is None or ord == 2:
        return euclidean(x, axes)
    sizes = abs(x)
    if math.isinf(ord):
        return sizes.max(axes, initial=0) if ord > 0 else sizes.min(axes)
    if ord == 0:
        return (x != 0).sum(axes, sizes.dtype)
    sizes = where(sizes == 0, 0, sizes) if ord < 1 else sizes  # The slope of such a power is infinite there.
    return sizes.sum(axes) if ord == 1 else _root((sizes ** float(ord)).sum(axes), float(ord))


def _matrix_norm(x: Tensor, ord: Any, axes: Axes) -> Tensor:
    if ord in (None, "fro", "f"):
        return euclidean(x, axes)
    x = moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        parts = svdvals(x)
        parts = where(parts == 0, 0, parts)
    elif ord in (1, -1, math.inf, -math.inf):
        parts = abs(x).sum(-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError(f"Invalid norm order {ord!r} for matrices")
    return parts.sum(-1) if ord == "nuc" else parts.max(-1, initial=0) if ord > 0 else parts.min(-1)


def _norm(rule: Any, x: Tensor, ord: Any, axes: Axes, keepdims: bool) -> Tensor:
    result = rule(x if is_inexact(x.dtype) else x.astype(float), ord, axes)
    return reshape(result, reduced_shape(x.shape, axes, True)) if keepdims else result[()]


@delegates(np.linalg.norm)
def norm(x: ArrayLike, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Return the norm of the vectors along one axis, of the matrices along two, or of all elements."""
    x = as_tensor(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise ValueError(f"norm works along one or two axes, not along {len(axes)} of shape {x.shape}")
    return _norm(_matrix_norm if len(axes) == 2 else _vector_norm, x, ord, axes, keepdims)


@delegates(np.linalg.vector_norm)
def vector_norm(x: ArrayLike, /, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    """Return the norm of the elements along `axis`, or of all, taken as one vector."""
    x = as_tensor(x)
    return _norm(_vector_norm, x, ord, as_axes(axis, x.ndim), keepdims)


@delegates(np.linalg.matrix_norm)
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """Return the norm of each matrix in a stack."""
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: ArrayLike, p: Any = None) -> Tensor:
    """Return the condition number in the norm `p`, which is infinite for a singular matrix."""
    spectral = p in (None, 2, -2)
    x = as_matrices("cond", x, square=not spectral)
    if same(math.prod(x.shape[-2:]), 0):
        raise LinAlgError("cond is not defined on empty arrays")
    with np.errstate(all="ignore"):
        if spectral:
            s = svdvals(x)
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            singular = slogdet(x.detach()).sign == 0
            regular = where(singular[..., None, None], eye(x.shape[-1], dtype=x.dtype, device=x.device), x)
            ratio = where(singular, math.nan, matrix_norm(x, ord=p) * matrix_norm(inv(regular), ord=p))
    return where(isnan(ratio) & ~isnan(x).any((-2, -1)), math.inf, ratio)[()]
