"""Functions that put arrays together, take them apart, or repeat them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorlite.core import dtypes
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.shortcuts import apply_unary
from tensorlite.core.sizes import Size, same, typical
from tensorlite.core.value import Value
from tensorlite.handle.convert import as_dtype, as_value, device_of, operands
from tensorlite.handle.memory import value_of
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor, wrap_array
from tensorlite.ops.creation import as_shape, as_tensor, as_tensors, copy, on_host
from tensorlite.ops.delegation import delegates
from tensorlite.ops.shapes import atleast_1d, atleast_2d, broadcast_to, expand_dims, ravel, reshape
from tensorlite.ops.ufuncs import into
from tensorlite.primitives import shapes

__all__ = [
    "array_split", "column_stack", "concat", "concatenate", "hstack", "repeat", "roll", "split", "stack", "tile",
    "vstack",
]  # fmt: skip


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """Return the index that applies `item` to one axis."""
    return (*(slice(None),) * axis, item)


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[ArrayLike],
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Tensor:
    """Join arrays along an axis that they have."""
    arrays = _listed(arrays, "concatenate")
    if axis is None:
        # Here alone a Python number is an array, and it does not widen the others.
        common = dtypes.result_type(*operands(*arrays))
        arrays = [ravel(a) for a in as_tensors([np.array(a, common) if type(a) in NUMBERS else a for a in arrays])]
    device = device_of(arrays)
    return _joined([as_value(a, None, device) for a in arrays], axis or 0, out, dtype, casting)


concat = concatenate


def _listed(arrays: Sequence[ArrayLike], name: str) -> list[ArrayLike]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError(f"{name} needs a sequence of arrays, such as a list, not a {type(arrays).__name__}")
    if not (listed := list(arrays)):
        raise ValueError(f"need at least one array to {name}")
    return listed


def _joined(parts: list[Value], axis: int, out: Any, dtype: Any, casting: Any) -> Tensor:
    if parts[0].ndim == 0:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    if out is not None and dtype is not None:
        raise TypeError("concatenate takes out or dtype, not both")
    kinds = {part.dtype for part in parts}
    dtype = getattr(out, "dtype", dtype)
    dtype = np.result_type(*kinds) if dtype is None else dtypes.checked(dtype)
    for kind in kinds:
        if not np.can_cast(kind, dtype, casting):
            raise TypeError(f"concatenate cannot cast {kind} to {dtype} according to the rule {casting!r}")
    result = shapes.join([as_dtype(part, dtype) for part in parts], normalize_axis_index(axis, parts[0].ndim))
    return into(out, result, "concatenate", casting)


def stacked(arrays: Sequence[ArrayLike]) -> list[Tensor]:
    """Return what one of the stacking functions was given, as Tensors on one device."""
    return as_tensors(_listed(arrays, "stack"))


@implements(np.stack)
def stack(
    arrays: Sequence[ArrayLike], axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Tensor:
    """Join arrays of one shape along a new axis."""
    parts = [value_of(part) for part in stacked(arrays)]
    shape = parts[0].shape
    if not all(same(part.shape, shape) for part in parts):
        found = ", ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ValueError(f"stack of {found}: all input arrays must have the same shape")
    axis = normalize_axis_index(axis, len(shape) + 1)
    params = {"shape": (*shape[:axis], 1, *shape[axis:])}
    return _joined([apply_unary(shapes.reshape, part, params) for part in parts], axis, out, dtype, casting)


@implements(np.vstack)
def vstack(tup: Sequence[ArrayLike], *, dtype: Any = None, casting: Any = "same_kind") -> Tensor:
    """Join arrays as rows."""
    return concatenate([atleast_2d(a) for a in stacked(tup)], 0, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Sequence[ArrayLike], *, dtype: Any = None, casting: Any = "same_kind") -> Tensor:
    """Join arrays side by side."""
    parts = [atleast_1d(a) for a in stacked(tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@implements(np.column_stack)
def column_stack(tup: Sequence[ArrayLike]) -> Tensor:
    """Join vectors, as columns, and matrices side by side."""
    return concatenate([a if a.ndim > 1 else atleast_2d(a).T for a in stacked(tup)], 1)


@implements(np.array_split)
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Return views of the parts between these positions, or of this many nearly equal parts."""
    ary = as_tensor(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        edges: list[Any] = [0, *as_shape(indices_or_sections), None]
    else:
        count = int(indices_or_sections)
        if count <= 0:
            raise ValueError(f"the number of sections must be larger than 0, not {count}")
        each = ary.shape[axis] // count
        edges = list(accumulate((each + (part < ary.shape[axis] - each * count) for part in range(count)), initial=0))
    return [ary[along(axis, slice(start, stop))] for start, stop in pairwise(edges)]


@implements(np.split)
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Return views of the parts between these positions, or of this many equal parts."""
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and not same(parts[0].shape, parts[-1].shape):
        raise ValueError(f"split of {np.shape(ary)} into {indices_or_sections} does not result in an equal division")
    return parts


@implements(np.roll)
def roll(a: ArrayLike, shift: Any, axis: Axis = None) -> Tensor:
    """Shift the elements along an axis. Those that fall off the end come in at the start."""
    a = as_tensor(a)
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.shape)
    result = a
    for by, each in np.broadcast(as_shape(shift), normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)):
        size = a.shape[each]
        if by := (int(by) if type(size) is Size else int(by) % (size or 1)):
            result = wrap_array(apply_unary(shapes.roll, value_of(result), {"shift": by, "axis": int(each)}))
    return copy(a) if result is a else result


@delegates(np.tile)
def tile(A: ArrayLike, reps: Any) -> Tensor:
    """Repeat the whole array `reps` times along each axis."""
    a, reps = as_tensor(A), as_shape(reps)
    rank = max(a.ndim, len(reps))
    pairs = list(zip((1,) * (rank - len(reps)) + reps, (1,) * (rank - a.ndim) + a.shape, strict=True))
    spread = reshape(a, [size for _, length in pairs for size in (1, length)])
    copies = copy(broadcast_to(spread, [size for pair in pairs for size in pair]), "C")
    return reshape(copies, [count * length for count, length in pairs])


@delegates(np.repeat)
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    """Repeat each element, along an axis or after flattening."""
    a = ravel(a) if axis is None else atleast_1d(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if type(repeats) is not Size and np.ndim(repeats):
        return a[along(axis, np.repeat(np.arange(size), on_host(repeats)))]
    count = repeats if type(repeats) is Size else operator.index(repeats)
    if typical(count) < 0:
        raise ValueError(f"repeat needs a count that is not negative, not {count}")
    copies = copy(broadcast_to(expand_dims(a, axis + 1), (*before, size, count, *after)), "C")
    return reshape(copies, (*before, size * count, *after))
