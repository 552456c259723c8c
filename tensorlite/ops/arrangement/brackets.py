"""The objects that build arrays and indices from what stands in square brackets."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.handle.convert import device_of, operands
from tensorlite.handle.tensor import Tensor
from tensorlite.ops.arrangement.grids import meshgrid
from tensorlite.ops.creation import (
    arange,
    asarray,
    linspace,
    on_host,
)
from tensorlite.ops.joining import concatenate, stack

__all__ = ["c_", "index_exp", "mgrid", "ogrid", "r_", "s_"]

s_, index_exp = np.s_, np.index_exp


def _is_count(step: Any) -> bool:
    return type(step) is complex or getattr(step, "dtype", np.dtype(int)).kind == "c"


def _range(item: slice) -> Tensor:
    """Return what a slice stands for: an `arange`, or a `linspace` of as many points as an imaginary step says."""
    start = 0 if item.start is None else item.start
    if _is_count(item.step):
        return linspace(start, item.stop, int(abs(item.step)))
    return arange(start, item.stop, item.step)


def _grid_line(item: slice, dtype: np.dtype[Any], device: Any) -> Tensor:
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if _is_count(step):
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
        if isinstance(key, slice) and not _is_count(key.step):
            return _range(key)
        items = [key] if isinstance(key, slice) else key
        steps = [abs(item.step) if _is_count(item.step) else item.step for item in items]
        bounds = [x for item, step in zip(items, steps, strict=True) for x in (item.start, item.stop, step)]
        dtype = dtypes.result_type(0, *(bound for bound in bounds if bound is not None))
        lines = [_grid_line(item, dtype, device_of(bounds)) for item in items]
        if isinstance(key, slice):
            return lines[0]
        grids = meshgrid(*lines, copy=False, sparse=self.sparse, indexing="ij")
        return grids if self.sparse else stack(grids)


mgrid, ogrid = Grid(sparse=False), Grid(sparse=True)


class Joiner:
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


r_, c_ = Joiner(0, 1, -1), Joiner(-1, 2, 0)
