"""Functions that put arrays together, take them apart, or repeat them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorlite.core import dtypes
from tensorlite.core.sizes import Size, same, typical
from tensorlite.handle.convert import as_dtype, as_value, device_of
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor
from tensorlite.ops.creation import as_shape, as_tensor, copy
from tensorlite.ops.shapes import atleast_1d, atleast_2d, broadcast_to, expand_dims, ravel, reshape
from tensorlite.ops.ufuncs import into
from tensorlite.primitives.shapes import join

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
    arrays = [ravel(a) for a in arrays] if axis is None else list(arrays)
    if not arrays:
        raise ValueError("need at least one array to concatenate")
    device = device_of(arrays)
    parts = [as_value(a, None, device) for a in arrays]
    if parts[0].ndim == 0:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    kinds = {part.dtype for part in parts}
    dtype = np.result_type(*kinds) if dtype is None else dtypes.checked(dtype)
    for kind in kinds:
        if not np.can_cast(kind, dtype, casting):
            raise TypeError(f"concatenate cannot cast {kind} to {dtype} according to the rule {casting!r}")
    result = join([as_dtype(part, dtype) for part in parts], normalize_axis_index(axis or 0, parts[0].ndim))
    return into(out, result, "concatenate", casting)


concat = concatenate


def _tensors(arrays: Sequence[ArrayLike]) -> list[Tensor]:
    arrays = list(arrays)
    device = device_of(arrays)
    return [a if isinstance(a, Tensor) else as_tensor(a).to(device) if device else as_tensor(a) for a in arrays]


@implements(np.stack)
def stack(arrays: Sequence[ArrayLike], axis: int = 0, out: Any = None, **options: Any) -> Tensor:
    """Join arrays of one shape along a new axis."""
    parts = _tensors(arrays)
    if not all(same(part.shape, parts[0].shape) for part in parts):
        found = ", ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ValueError(f"stack of {found}: all input arrays must have the same shape")
    return concatenate([expand_dims(part, axis) for part in parts], axis, out, **options)


@implements(np.vstack)
def vstack(tup: Sequence[ArrayLike], **options: Any) -> Tensor:
    """Join arrays as rows."""
    return concatenate([atleast_2d(a) for a in _tensors(tup)], 0, **options)


@implements(np.hstack)
def hstack(tup: Sequence[ArrayLike], **options: Any) -> Tensor:
    """Join arrays side by side."""
    parts = [atleast_1d(a) for a in _tensors(tup)]
    return concatenate(parts, 0 if parts and parts[0].ndim == 1 else 1, **options)


@implements(np.column_stack)
def column_stack(tup: Sequence[ArrayLike]) -> Tensor:
    """Join vectors, as columns, and matrices side by side."""
    return concatenate([a if a.ndim > 1 else atleast_2d(a).T for a in _tensors(tup)], 1)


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
            result = concatenate([result[along(each, slice(-by, None))], result[along(each, slice(-by))]], each)
    return copy(a) if result is a else result


@implements(np.tile)
def tile(A: ArrayLike, reps: Any) -> Tensor:
    """Repeat the whole array `reps` times along each axis."""
    a, reps = as_tensor(A), as_shape(reps)
    rank = max(a.ndim, len(reps))
    pairs = list(zip((1,) * (rank - len(reps)) + reps, (1,) * (rank - a.ndim) + a.shape, strict=True))
    spread = reshape(a, [size for _, length in pairs for size in (1, length)])
    copies = copy(broadcast_to(spread, [size for pair in pairs for size in pair]), "C")
    return reshape(copies, [count * length for count, length in pairs])


@implements(np.repeat)
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    """Repeat each element, along an axis or after flattening."""
    a = ravel(a) if axis is None else atleast_1d(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if type(repeats) is not Size and np.ndim(repeats):
        return a[along(axis, np.repeat(np.arange(size), np.asarray(repeats)))]
    count = repeats if type(repeats) is Size else operator.index(repeats)
    if typical(count) < 0:
        raise ValueError(f"repeat needs a count that is not negative, not {count}")
    copies = copy(broadcast_to(expand_dims(a, axis + 1), (*before, size, count, *after)), "C")
    return reshape(copies, (*before, size * count, *after))
