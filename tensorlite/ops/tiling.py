"""Repeating and rolling the elements of an array."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorlite.core.fast_apply import apply_unary
from tensorlite.core.sizes import Size, same, typical
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor, wrap_array
from tensorlite.ops.arguments import along, as_new_shape, as_shape
from tensorlite.ops.conversion import as_tensor, copy
from tensorlite.ops.creation import zeros_like
from tensorlite.ops.delegation import delegates
from tensorlite.ops.host import on_host
from tensorlite.ops.shapes import atleast_1d, broadcast_to, expand_dims, ravel, reshape, with_axis
from tensorlite.primitives import shapes

__all__ = ["repeat", "resize", "roll", "tile"]


@delegates(np.roll)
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
    a, axis = with_axis(atleast_1d(a), axis)
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if type(repeats) is not Size and np.ndim(repeats):
        return a[along(axis, np.repeat(np.arange(size), on_host(repeats)))]
    count = repeats if type(repeats) is Size else operator.index(repeats)
    if typical(count) < 0:
        raise ValueError(f"repeat needs a count that is not negative, not {count}")
    copies = copy(broadcast_to(expand_dims(a, axis + 1), (*before, size, count, *after)), "C")
    return reshape(copies, (*before, size * count, *after))


@implements(np.resize)
def resize(a: ArrayLike, new_shape: Any) -> Tensor:
    """Return an array of this shape, filled with the elements of `a` over and over."""
    a, shape = ravel(a), as_new_shape(new_shape)
    total = math.prod(shape)
    if same(a.size, 0) or same(total, 0):
        return zeros_like(a, shape=shape)
    repeated = copy(a[:total]) if total <= a.size else tile(a, -(-total // a.size))[:total]
    return reshape(repeated, shape)
