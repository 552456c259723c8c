"""Copies of an array with elements added or removed."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tensorlite.core.errors import calling_modules, describe
from tensorlite.core.sizes import typical
from tensorlite.handle.dispatch import implements
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor
from tensorlite.ops.arguments import along, as_axes
from tensorlite.ops.conversion import array, as_tensor, as_tensors, asarray
from tensorlite.ops.creation import zeros_like
from tensorlite.ops.delegation import delegates
from tensorlite.ops.host import on_host
from tensorlite.ops.joining import concatenate
from tensorlite.ops.shapes import moveaxis, with_axis

__all__ = ["append", "delete", "insert", "trim_zeros"]


@delegates(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    """Return a copy with `values` at the end, along an axis or after flattening both."""
    return concatenate(as_tensors(arr, values), axis)


def _checked_index(index: Any, size: int, limit: int, axis: int) -> int:
    index = operator.index(index)
    if not -typical(size) <= index < typical(limit):
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
    return index + size if index < 0 else index


def _in_order_of(arr: Tensor, result: Tensor) -> Tensor:
    return asarray(result, order="F" if arr.flags.fnc else "C")


@delegates(np.insert)
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Tensor:
    """Return a copy with `values` in front of the positions `obj`, along an axis or after flattening."""
    arr, axis = with_axis(arr, axis)
    size, values = arr.shape[axis], asarray(values, arr.dtype, device=arr.device)
    places = np.arange(size)[obj] if isinstance(obj, slice) else np.array(on_host(obj))
    if places.ndim > 1 or (places.dtype.kind == "b" and places.ndim != 1):
        raise ValueError(f"insert needs one position, a vector of them or a mask, not {describe(places)}")
    places = np.flatnonzero(places) if places.dtype.kind == "b" else places

    def fitted(values: Tensor, count: int) -> Tensor:
        added = zeros_like(arr, shape=(*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
        added[...] = values
        return added

    if places.size == 1:
        at = _checked_index(places.item(), size, size + 1, axis)
        values = array(values, copy=None, ndmin=arr.ndim)
        values = values if places.ndim else moveaxis(values, 0, axis)
        parts = arr[along(axis, slice(at))], fitted(values, values.shape[axis]), arr[along(axis, slice(at, None))]
        return _in_order_of(arr, concatenate(parts, axis))
    order = np.insert(np.arange(size), on_host(obj), size + np.arange(places.size))
    return _in_order_of(arr, concatenate([arr, fitted(values, places.size)], axis)[along(axis, order)])


@delegates(np.delete)
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Tensor:
    """Return a copy without the positions `obj`, along an axis or after flattening."""
    arr, axis = with_axis(arr, axis)
    size, obj = arr.shape[axis], on_host(obj)
    if isinstance(obj, int | np.integer) and type(obj) is not bool:
        start = _checked_index(obj, size, size, axis)
        stop = start + 1
    elif isinstance(obj, slice) and obj.step in (None, 1):
        start, stop, _ = obj.indices(size)
        stop = max(start, stop)
    else:
        return _in_order_of(arr, arr[along(axis, np.delete(np.arange(size), obj))])
    return _in_order_of(arr, concatenate([arr[along(axis, slice(start))], arr[along(axis, slice(stop, None))]], axis))


@implements(np.trim_zeros)
def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axis = None) -> Any:
    """Return a view without the slices of zeros at the front ("f") and the back ("b") of each axis."""
    a, trim = as_tensor(filt), trim.lower()
    if trim not in ("fb", "bf", "f", "b"):
        raise ValueError(f"trim_zeros trims 'f', 'b' or 'fb', not {trim!r}")
    axes = as_axes(axis, a.ndim)
    # NumPy's poly1d trims its coefficients through this function, and the slope in one that is 0 is not 0.
    if not axes or (a.requires_grad and "numpy.lib._polynomial_impl" in calling_modules()):
        return filt
    is_set, index = a != 0, [slice(None)] * a.ndim
    for each in axes:
        line = on_host(is_set.any(tuple([other for other in range(a.ndim) if other != each])))
        if line.any():
            start, stop = int(line.argmax()), len(line) - int(line[::-1].argmax())
            index[each] = slice(start if "f" in trim else None, stop if "b" in trim else None)
        else:
            index[each] = slice(0)
    return filt[index[0]] if a.ndim == 1 and isinstance(filt, list | tuple) else a[tuple(index)]
