"""Sorting, partitioning and searching."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tensorlite.core.primitive import Primitive
from tensorlite.handle.dispatch import implements, in_this_numpy
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.arguments import along, raise_if
from tensorlite.ops.conversion import as_tensor, as_tensors
from tensorlite.ops.delegation import delegates
from tensorlite.ops.results import as_result, run
from tensorlite.ops.selection import take_along_axis, where
from tensorlite.ops.shapes import atleast_1d, moveaxis, with_axis
from tensorlite.primitives import rows

__all__ = [
    "argpartition",
    "argsort",
    "digitize",
    "lexsort",
    "partition",
    "searchsorted",
    "sort",
    "sort_complex",
    "top_k",
]


def _run_along_axis(primitive: Primitive, a: ArrayLike, axis: int | None, order: Any, **params: Any) -> Tensor:
    if order is not None:
        raise ValueError("order names the fields of records, which a Tensor does not have")
    a, axis = with_axis(a, axis)
    return as_result(moveaxis(run(primitive, moveaxis(a, axis, -1), **params), -1, axis))


def _checked_kind(kind: Any, stable: Any) -> str | None:
    np.sort(np.empty(0), kind=kind, stable=stable)  # For NumPy's errors.
    return "stable" if stable else kind


def _checked_kth(kth: ArrayLike, kind: str) -> tuple[int, ...]:
    ranks = np.asarray(kth)
    if kind != "introselect" or ranks.ndim > 1 or ranks.dtype.kind == "b":
        raise ValueError(f"partitioning needs the kind 'introselect' and integer positions, not {kind!r} and {kth}")
    if ranks.dtype.kind not in "iu":
        raise TypeError(f"the positions to partition at must be integers, not {ranks.dtype}")
    return tuple(ranks.ravel().tolist())


def _reversed_order(a: ArrayLike) -> Tensor:
    """Map numbers so that their order is reversed, with NaN still last. Doing it twice gives them back."""
    a = as_tensor(a)
    return ~a if a.dtype.kind in "biu" else -a


@delegates(np.sort)
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: bool = False,
) -> Tensor:
    """Return a sorted copy, with NaN last. Equal elements get their gradients in the stable order."""
    if descending:
        return _reversed_order(sort(_reversed_order(a), axis, kind, order, stable=stable))
    return _run_along_axis(rows.sort, a, axis, order, kind=_checked_kind(kind, stable))


@delegates(np.argsort, when=lambda *args, descending=False, **kwargs: not descending)
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: bool = False,
) -> Tensor:
    """Return the indices that would sort along `axis`."""
    if descending:  # The array API, where this keyword comes from, is stable by default.
        return argsort(_reversed_order(a), axis, kind, order, stable=True if kind is stable is None else stable)
    return _run_along_axis(rows.argsort, atleast_1d(a), axis, order, kind=_checked_kind(kind, stable))


@delegates(np.partition)
def partition(
    a: ArrayLike,
    kth: Any,
    axis: int | None = -1,
    kind: str = "introselect",
    order: Any = None,
    descending: bool = False,
) -> Tensor:
    """Return a copy with the `kth` elements where sorting would put them, and no larger one before them."""
    if descending:
        return _reversed_order(partition(_reversed_order(a), kth, axis, kind, order))
    return _run_along_axis(rows.partition, a, axis, order, kth=_checked_kth(kth, kind))


@delegates(np.argpartition)
def argpartition(
    a: ArrayLike,
    kth: Any,
    axis: int | None = -1,
    kind: str = "introselect",
    order: Any = None,
    descending: bool = False,
) -> Tensor:
    """Return indices that would partition along `axis`."""
    a = atleast_1d(_reversed_order(a) if descending else a)
    return _run_along_axis(rows.argpartition, a, axis, order, kth=_checked_kth(kth, kind))


@implements(*in_this_numpy("top_k"))
def top_k(
    a: ArrayLike, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """Return the `k` "largest" or "smallest" elements along `axis`, and their indices. NaN counts last either way."""
    a, axis = with_axis(a, axis)
    if mode not in ("largest", "smallest") or not 0 <= operator.index(k) <= a.shape[axis]:
        raise ValueError(f"top_k needs 'largest' or 'smallest', and a k up to {a.shape[axis]}, not {mode!r} and {k}")
    keys = _reversed_order(a.detach()) if mode == "largest" else a.detach()
    found = (argpartition(keys, k - 1, axis) if k else argsort(keys, axis))[along(axis, slice(k))]
    if sorted:
        found = take_along_axis(found, argsort(take_along_axis(keys, found, axis), axis), axis)
    return take_along_axis(a, found, axis), found


@delegates(np.sort_complex)
def sort_complex(a: ArrayLike) -> Tensor:
    """Sort by real part and then by imaginary part, and return complex numbers."""
    result = sort(a)
    return result.astype(np.sort_complex(np.empty(0, result.dtype)).dtype, copy=False)


@delegates(np.lexsort)
def lexsort(keys: ArrayLike, axis: int = -1) -> Tensor:
    """Return the indices that would sort by the last key, with ties decided by the keys before it."""
    keys = as_tensors(*keys)
    if not keys:
        raise TypeError("lexsort needs at least one key")
    if len({key.shape for key in keys}) > 1:
        raise ValueError(f"all keys need to be the same shape, not {[key.shape for key in keys]}")
    if not keys[0].ndim:
        return lexsort([key[None] for key in keys], axis)[0]
    return as_result(moveaxis(run(rows.lexsort, *(moveaxis(key, axis, -1) for key in keys)), -1, axis))


@delegates(np.searchsorted)
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike = None) -> Tensor:
    """Return where each of `v` would go into the sorted vector `a`: before its equals, or after on the "right"."""
    a, v = as_tensors(a, v)
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError(f"searchsorted needs a vector and the side 'left' or 'right', not {a.shape} and {side!r}")
    if sorter is not None:
        sorter = as_tensor(sorter, a)
        if sorter.ndim != 1 or sorter.dtype.kind not in "iu":
            raise TypeError(f"sorter must be a vector of integers, not {sorter.dtype}{sorter.shape}")
        if sorter.shape != a.shape:
            raise ValueError(f"sorter has shape {sorter.shape}, but the array has {a.shape}")
        raise_if((sorter < 0) | (sorter >= a.shape[0]), "sorter has an index that is out of range")
        a = a[sorter]
    return as_result(run(rows.searchsorted, v.ravel(), a, side=side).reshape(v.shape))


@delegates(np.digitize)
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Tensor:
    """Return the bin of each element, given rising or falling edges. With `right`, a bin includes its larger edge."""
    x, bins = as_tensors(x, bins)
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise TypeError("digitize needs real numbers, not complex ones")
    if bins.ndim != 1:
        raise ValueError(f"digitize needs a vector of edges, not shape {bins.shape}")
    up, down, changes = bins[1:] > bins[:-1], bins[1:] < bins[:-1], bins[1:] != bins[:-1]
    falling = (changes & ~up & (changes.cumsum() == 1)).any()  # The first change sets the direction.
    raise_if(where(falling, up, down), "bins must be monotonically increasing or decreasing")
    found = searchsorted(where(falling, bins[::-1], bins), x, "left" if right else "right")
    return as_result(where(falling, bins.shape[0] - found, found))
