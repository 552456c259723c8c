"""The view of all the windows that slide along an axis."""

from __future__ import annotations

from typing import Any

from tensorlite.core.layout import Layout
from tensorlite.core.primitive import Primitive, Support
from tensorlite.core.sizes import Shape, typical
from tensorlite.core.value import Spec


def _shape(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], shape[axis] - size + 1, *shape[axis + 1 :], size)


def _view(layout: Layout, axis: int, size: int) -> Layout:
    return Layout(_shape(layout.shape, axis, size), (*layout.strides, layout.strides[axis]), layout.offset)


def _kernel(xp: Any) -> Any:
    return lambda x, axis, size: xp.lib.stride_tricks.sliding_window_view(x, size, axis)


def _overlapped(xp: Any, g: Any, *, axis: int, size: int) -> Any:
    """Add up the antidiagonals of the two axes. Read with rows one shorter, a padded matrix has them as columns."""
    rank = g.ndim - 1
    others = [each for each in range(rank) if each != axis]
    # With the shorter axis as the rows, the padding at most doubles the size.
    pair = (rank, axis) if typical(size) <= typical(g.shape[axis]) else (axis, rank)
    g = xp.permute(g, axes=(*others, *pair))
    *stack, rows, columns = g.shape
    length = rows + columns - 1
    zeros = xp.broadcast(xp.iota(g, size=1), shape=(*stack, rows, rows))
    padded = xp.concatenate(g, zeros, axis=rank, edges=(0, columns, length + 1))
    flat = xp.subscript(xp.reshape(padded, shape=(*stack, rows * (length + 1))), index=(..., slice(rows * length)))
    total = xp.sum(xp.reshape(flat, shape=(*stack, rows, length)), axes=(rank - 1,), keepdims=False)
    return xp.permute(total, axes=(*range(axis), rank - 1, *range(axis, rank - 1)))


windows: Primitive = Primitive(
    "windows",
    "x",
    infer=lambda x, axis, size: Spec(_shape(x.shape, axis, size), x.dtype),
    vjp=[_overlapped],
    batch=lambda batch, batched, x, axis, size: windows(x, axis=axis + 1, size=size),
    kernel=_kernel,
    view=_view,
    support=Support.MOVES,
)
"""Has the start of each window of `size` elements along `axis`, and the elements of each along a new last axis."""
