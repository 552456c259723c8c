"""Building diagonal, triangular and Vandermonde matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.sizes import Shape
from tensorlite.handle.dispatch import implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import as_tensor, requested_device
from tensorlite.ops.creation import arange, ones, sparse_indices, zeros_like
from tensorlite.ops.delegation import delegates
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import diagonal, ravel

__all__ = ["diag", "diagflat", "tri", "tril", "triu", "vander"]


@delegates(np.diag)
def diag(v: ArrayLike, k: int = 0) -> Tensor:
    """Return a matrix's `k`th diagonal, or the matrix that has a vector there."""
    v = as_tensor(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag needs a vector or a matrix, not shape {v.shape}")
    result = zeros_like(v, shape=(v.shape[0] + abs(k),) * 2)
    steps = arange(v.shape[0], device=v.device)
    result[steps + max(-k, 0), steps + max(k, 0)] = v
    return result


@delegates(np.diagflat)
def diagflat(v: ArrayLike, k: int = 0) -> Tensor:
    """Return the matrix that has all the elements of `v` on its `k`th diagonal."""
    return diag(ravel(v), k)


@implements(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float, *, like: Any = None) -> Tensor:
    """Return a matrix with ones on and below its `k`th diagonal, and zeros above."""
    return _lower_mask((N, N if M is None else M), k, requested_device(None, like)).astype(dtype, copy=False)


def _lower_mask(shape: Shape, k: int, device: Any) -> Tensor:
    """Say which elements of a matrix lie on or below its `k`th diagonal. A vector stands for a square matrix."""
    if not shape:
        raise TypeError("a triangle needs an array with at least one axis")
    rows, columns = sparse_indices((shape * 2)[-2:], device)
    return rows + k >= columns


@delegates(np.tril)
def tril(m: ArrayLike, k: int = 0) -> Tensor:
    """Return the matrices with zeros above their `k`th diagonal."""
    m = as_tensor(m)
    return where(_lower_mask(m.shape, k, m.device), m, zeros_like(m, shape=()))


@delegates(np.triu)
def triu(m: ArrayLike, k: int = 0) -> Tensor:
    """Return the matrices with zeros below their `k`th diagonal."""
    m = as_tensor(m)
    return where(_lower_mask(m.shape, k - 1, m.device), zeros_like(m, shape=()), m)


@delegates(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """Return the powers of a vector from `N - 1` down to 0, a column for each."""
    x = as_tensor(x)
    if x.ndim != 1:
        raise ValueError(f"vander needs a vector, not shape {x.shape}")
    factors = ones((x.shape[0], x.shape[0] if N is None else N), np.promote_types(x.dtype, int), device=x.device)
    factors[:, 1:] = x[:, None]
    powers = factors.cumprod(1)
    return powers if increasing else powers[:, ::-1].copy()
