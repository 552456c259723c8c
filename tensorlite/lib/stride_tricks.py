"""Read-only views in which one element shows in several places."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorlite.core.sizes import typical
from tensorlite.handle.dispatch import implements
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor, view_of
from tensorlite.ops.arguments import as_shape
from tensorlite.ops.conversion import as_tensor
from tensorlite.ops.creation import sparse_indices, zeros
from tensorlite.ops.selection import bound_indices
from tensorlite.ops.shapes import (
    ravel,
)
from tensorlite.primitives.sliding_windows import windows

__all__ = ["as_strided", "sliding_window_view"]
__dir__ = __all__.copy


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: ArrayLike, window_shape: Any, axis: Axis = None, *, subok: bool = False, writeable: bool = False
) -> Tensor:
    """Return a read-only view of every window of this shape, whose axes come last."""
    x, sizes = as_tensor(x), as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    if len(sizes) != len(axes):
        raise ValueError(f"sliding_window_view needs a size for each of {len(axes)} axes, not {sizes}")
    if writeable:
        raise NotImplementedError("windows overlap, so they cannot be written; write to slices of the array itself")
    for each, size in zip(axes, sizes, strict=True):
        if not 0 <= typical(size) <= typical(x.shape[each]):
            raise ValueError(f"a window of shape {sizes} does not fit axis {each} of shape {x.shape}")
        x = view_of(x, (windows, {"axis": each, "size": size}), writeable=False)
    return x


def as_strided(
    x: ArrayLike,
    shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    subok: bool = False,
    writeable: bool = True,
    *,
    check_bounds: bool | None = None,
) -> Tensor:
    """Return the elements that these strides, in bytes, reach from the start of a contiguous array.

    The result is a read-only copy, and a step outside the array is an error whatever `check_bounds` says.
    """
    x = as_tensor(x)
    shape, strides = as_shape(x.shape if shape is None else shape), as_shape(x.strides if strides is None else strides)
    if len(shape) != len(strides) or any(
        stride % x.itemsize and size > 1 for size, stride in zip(shape, strides, strict=True)
    ):
        raise ValueError(f"as_strided needs a multiple of {x.itemsize} bytes for each axis of {shape}, not {strides}")
    if not x.flags.forc:
        raise ValueError("as_strided needs a contiguous array; pass a .copy(), or use sliding_window_view")
    positions = zeros(shape, np.intp, device=x.device)
    for counter, stride in zip(sparse_indices(shape, x.device), strides, strict=True):
        positions += counter * (stride // x.itemsize)
    return view_of(ravel(x, "A")[bound_indices(positions, x.size, "raise", "as_strided")], writeable=False)
