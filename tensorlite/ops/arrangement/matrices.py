"""Matrices with a pattern, and the indices of their diagonals and triangles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core.sizes import Shape, same
from tensorlite.handle.convert import device_of
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.creation import (
    arange,
    as_tensor,
    from_numpy,
    on_host,
    ones,
)
from tensorlite.ops.delegation import delegates
from tensorlite.ops.selection import diag, nonzero
from tensorlite.ops.shapes import (
    ravel,
)

__all__ = [
    "diag_indices", "diag_indices_from", "diagflat", "mask_indices", "tri", "tril_indices", "tril_indices_from",
    "triu_indices", "triu_indices_from", "vander",
]  # fmt: skip


@implements(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float, *, like: Any = None) -> Tensor:
    """Return a matrix with ones on and below its `k`th diagonal, and zeros above."""
    rows, columns = arange(N, like=like), arange(N if M is None else M, like=like)
    return (rows[:, None] + k >= columns).astype(dtype, copy=False)


@delegates(np.diagflat)
def diagflat(v: ArrayLike, k: int = 0) -> Tensor:
    """Return the matrix that has all the elements of `v` on its `k`th diagonal."""
    return diag(ravel(v), k)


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


def _on(device: Any, positions: Sequence[np.ndarray]) -> tuple[Tensor, ...]:
    return tuple([from_numpy(line, device) for line in positions])


def _matrix_shape(arr: ArrayLike) -> Shape:
    if len(shape := np.shape(arr)) != 2:
        raise ValueError(f"a triangle's indices need a matrix, not shape {shape}")
    return shape


def cube_side(a: Tensor) -> int:
    """Return the length that all the axes of `a` have, as a main diagonal needs."""
    if a.ndim < 2 or not all(same(size, a.shape[0]) for size in a.shape):
        raise ValueError(f"a main diagonal needs two or more axes of equal length, not shape {a.shape}")
    return a.shape[0]


@implements(np.diag_indices)
def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    """Return the index of the main diagonal of an array with `ndim` axes of length `n`."""
    return (arange(n),) * ndim


@implements(np.diag_indices_from)
def diag_indices_from(arr: ArrayLike) -> tuple[Tensor, ...]:
    """Return the index of the main diagonal of `arr`."""
    arr = as_tensor(arr)
    return (arange(cube_side(arr), device=arr.device),) * arr.ndim


@implements(np.tril_indices)
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """Return the index of the elements on and below the `k`th diagonal of an `n` by `m` matrix."""
    return _on(None, np.tril_indices(n, on_host(k), m))


@implements(np.triu_indices)
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """Return the index of the elements on and above the `k`th diagonal of an `n` by `m` matrix."""
    return _on(None, np.triu_indices(n, on_host(k), m))


@implements(np.tril_indices_from)
def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Tensor, ...]:
    """Return the index of the elements on and below the `k`th diagonal of `arr`."""
    rows, columns = _matrix_shape(arr)
    return _on(device_of([arr]), np.tril_indices(rows, on_host(k), columns))


@implements(np.triu_indices_from)
def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Tensor, ...]:
    """Return the index of the elements on and above the `k`th diagonal of `arr`."""
    rows, columns = _matrix_shape(arr)
    return _on(device_of([arr]), np.triu_indices(rows, on_host(k), columns))


@implements(np.mask_indices)
def mask_indices(n: int, mask_func: Callable[..., Any], k: int = 0) -> tuple[Tensor, ...]:
    """Return the index of the elements that `mask_func(matrix, k)` keeps of an `n` by `n` matrix."""
    return nonzero(mask_func(ones((n, n), int), k))
