"""Ranges and grids of values and of indices."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.sizes import Shape
from tensorlite.handle.convert import device_of, holds_tensors
from tensorlite.handle.memory import value_of
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.creation import (
    arange,
    array,
    as_shape,
    as_tensors,
    asarray,
    from_numpy,
    linspace,
    zeros,
)
from tensorlite.ops.delegation import delegates
from tensorlite.ops.joining import stack
from tensorlite.ops.selection import nonzero
from tensorlite.ops.shapes import (
    broadcast_arrays,
    moveaxis,
    reshape,
)
from tensorlite.primitives import pointwise

__all__ = ["fromfunction", "fromiter", "geomspace", "indices", "ix_", "logspace", "meshgrid"]


def on_axis(vector: Tensor, axis: int, ndim: int) -> Tensor:
    """Return a view of a vector that runs along one of `ndim` axes."""
    return vector[(*(None,) * axis, slice(None), *(None,) * (ndim - 1 - axis))]


def counters(shape: Shape, device: Any, dtype: Any = None) -> list[Tensor]:
    """Return, for each axis, its positions, shaped to broadcast against the others."""
    return [on_axis(arange(size, dtype=dtype, device=device), axis, len(shape)) for axis, size in enumerate(shape)]


@delegates(np.logspace)
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    """Return `num` values from `base ** start` to `base ** stop`, evenly spaced in the exponent."""
    if type(base) not in NUMBERS and np.ndim(base):
        start, stop, base = broadcast_arrays(*as_tensors((start, stop, base)))
    result = base ** linspace(start, stop, num, endpoint, device=device_of((start, stop, base)))
    return moveaxis(result if dtype is None else result.astype(dtype), 0, axis)


@delegates(np.geomspace)
def geomspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Tensor:
    """Return `num` values from `start` to `stop`, each a constant multiple of the one before."""
    start, stop = as_tensors((start, stop))
    working = np.result_type(start.dtype, stop.dtype, 1.0, dtypes.checked(dtype))
    start, stop = start.astype(working), stop.astype(working)
    _refuse_zero(start, stop)
    # Turned onto the positive real axis, the ends have logarithms on one branch.
    turn = np.sign(start)
    start, stop = start / turn, stop / turn
    result = logspace(np.log10(start), np.log10(stop), num, endpoint)
    if num > 0:
        result[0] = start
    if num > 1 and endpoint:
        result[-1] = stop
    result = result * turn
    return moveaxis(result if dtype is None else result.astype(dtype), 0, axis)


def _refuse_zero(start: Tensor, stop: Tensor) -> None:
    zeros_found = ((start == 0) | (stop == 0)).astype(np.intp)
    try:
        pointwise.bounded(value_of(zeros_found), low=0, high=0, what="the number of zeros at the ends of a geomspace,")
    except IndexError:
        raise ValueError("a geometric sequence cannot include zero") from None


@implements(np.meshgrid)
def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Return the coordinates of every point of the grid that these vectors span, an array for each."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid's indexing is 'xy' or 'ij', not {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids: Sequence[Tensor] = [
        on_axis(reshape(x, -1), axis, len(xi)) for x, axis in zip(as_tensors(xi), axes, strict=True)
    ]
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple([grid.copy() if copy else grid for grid in grids])


@implements(np.indices)
def indices(dimensions: Sequence[int], dtype: Any = int, sparse: bool = False) -> Any:
    """Return the index along each axis of every element of an array of this shape."""
    shape = as_shape(dimensions)
    lines = counters(shape, None, dtype)
    if sparse:
        return tuple(lines)
    return stack(broadcast_arrays(*lines)) if shape else zeros(0, dtype)


@implements(np.ix_)
def ix_(*args: ArrayLike) -> tuple[Tensor, ...]:
    """Return the index that picks every combination of these positions, a sequence for each axis."""
    lines: list[Tensor] = []
    for given, line in zip(args, as_tensors(args), strict=True):
        if line.ndim != 1:
            raise ValueError(f"ix_ needs sequences with one axis, not shape {line.shape}")
        if line.dtype.kind == "b":
            (line,) = nonzero(line)
        elif not hasattr(given, "dtype") and not line.size:
            line = line.astype(np.intp)
        lines.append(on_axis(line, len(lines), len(args)))
    return tuple(lines)


@implements(np.fromfunction)
def fromfunction(
    function: Callable[..., Any], shape: Sequence[int], *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    """Return what `function` makes of the coordinates of every element of an array of this shape."""
    return function(*asarray(indices(shape, dtype), like=like), **kwargs)


@implements(np.fromiter)
def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1, *, like: Any = None) -> Tensor:
    """Return the first `count` items of an iterable, or all of them, as a vector."""
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if not holds_tensors(items):
        return from_numpy(np.fromiter(items, dtype, count), like=like)
    if len(items) < count:
        raise ValueError(f"fromiter expected {count} items, but the iterable had only {len(items)}")
    dtype = np.dtype(dtype)
    result = array(items, dtype.base, like=like)
    if result.shape[1:] != dtype.shape:
        raise ValueError(f"fromiter needs items of shape {dtype.shape}, not {result.shape[1:]}")
    return result
