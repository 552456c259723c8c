"""Functions that choose elements by conditions or by flat positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.sizes import Shape, broadcast_shapes, same, typical
from tensorlite.handle.convert import device_of, operands
from tensorlite.handle.memory import value_of
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.arrangement.grids import counters
from tensorlite.ops.creation import (
    as_order,
    as_shape,
    as_tensor,
    as_tensors,
    asarray,
    copy,
    zeros,
    zeros_like,
)
from tensorlite.ops.delegation import delegates
from tensorlite.ops.joining import stack
from tensorlite.ops.selection import clip, nonzero, take, where
from tensorlite.ops.shapes import (
    broadcast_arrays,
    ravel,
)
from tensorlite.ops.ufuncs import into
from tensorlite.primitives import pointwise

__all__ = [
    "argwhere", "choose", "compress", "extract", "flatnonzero", "piecewise", "ravel_multi_index", "select",
    "unravel_index",
]  # fmt: skip


def as_positions(indices: ArrayLike, device: Any, name: str) -> Tensor:
    """Return integers or truth values as intp. An empty list counts as integers."""
    index = asarray(indices, device=device)
    if index.dtype.kind not in "biu" and (hasattr(indices, "dtype") or index.size):
        raise TypeError(f"{name} needs integer indices, not {index.dtype}")
    return index.astype(np.intp, copy=False)


def within(index: Tensor, size: int, mode: str, name: str) -> Tensor:
    """Bring positions into `range(size)` by wrapping or clipping them, or raise for one that is outside."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{name}'s mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise" and not same(size, 0):
        return index % size if mode == "wrap" else clip(index, 0, size - 1)
    try:
        return wrap(pointwise.bounded(value_of(index), low=0, high=size - 1, what=f"{name}'s index"))
    except IndexError as error:
        raise ValueError(str(error).partition(": ")[2]) from None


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


@delegates(np.choose)
def choose(a: ArrayLike, choices: ArrayLike, out: Any = None, mode: str = "raise") -> Tensor:
    """Take each element from the choice that `a` names there."""
    if isinstance(choices, list | tuple):
        dtype, device = dtypes.result_type(*operands(*choices)), device_of((a, *choices))
        choices = stack(broadcast_arrays(*(asarray(choice, dtype, device=device) for choice in choices)))
    table = as_tensors((choices, a))[0]
    if table.ndim == 0:
        raise TypeError("choose needs a sequence of choices, not one number")
    which = within(as_positions(a, table.device, "choose"), table.shape[0], mode, "choose")
    broadcast_shapes(which.shape, table.shape[1:])
    return into(out, value_of(table[(copy(which), *counters(table.shape[1:], table.device))]), "choose", "unsafe")


@implements(np.piecewise)
def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Tensor:
    """Evaluate each function, or take each constant, where its condition holds. One more serves where none does."""
    x = as_tensor(x)
    conditions = asarray(condlist, bool, device=x.device)
    if conditions.ndim == 0 or (conditions.ndim == 1 and x.ndim):
        conditions = conditions[None]
    masks = list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~conditions.any(0))
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise needs {len(masks)} or {len(masks) + 1} functions, not {len(funclist)}")
    result = zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args, **kw)
    return result


@delegates(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> Tensor:
    """Return the flat positions of the elements that are not zero."""
    return nonzero(ravel(a))[0]


@delegates(np.argwhere)
def argwhere(a: ArrayLike) -> Tensor:
    """Return the index of each element that is not zero, as a row."""
    a = as_tensor(a)
    return stack(nonzero(a), 1) if a.ndim else flatnonzero(a)[:, None][:, :0]


@delegates(np.compress)
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Any = None) -> Tensor:
    """Return the slices along an axis, or the elements, where `condition` holds."""
    if np.ndim(condition) != 1:
        raise ValueError(f"compress needs a vector as its condition, not shape {np.shape(condition)}")
    condition, a = as_tensors((condition, a))
    return take(a, flatnonzero(condition), axis, out)


@delegates(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> Tensor:
    """Return the elements where `condition` holds, as a vector."""
    return compress(ravel(condition), arr)


def _innermost_first(ndim: int, order: str) -> range:
    return range(ndim)[::-1] if as_order(order, "C", "CF") == "C" else range(ndim)


def _countable(shape: Any, name: str) -> Shape:
    shape = as_shape(shape)
    if min(typical(shape), default=0) < 0 or math.prod(typical(shape)) > np.iinfo(np.intp).max:
        raise ValueError(f"{name} needs a shape that an array could have, not {shape}")
    return shape


@delegates(np.ravel_multi_index)
def ravel_multi_index(multi_index: Sequence[ArrayLike], dims: Any, mode: Any = "raise", order: str = "C") -> Tensor:
    """Return the flat positions that an index array for each axis stands for, in an array of shape `dims`."""
    shape, given = _countable(dims, "ravel_multi_index"), list(multi_index)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if not len(given) == len(modes) == len(shape):
        raise ValueError(f"ravel_multi_index needs an index and a mode for each axis of {shape}")
    device = device_of(given)
    flat = zeros((), np.intp, device=device)[()]
    for axis in reversed(_innermost_first(len(shape), order)):
        index = as_positions(asarray(given[axis], device=device), device, "ravel_multi_index")
        flat = flat * shape[axis] + within(index, shape[axis], modes[axis], "ravel_multi_index")
    return flat


@delegates(np.unravel_index)
def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    """Return the index array for each axis that flat positions stand for, in an array of this shape."""
    shape, flat = _countable(shape, "unravel_index"), as_positions(as_tensor(indices), None, "unravel_index")
    if flat.ndim and not shape:
        raise ValueError("unravel_index takes only one position in an array without axes")
    rest, found = within(flat, math.prod(shape), "raise", "unravel_index"), {}
    for axis in _innermost_first(len(shape), order):
        outer = rest // shape[axis]
        rest, found[axis] = outer, rest - outer * shape[axis]
    return tuple([found[axis] for axis in range(len(shape))])
