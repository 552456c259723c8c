"""Selecting elements by condition or by index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorlite.core import dtypes
from tensorlite.core.sizes import Shape, broadcast_shapes, same
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_value, device_of, operand, operands
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap, wrap_array
from tensorlite.ops.arguments import along
from tensorlite.ops.conversion import as_tensor, as_tensors, asarray, copy
from tensorlite.ops.creation import sparse_indices
from tensorlite.ops.delegation import delegates
from tensorlite.ops.fallback import run_in_numpy
from tensorlite.ops.joining import stack
from tensorlite.ops.results import into
from tensorlite.ops.rounding import clip
from tensorlite.ops.shapes import broadcast_arrays, ravel, with_axis
from tensorlite.primitives import pointwise

__all__ = [
    "argwhere", "choose", "compress", "extract", "flatnonzero", "nonzero", "select", "take", "take_along_axis", "where",
]  # fmt: skip


def as_indices(indices: ArrayLike, device: Any, name: str) -> Tensor:
    """Return integers or truth values as intp. An empty list counts as integers."""
    index = asarray(indices, device=device)
    if index.dtype.kind not in "biu" and (hasattr(indices, "dtype") or index.size):
        raise TypeError(f"{name} needs integer indices, not {index.dtype}")
    return index.astype(np.intp, copy=False)


def bound_indices(index: Tensor, size: int, mode: str, name: str) -> Tensor:
    """Bring positions into `range(size)` by wrapping or clipping them, or raise for one that is outside."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{name}'s mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise" and not same(size, 0):
        return index % size if mode == "wrap" else clip(index, 0, size - 1)
    try:
        return wrap(pointwise.bounded(value_of(index), low=0, high=size - 1, what=f"{name}'s index"))
    except IndexError as error:
        raise ValueError(str(error)) from None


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
    return run_in_numpy(np.nonzero, (as_tensor(a).detach(),), {})


@delegates(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> Tensor:
    """Return the flat positions of the elements that are not zero."""
    return nonzero(ravel(a))[0]


@delegates(np.argwhere)
def argwhere(a: ArrayLike) -> Tensor:
    """Return the index of each element that is not zero, as a row."""
    a = as_tensor(a)
    return stack(nonzero(a), 1) if a.ndim else flatnonzero(a)[:, None][:, :0]


@delegates(np.take)
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: Any = None, mode: str = "raise") -> Tensor:
    """Return the elements at `indices`, along an axis or after flattening."""
    a, axis = with_axis(as_tensor(a, indices), axis)
    index = as_indices(indices, a.device, "take")
    if mode != "raise" and not same(a.shape[axis], 0):
        index = bound_indices(index, a.shape[axis], mode, "take")
    return into(out, value_of(a[along(axis, copy(index))]), "take")


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    """Return, for each line along `axis`, the elements at that line's `indices`."""
    arr, indices = as_tensors(arr, indices)
    arr, axis = with_axis(arr, axis)
    return arr[index_along_axis(arr.shape, indices.to(arr.device), axis, "take_along_axis")]


def index_along_axis(shape: Shape, indices: Tensor, axis: int, name: str) -> tuple[Tensor, ...]:
    """Return the index that has `indices` on one axis of `shape`, and every position on the others."""
    if indices.dtype.kind not in "iu":
        raise IndexError(f"{name} needs integer indices, not {indices.dtype}")
    if indices.ndim != len(shape):
        raise ValueError(f"{name} of shape {shape} needs indices with as many axes, not shape {indices.shape}")
    index = sparse_indices(shape, indices.device)
    index[normalize_axis_index(axis, len(shape))] = indices
    return tuple(index)


@delegates(np.choose)
def choose(a: ArrayLike, choices: ArrayLike, out: Any = None, mode: str = "raise") -> Tensor:
    """Take each element from the choice that `a` names there."""
    if isinstance(choices, list | tuple):
        dtype, device = dtypes.result_type(*operands(*choices)), device_of((a, *choices))
        choices = stack(broadcast_arrays(*(asarray(choice, dtype, device=device) for choice in choices)))
    table = as_tensors(choices, a)[0]
    if table.ndim == 0:
        raise TypeError("choose needs a sequence of choices, not one number")
    which = bound_indices(as_indices(a, table.device, "choose"), table.shape[0], mode, "choose")
    broadcast_shapes(which.shape, table.shape[1:])
    return into(out, value_of(table[(copy(which), *sparse_indices(table.shape[1:], table.device))]), "choose", "unsafe")


@implements(np.select)
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Tensor:
    """Take each element from the choice whose condition is the first to hold there, or from `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select needs as many choices as conditions, and at least one, not {len(choicelist)}")
    device = device_of((*condlist, *choicelist, default))
    dtype = dtypes.result_type(*operands(*choicelist, default))
    result = asarray(default, dtype, device=device)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        condition = asarray(condition, device=device)
        if condition.dtype.kind != "b":
            raise TypeError(f"select needs boolean conditions, not {condition.dtype}")
        result = where(condition, asarray(choice, dtype, device=device), result)
    return result


@delegates(np.compress)
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Any = None) -> Tensor:
    """Return the slices along an axis, or the elements, where `condition` holds."""
    if np.ndim(condition) != 1:
        raise ValueError(f"compress needs a vector as its condition, not shape {np.shape(condition)}")
    condition, a = as_tensors(condition, a)
    return take(a, flatnonzero(condition), axis, out)


@delegates(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> Tensor:
    """Return the elements where `condition` holds, as a vector."""
    return compress(ravel(condition), arr)
