"""Logarithmic ranges, coordinate grids, and the objects that build arrays from slices."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.dtypes import NUMBERS
from tensorlite.handle.dispatch import implements
from tensorlite.handle.operands import device_of, operands
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.arguments import on_axis, raise_if
from tensorlite.ops.conversion import as_tensors, asarray
from tensorlite.ops.creation import arange, linspace
from tensorlite.ops.delegation import delegates
from tensorlite.ops.host import on_host
from tensorlite.ops.indices import indices
from tensorlite.ops.joining import concatenate, stack
from tensorlite.ops.shapes import broadcast_arrays, moveaxis, reshape

__all__ = ["c_", "fromfunction", "geomspace", "logspace", "meshgrid", "mgrid", "ogrid", "r_"]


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
        start, stop, base = broadcast_arrays(*as_tensors(start, stop, base))
    result = base ** linspace(start, stop, num, endpoint, device=device_of((start, stop, base)))
    return moveaxis(result if dtype is None else result.astype(dtype), 0, axis)


@delegates(np.geomspace)
def geomspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Tensor:
    """Return `num` values from `start` to `stop`, each a constant multiple of the one before."""
    start, stop = as_tensors(start, stop)
    working = np.result_type(start.dtype, stop.dtype, 1.0, dtypes.checked(dtype))
    start, stop = start.astype(working), stop.astype(working)
    raise_if((start == 0) | (stop == 0), "a geometric sequence cannot include zero")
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


@implements(np.meshgrid)
def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Return the coordinates of every point of the grid that these vectors span, an array for each."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid's indexing is 'xy' or 'ij', not {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids: Sequence[Tensor] = [
        on_axis(reshape(x, -1), axis, len(xi)) for x, axis in zip(as_tensors(*xi), axes, strict=True)
    ]
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple([grid.copy() if copy else grid for grid in grids])


@implements(np.fromfunction)
def fromfunction(
    function: Callable[..., Any], shape: Sequence[int], *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    """Return what `function` makes of the coordinates of every element of an array of this shape."""
    return function(*asarray(indices(shape, dtype), like=like), **kwargs)


def _is_imaginary(step: Any) -> bool:
    return type(step) is complex or getattr(step, "dtype", np.dtype(int)).kind == "c"


def _range(item: slice) -> Tensor:
    """Return what a slice stands for: an `arange`, or a `linspace` of as many points as an imaginary step says."""
    start = 0 if item.start is None else item.start
    if _is_imaginary(item.step):
        return linspace(start, item.stop, int(abs(item.step)))
    return arange(start, item.stop, item.step)


def _grid_line(item: slice, dtype: np.dtype[Any], device: Any) -> Tensor:
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if _is_imaginary(step):
        count = int(abs(step))
        step = (item.stop - start) / max(count - 1, 1)
    else:
        count = math.ceil((on_host(item.stop) - on_host(start)) / on_host(step))
    return (arange(count, dtype=dtype, device=device) * step + start).astype(dtype, copy=False)


class Grid:
    """`mgrid[0:5, 0:1:11j]` has the coordinates of a grid's points. `ogrid` leaves them to broadcasting."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: slice | Sequence[slice]) -> Any:
        if isinstance(key, slice) and not _is_imaginary(key.step):
            return _range(key)
        items = [key] if isinstance(key, slice) else key
        steps = [abs(item.step) if _is_imaginary(item.step) else item.step for item in items]
        bounds = [x for item, step in zip(items, steps, strict=True) for x in (item.start, item.stop, step)]
        dtype = dtypes.result_type(0, *(bound for bound in bounds if bound is not None))
        lines = [_grid_line(item, dtype, device_of(bounds)) for item in items]
        if isinstance(key, slice):
            return lines[0]
        grids = meshgrid(*lines, copy=False, sparse=self.sparse, indexing="ij")
        return grids if self.sparse else stack(grids)


mgrid, ogrid = Grid(sparse=False), Grid(sparse=True)


class Concatenator:
    """`r_[1:4, 0, x]` joins ranges, numbers and arrays along the first axis, and `c_` joins them as columns.

    A leading string "axis,ndmin,position" sets the axis, the least number of axes, and where an item's own axes
    go among those that it is given.
    """

    def __init__(self, *settings: int) -> None:
        self._settings = settings

    def _read(self, directive: str) -> tuple[int, ...]:
        if not re.fullmatch(r"\s*-?\d+\s*(,\s*-?\d+\s*){0,2}", directive):
            raise ValueError(f"unknown directive {directive!r}: it is 'axis,ndmin,position', and there is no matrix")
        given = tuple(map(int, directive.split(",")))
        return given + self._settings[len(given) :]

    def __getitem__(self, key: Any) -> Tensor:
        items = list(key) if isinstance(key, tuple) else [key]
        axis, ndmin, position = self._read(items.pop(0)) if items and isinstance(items[0], str) else self._settings
        if any(isinstance(item, str) for item in items):
            raise ValueError("a directive must be the first entry")
        device = device_of(items)
        items = [_range(item) if isinstance(item, slice) else item for item in items]
        dtype = dtypes.result_type(*operands(*items)) if items else None
        parts = []
        for item in items:
            part = asarray(item, dtype, device=device)
            added = max(ndmin - part.ndim, 0)
            before = min(position if position >= 0 else position + added + 1, added)
            parts.append(part[(*(None,) * before, ..., *(None,) * (added - before))])
        return concatenate(parts, axis)


r_, c_ = Concatenator(0, 1, -1), Concatenator(-1, 2, 0)
