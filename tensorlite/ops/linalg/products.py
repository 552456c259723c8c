"""Powers and chains of matrices, and the products that `numpy.linalg` has under the Array API's signatures."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tensorlite.core.sizes import same, typical
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops import products, reductions, shapes
from tensorlite.ops.conversion import as_tensor, as_tensors, copy
from tensorlite.ops.creation import eye
from tensorlite.ops.delegation import delegates
from tensorlite.ops.linalg.arguments import check_matrices
from tensorlite.ops.linalg.solving import inv
from tensorlite.ops.results import into


@delegates(np.linalg.matrix_power)
def matrix_power(a: ArrayLike, n: int) -> Tensor:
    """Multiply a square matrix by itself `n` times, or its inverse for a negative `n`."""
    a = as_tensor(a)
    check_matrices("matrix_power", a)
    n = operator.index(n)
    if n == 0:
        return copy(shapes.broadcast_to(eye(a.shape[-1], dtype=a.dtype, device=a.device), a.shape), "C")
    squares = [inv(a) if n < 0 else a]
    while len(squares) < n.bit_length():
        squares.append(squares[-1] @ squares[-1])
    return reduce(operator.matmul, [square for bit, square in enumerate(squares) if abs(n) >> bit & 1])


def _cheapest_splits(sizes: Sequence[int]) -> dict[tuple[int, int], int]:
    """For each run of a chain of matrices with these sides, return where to split it for the fewest operations."""
    count = len(sizes) - 1
    costs, splits = {(start, start + 1): 0 for start in range(count)}, {}
    for length in range(2, count + 1):
        for start in range(count - length + 1):
            stop = start + length
            costs[start, stop], splits[start, stop] = min(
                (costs[start, at] + costs[at, stop] + sizes[start] * sizes[at] * sizes[stop], at)
                for at in range(start + 1, stop)
            )
    return splits


@delegates(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[ArrayLike], *, out: Any = None) -> Tensor:
    """Multiply a chain of matrices in the cheapest order. Its ends may be vectors."""
    chain = as_tensors(*arrays)
    if len(chain) < 2:
        raise ValueError("multi_dot needs at least two arrays")
    if len(chain) == 2:
        return products.dot(chain[0], chain[1], out)
    if any(a.ndim != 2 for a in chain[1:-1]) or not {chain[0].ndim, chain[-1].ndim} <= {1, 2}:
        raise LinAlgError(f"multi_dot needs two-dimensional arrays, not shapes {[a.shape for a in chain]}")
    first, last = (*chain[0].shape[:-1], 1)[0], (*chain[-1].shape[1:], 1)[0]
    splits = _cheapest_splits(typical((first, *(a.shape[0] for a in chain[1:]), last)))

    def multiplied(start: int, stop: int) -> Tensor:
        if stop == start + 1:
            return chain[start]
        return multiplied(start, splits[start, stop]) @ multiplied(splits[start, stop], stop)

    return into(out, value_of(multiplied(0, len(chain))), "multi_dot")


@delegates(np.linalg.cross)
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """Return the cross product of vectors of three elements."""
    lengths = shapes.size(x1, axis), shapes.size(x2, axis)
    if not same(lengths, (3, 3)):
        raise ValueError(f"cross needs 3-dimensional vectors, not {lengths[0]} and {lengths[1]} elements")
    return products.cross(x1, x2, axis=axis)


@delegates(np.linalg.vecdot)
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """Return the sum of `conj(x1) * x2` along `axis`."""
    return products.vecdot(x1, x2, axis=axis)


@delegates(np.linalg.outer)
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Return the product of every element of one vector with every element of another."""
    if shapes.ndim(x1) != 1 or shapes.ndim(x2) != 1:
        raise ValueError(f"outer needs one-dimensional arrays, not shapes {shapes.shape(x1)} and {shapes.shape(x2)}")
    return products.outer(x1, x2)


@implements(np.linalg.matmul)
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Return the matrix product."""
    return products.matmul(x1, x2)


@implements(np.linalg.tensordot)
def tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: Any = 2) -> Tensor:
    """Return the sum of products over pairs of axes."""
    return products.tensordot(x1, x2, axes)


@implements(np.linalg.matrix_transpose)
def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """Return a view with the last two axes exchanged."""
    return shapes.matrix_transpose(x)


@implements(np.linalg.diagonal)
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """Return a read-only view of a diagonal of each matrix in a stack."""
    return shapes.diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """Return the sum of a diagonal of each matrix in a stack."""
    return reductions.trace(x, offset, -2, -1, dtype)
