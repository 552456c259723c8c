"""Functions that write into an array in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.sizes import same
from tensorlite.handle.dispatch import implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops import selection
from tensorlite.ops.conversion import as_target, as_tensor, asarray
from tensorlite.ops.indices import common_length
from tensorlite.ops.selection import as_indices, bound_indices, flatnonzero, index_along_axis
from tensorlite.ops.shapes import broadcast_to, ravel, reshape
from tensorlite.ops.tiling import resize

__all__ = ["copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"]


def _checked_target(a: Any, name: str) -> Tensor:
    if not isinstance(a, Tensor | np.ndarray):
        raise TypeError(f"{name} writes into a Tensor or an ndarray, not a {type(a).__name__}")
    return as_target(a)


def _checked_mask(a: Tensor, mask: ArrayLike, name: str) -> Tensor:
    mask = asarray(mask, bool, device=a.device)
    if not same(mask.size, a.size):
        raise ValueError(f"{name} needs a mask with as many elements as shape {a.shape}, not shape {mask.shape}")
    return mask


@implements(np.copyto)
def copyto(dst: Tensor, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True) -> None:
    """Write `src`, broadcast, into `dst` where `where` holds."""
    dst = _checked_target(dst, "copyto")
    if type(src) in (bool, int, float, complex):
        number = np.empty((), dst.dtype)
        np.copyto(number, src, casting)  # Python's numbers have casting rules of their own.
        src = number
    src = asarray(src, device=dst.device)
    if not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"copyto cannot cast {src.dtype} to {dst.dtype} according to the rule {casting!r}")
    if where is not True:
        if hasattr(where, "dtype") and where.dtype.kind != "b":
            raise TypeError(f"copyto needs a boolean array as where, not {where.dtype}")
        src = selection.where(broadcast_to(asarray(where, device=dst.device), dst.shape), src.astype(dst.dtype), dst)
    dst[...] = src


@implements(np.put)
def put(a: Tensor, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Write `v`, repeated as needed, at these flat positions."""
    a = _checked_target(a, "put")
    positions = ravel(asarray(ind, np.intp, device=a.device) if not hasattr(ind, "dtype") else ind)
    positions = as_indices(positions, a.device, "put")
    if same(a.size, 0) and positions.size:
        raise IndexError("put cannot replace elements of an empty array")
    a.flat[positions if mode == "raise" else bound_indices(positions, a.size, mode, "put")] = v


@implements(np.putmask)
def putmask(a: Tensor, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Where `mask` holds, write the element of `values`, repeated as needed, that has the same flat position."""
    a = _checked_target(a, "putmask")
    mask = reshape(_checked_mask(a, mask, "putmask"), a.shape)
    if hasattr(values, "dtype") and np.ndim(values) and not np.can_cast(values.dtype, a.dtype):
        raise TypeError(f"putmask cannot cast {values.dtype} to {a.dtype} safely")
    values = asarray(values, a.dtype, device=a.device)
    if not same(values.size, 0):
        a[...] = selection.where(mask, reshape(values, ()) if same(values.size, 1) else resize(values, a.shape), a)


@implements(np.place)
def place(arr: Tensor, mask: ArrayLike, vals: ArrayLike) -> None:
    """Where `mask` holds, write the elements of `vals` in turn, repeated as needed."""
    arr = _checked_target(arr, "place")
    positions = flatnonzero(_checked_mask(arr, mask, "place"))
    if positions.size and not as_tensor(vals).size:
        raise ValueError("place cannot insert from an empty array")
    arr.flat[positions] = vals


@implements(np.put_along_axis)
def put_along_axis(arr: Tensor, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Write `values` at each line's `indices`, for each line along `axis`."""
    arr = _checked_target(arr, "put_along_axis")
    indices = asarray(indices, device=arr.device)
    index = index_along_axis((arr.size,) if axis is None else arr.shape, indices, axis or 0, "put_along_axis")
    if axis is None:
        arr.flat[indices] = broadcast_to(values, indices.shape)
    else:
        arr[index] = values


@implements(np.fill_diagonal)
def fill_diagonal(a: Tensor, val: ArrayLike, wrap: bool = False) -> None:
    """Write `val`, repeated as needed, on the main diagonal. With `wrap`, that starts again in a tall matrix."""
    a = _checked_target(a, "fill_diagonal")
    if a.ndim == 2:
        columns = a.shape[1]
        a.flat[: None if wrap else columns * columns : columns + 1] = val
    else:
        side = common_length(a)
        a.flat[:: sum(side**power for power in range(a.ndim))] = val
