"""Building index arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core.sizes import Shape, same, typical
from tensorlite.handle.dispatch import implements
from tensorlite.handle.operands import device_of
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.arguments import as_order, as_shape, on_axis
from tensorlite.ops.conversion import as_tensor, as_tensors, asarray
from tensorlite.ops.creation import arange, ones, sparse_indices, zeros
from tensorlite.ops.delegation import delegates
from tensorlite.ops.host import from_numpy, on_host
from tensorlite.ops.joining import stack
from tensorlite.ops.selection import as_indices, bound_indices, nonzero
from tensorlite.ops.shapes import broadcast_arrays

__all__ = [
    "diag_indices", "diag_indices_from", "index_exp", "indices", "ix_", "mask_indices", "ravel_multi_index", "s_",
    "tril_indices", "tril_indices_from", "triu_indices", "triu_indices_from", "unravel_index",
]  # fmt: skip

s_, index_exp = np.s_, np.index_exp


@implements(np.indices)
def indices(dimensions: Sequence[int], dtype: Any = int, sparse: bool = False) -> Any:
    """Return the index along each axis of every element of an array of this shape."""
    shape = as_shape(dimensions)
    lines = sparse_indices(shape, None, dtype)
    if sparse:
        return tuple(lines)
    return stack(broadcast_arrays(*lines)) if shape else zeros(0, dtype)


@implements(np.ix_)
def ix_(*args: ArrayLike) -> tuple[Tensor, ...]:
    """Return the index that picks every combination of these positions, a sequence for each axis."""
    lines: list[Tensor] = []
    for given, line in zip(args, as_tensors(*args), strict=True):
        if line.ndim != 1:
            raise ValueError(f"ix_ needs sequences with one axis, not shape {line.shape}")
        if line.dtype.kind == "b":
            (line,) = nonzero(line)
        elif not hasattr(given, "dtype") and not line.size:
            line = line.astype(np.intp)
        lines.append(on_axis(line, len(lines), len(args)))
    return tuple(lines)


def _innermost_first(ndim: int, order: str) -> range:
    return range(ndim)[::-1] if as_order(order, "C", "CF") == "C" else range(ndim)


def _checked_shape(shape: Any, name: str) -> Shape:
    shape = as_shape(shape)
    if min(typical(shape), default=0) < 0 or math.prod(typical(shape)) > np.iinfo(np.intp).max:
        raise ValueError(f"{name} needs a shape that an array could have, not {shape}")
    return shape


@delegates(np.ravel_multi_index)
def ravel_multi_index(multi_index: Sequence[ArrayLike], dims: Any, mode: Any = "raise", order: str = "C") -> Tensor:
    """Return the flat positions that an index array for each axis stands for, in an array of shape `dims`."""
    shape, given = _checked_shape(dims, "ravel_multi_index"), list(multi_index)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if not len(given) == len(modes) == len(shape):
        raise ValueError(f"ravel_multi_index needs an index and a mode for each axis of {shape}")
    device = device_of(given)
    flat = zeros((), np.intp, device=device)[()]
    for axis in reversed(_innermost_first(len(shape), order)):
        index = as_indices(asarray(given[axis], device=device), device, "ravel_multi_index")
        flat = flat * shape[axis] + bound_indices(index, shape[axis], modes[axis], "ravel_multi_index")
    return flat


@delegates(np.unravel_index)
def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    """Return the index array for each axis that flat positions stand for, in an array of this shape."""
    shape, flat = _checked_shape(shape, "unravel_index"), as_indices(as_tensor(indices), None, "unravel_index")
    if flat.ndim and not shape:
        raise ValueError("unravel_index takes only one position in an array without axes")
    rest, found = bound_indices(flat, math.prod(shape), "raise", "unravel_index"), {}
    for axis in _innermost_first(len(shape), order):
        outer = rest // shape[axis]
        rest, found[axis] = outer, rest - outer * shape[axis]
    return tuple([found[axis] for axis in range(len(shape))])


def _on_device(device: Any, positions: Sequence[np.ndarray]) -> tuple[Tensor, ...]:
    return tuple([from_numpy(line, device) for line in positions])


def _matrix_shape(arr: ArrayLike) -> Shape:
    if len(shape := np.shape(arr)) != 2:
        raise ValueError(f"a triangle's indices need a matrix, not shape {shape}")
    return shape


def common_length(a: Tensor) -> int:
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
    return (arange(common_length(arr), device=arr.device),) * arr.ndim


@implements(np.tril_indices)
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """Return the index of the elements on and below the `k`th diagonal of an `n` by `m` matrix."""
    return _on_device(None, np.tril_indices(n, on_host(k), m))


@implements(np.triu_indices)
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """Return the index of the elements on and above the `k`th diagonal of an `n` by `m` matrix."""
    return _on_device(None, np.triu_indices(n, on_host(k), m))


@implements(np.tril_indices_from)
def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Tensor, ...]:
    """Return the index of the elements on and below the `k`th diagonal of `arr`."""
    rows, columns = _matrix_shape(arr)
    return _on_device(device_of([arr]), np.tril_indices(rows, on_host(k), columns))


@implements(np.triu_indices_from)
def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Tensor, ...]:
    """Return the index of the elements on and above the `k`th diagonal of `arr`."""
    rows, columns = _matrix_shape(arr)
    return _on_device(device_of([arr]), np.triu_indices(rows, on_host(k), columns))


@implements(np.mask_indices)
def mask_indices(n: int, mask_func: Callable[..., Any], k: int = 0) -> tuple[Tensor, ...]:
    """Return the index of the elements that `mask_func(matrix, k)` keeps of an `n` by `n` matrix."""
    return nonzero(mask_func(ones((n, n), int), k))
