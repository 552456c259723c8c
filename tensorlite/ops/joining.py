"""Joining and splitting arrays."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorlite.core import dtypes
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.fast_apply import apply_unary
from tensorlite.core.nests import flatten, unflatten
from tensorlite.core.sizes import same
from tensorlite.core.value import Value
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_dtype, as_value, device_of, operands
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.arguments import along, as_shape
from tensorlite.ops.conversion import array, as_tensor, as_tensors, copy
from tensorlite.ops.delegation import delegates
from tensorlite.ops.results import into
from tensorlite.ops.shapes import atleast_1d, atleast_2d, atleast_3d, moveaxis, ravel
from tensorlite.primitives import shapes

__all__ = [
    "array_split", "block", "column_stack", "concat", "concatenate", "dsplit", "dstack", "hsplit", "hstack",
    "row_stack", "split", "stack", "unstack", "vsplit", "vstack",
]  # fmt: skip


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
    arrays = _as_list(arrays, "concatenate")
    if axis is None:
        # Here alone a Python number is an array, and it does not widen the others.
        common = dtypes.result_type(*operands(*arrays))
        arrays = [ravel(a) for a in as_tensors(*[np.array(a, common) if type(a) in NUMBERS else a for a in arrays])]
    device = device_of(arrays)
    return _concatenate([as_value(a, None, device) for a in arrays], axis or 0, out, dtype, casting)


concat = concatenate


def _as_list(arrays: Sequence[ArrayLike], name: str) -> list[ArrayLike]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError(f"{name} needs a sequence of arrays, such as a list, not a {type(arrays).__name__}")
    if not (listed := list(arrays)):
        raise ValueError(f"need at least one array to {name}")
    return listed


def _concatenate(parts: list[Value], axis: int, out: Any, dtype: Any, casting: Any) -> Tensor:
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


def _stack_inputs(arrays: Sequence[ArrayLike]) -> list[Tensor]:
    """Return what one of the stacking functions was given, as Tensors on one device."""
    return as_tensors(*_as_list(arrays, "stack"))


@delegates(np.stack)
def stack(
    arrays: Sequence[ArrayLike], axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Tensor:
    """Join arrays of one shape along a new axis."""
    parts = [value_of(part) for part in _stack_inputs(arrays)]
    shape = parts[0].shape
    if not all(same(part.shape, shape) for part in parts):
        found = ", ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ValueError(f"stack of {found}: all input arrays must have the same shape")
    axis = normalize_axis_index(axis, len(shape) + 1)
    params = {"shape": (*shape[:axis], 1, *shape[axis:])}
    return _concatenate([apply_unary(shapes.reshape, part, params) for part in parts], axis, out, dtype, casting)


@delegates(np.vstack)
def vstack(tup: Sequence[ArrayLike], *, dtype: Any = None, casting: Any = "same_kind") -> Tensor:
    """Join arrays as rows."""
    return concatenate([atleast_2d(a) for a in _stack_inputs(tup)], 0, dtype=dtype, casting=casting)


row_stack = vstack


@delegates(np.hstack)
def hstack(tup: Sequence[ArrayLike], *, dtype: Any = None, casting: Any = "same_kind") -> Tensor:
    """Join arrays side by side."""
    parts = [atleast_1d(a) for a in _stack_inputs(tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@delegates(np.dstack)
def dstack(tup: Sequence[ArrayLike]) -> Tensor:
    """Join arrays along the third axis."""
    return concatenate([atleast_3d(a) for a in _stack_inputs(tup)], 2)


@delegates(np.column_stack)
def column_stack(tup: Sequence[ArrayLike]) -> Tensor:
    """Join vectors, as columns, and matrices side by side."""
    return concatenate([a if a.ndim > 1 else atleast_2d(a).T for a in _stack_inputs(tup)], 1)


def _depth(blocks: Any) -> int:
    """Return how deeply the arrays of `block` are nested, which must be the same for all."""
    if type(blocks) is tuple:
        raise TypeError("block arranges arrays in lists only; make a tuple a list, or an array with tl.array")
    if not isinstance(blocks, list):
        return 0
    depths = set(map(_depth, blocks))
    if len(depths) != 1:
        raise ValueError("block needs lists that are not empty, with all arrays nested equally deeply")
    return depths.pop() + 1


@implements(np.block)
def block(arrays: Any) -> Tensor:
    """Join nested lists of arrays: the innermost along the last axis, the next along the one before, and so on."""
    depth, (leaves, structure) = _depth(arrays), flatten(arrays)
    parts = as_tensors(*leaves)
    rank = max(depth, *(part.ndim for part in parts))

    def joined(blocks: Any, depth: int) -> Tensor:
        if not depth:
            return array(blocks, copy=None, ndmin=rank)
        return concatenate([joined(each, depth - 1) for each in blocks], -depth)

    return joined(unflatten(structure, parts), depth) if depth else copy(parts[0])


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


def _split(name: str, ary: ArrayLike, indices_or_sections: Any, least: int, axis: int) -> list[Tensor]:
    ary = as_tensor(ary)
    if ary.ndim < least:
        raise ValueError(f"{name} needs an array with at least {least} axes, not shape {ary.shape}")
    return split(ary, indices_or_sections, min(axis, ary.ndim - 1))


@implements(np.vsplit)
def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Tensor]:
    """As `split`, between rows."""
    return _split("vsplit", ary, indices_or_sections, 2, 0)


@implements(np.hsplit)
def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Tensor]:
    """As `split`, between columns, or along a vector."""
    return _split("hsplit", ary, indices_or_sections, 1, 1)


@implements(np.dsplit)
def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Tensor]:
    """As `split`, along the third axis."""
    return _split("dsplit", ary, indices_or_sections, 3, 2)


@implements(np.unstack)
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Return views of the slices along an axis."""
    x = as_tensor(x)
    if x.ndim == 0:
        raise ValueError("unstack needs an array with at least one axis")
    return tuple(moveaxis(x, axis, 0))
