"""Functions that choose among elements."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorlite.handle.convert import as_value, device_of, operand, operands
from tensorlite.handle.memory import value_of
from tensorlite.handle.table import FUNCTIONS, implements
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap_array
from tensorlite.ops.creation import arange, as_tensor, as_tensors, copy, zeros_like
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import maximum, minimum, positive, rint
from tensorlite.ops.joining import along
from tensorlite.ops.shapes import diagonal, ravel
from tensorlite.ops.ufuncs import into
from tensorlite.primitives import clipping, pointwise

__all__ = ["around", "clip", "diag", "nonzero", "round", "take", "take_along_axis", "tril", "triu", "where"]


@implements(np.where)
def where(condition: ArrayLike, x: ArrayLike = None, y: ArrayLike = None, /) -> Any:
    """With `x` and `y`, take `x` where `condition` holds and `y` elsewhere. Alone, it is `nonzero`."""
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("where needs either both or neither of x and y")
    device = device_of((condition, x, y))
    mask = as_value(condition, np.dtype(bool), device)
    return wrap_array(pointwise.where(mask, operand(x, device), operand(y, device)))


@delegates(np.nonzero)
def nonzero(a: ArrayLike) -> tuple[Tensor, ...]:
    """Return the indices of the elements that are not zero, an array for each axis."""
    return FUNCTIONS[None](np.nonzero, (as_tensor(a).detach(),), {})


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
    out: Any = None,
    *,
    min: ArrayLike = None,
    max: ArrayLike = None,
    **kwargs: Any,
) -> Tensor:
    """Limit the elements to a range. At a bound, the gradient is split evenly with it."""
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("clip takes its bounds as a_min and a_max, or as min and max, but not as both")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = as_tensor(a, low, high)
    if a.dtype.kind in "iu":  # A Python integer may lie beyond the dtype, and then limits nothing.
        low = None if type(low) is int and low < np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high > np.iinfo(a.dtype).max else high
    if low is None:
        return positive(a, out, **kwargs) if high is None else minimum(a, high, out, **kwargs)
    if high is None:
        return maximum(a, low, out, **kwargs)
    if kwargs:
        return minimum(maximum(a, low), high, out, **kwargs)
    return into(out, clipping.clip(*operands(a, low, high)), "clip", broadcasts=True)


@delegates(np.round, np.around)
def round(a: ArrayLike, decimals: int = 0, out: Any = None) -> Tensor:
    """Round to a number of decimals, with halves going to the even neighbour."""
    a = as_tensor(a)
    scale = 10.0 ** abs(decimals)
    if a.dtype.kind in "iu":
        result = copy(a) if decimals >= 0 else (rint(a / scale) * scale).astype(a.dtype)
    else:
        result = rint(a) if not decimals else rint(a * scale) / scale if decimals > 0 else rint(a / scale) * scale
    return into(out, value_of(result), "round")


around = round


@implements(np.take)
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: Any = None, mode: str = "raise") -> Tensor:
    """Return the elements at `indices`, along an axis or after flattening."""
    a = as_tensor(a, indices)
    a = ravel(a) if axis is None else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    index = as_tensor(indices).to(a.device)
    index = index.astype(np.intp, casting="same_kind" if index.size else "unsafe")[...]
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take's mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise":
        index = index % a.shape[axis] if mode == "wrap" else clip(index, 0, a.shape[axis] - 1)
    return into(out, value_of(a[along(axis, copy(index))]), "take")


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    """Return, for each line along `axis`, the elements at that line's `indices`."""
    arr, indices = as_tensors([arr, indices])
    arr = ravel(arr) if axis is None else arr
    axis = normalize_axis_index(axis or 0, arr.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"take_along_axis needs integer indices, not {indices.dtype}")
    if indices.ndim != arr.ndim:
        raise ValueError(f"take_along_axis of {arr.shape} needs indices with as many axes, not {indices.shape}")
    lines = [
        arange(size, device=arr.device)[(..., *(None,) * (arr.ndim - 1 - at))] for at, size in enumerate(arr.shape)
    ]
    return arr[(*lines[:axis], indices.to(arr.device), *lines[axis + 1 :])]


def _below(m: Tensor, k: int) -> Tensor:
    if m.ndim == 0:
        raise TypeError("a triangle needs an array with at least one axis")
    rows, columns = (arange(size, device=m.device) for size in (m.shape * 2)[-2:])
    return rows[:, None] + k >= columns


@delegates(np.tril)
def tril(m: ArrayLike, k: int = 0) -> Tensor:
    """Return the matrices with zeros above their `k`th diagonal."""
    m = as_tensor(m)
    return where(_below(m, k), m, zeros_like(m, shape=()))


@delegates(np.triu)
def triu(m: ArrayLike, k: int = 0) -> Tensor:
    """Return the matrices with zeros below their `k`th diagonal."""
    m = as_tensor(m)
    return where(_below(m, k - 1), zeros_like(m, shape=()), m)


@implements(np.diag)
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
