"""Sorting, searching and sets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorlite.core.primitive import Primitive
from tensorlite.handle.memory import value_of
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap_array
from tensorlite.ops.calculation.common import fresh, refuse, run, together
from tensorlite.ops.creation import as_tensor
from tensorlite.ops.delegation import delegates
from tensorlite.ops.fallback import run_in_numpy
from tensorlite.ops.joining import concatenate
from tensorlite.ops.selection import take, where
from tensorlite.ops.shapes import flip, moveaxis, ravel
from tensorlite.primitives import rows

__all__ = [
    "argpartition", "argsort", "digitize", "intersect1d", "isin", "lexsort", "partition", "searchsorted", "setdiff1d",
    "setxor1d", "sort", "sort_complex", "union1d", "unique", "unique_all", "unique_counts", "unique_inverse",
    "unique_values",
]  # fmt: skip


def _along(primitive: Primitive, a: ArrayLike, axis: int | None, order: Any, **params: Any) -> Tensor:
    if order is not None:
        raise ValueError("order names the fields of records, which a Tensor does not have")
    a = ravel(a) if axis is None else as_tensor(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    return fresh(moveaxis(run(primitive, moveaxis(a, axis, -1), **params), -1, axis))


def _kind(kind: Any, stable: Any) -> str | None:
    np.sort(np.empty(0), kind=kind, stable=stable)  # For NumPy's errors.
    return "stable" if stable else kind


def _at_least_vector(a: ArrayLike) -> Tensor:
    a = as_tensor(a)
    return a if a.ndim else a[None]


def _ranks(kth: ArrayLike, kind: str) -> tuple[int, ...]:
    ranks = np.asarray(kth)
    if kind != "introselect" or ranks.ndim > 1 or ranks.dtype.kind == "b":
        raise ValueError(f"partitioning needs the kind 'introselect' and integer positions, not {kind!r} and {kth}")
    if ranks.dtype.kind not in "iu":
        raise TypeError(f"the positions to partition at must be integers, not {ranks.dtype}")
    return tuple(ranks.ravel().tolist())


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
    """Return a sorted copy, with NaN as the largest. Equal elements get their gradients in the stable order."""
    if descending:
        return fresh(flip(sort(flip(a, axis), axis, kind, order, stable=stable), axis))
    return _along(rows.sort, a, axis, order, kind=_kind(kind, stable))


@delegates(np.argsort)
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
    if descending:  # Reversing twice keeps equal elements in their order.
        stable = True if kind is stable is None else stable
        backwards = argsort(flip(_at_least_vector(a), axis), axis, kind, order, stable=stable)
        return backwards.shape[axis or 0] - 1 - flip(backwards, axis)
    return _along(rows.argsort, _at_least_vector(a), axis, order, kind=_kind(kind, stable))


@delegates(np.partition)
def partition(a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None) -> Tensor:
    """Return a copy with the `kth` elements where sorting would put them, and no larger one before them."""
    return _along(rows.partition, a, axis, order, kth=_ranks(kth, kind))


@delegates(np.argpartition)
def argpartition(a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None) -> Tensor:
    """Return indices that would partition along `axis`."""
    return _along(rows.argpartition, _at_least_vector(a), axis, order, kth=_ranks(kth, kind))


@delegates(np.sort_complex)
def sort_complex(a: ArrayLike) -> Tensor:
    """Sort by real part and then by imaginary part, and return complex numbers."""
    result = sort(a)
    return result.astype(np.sort_complex(np.empty(0, result.dtype)).dtype, copy=False)


@delegates(np.lexsort)
def lexsort(keys: ArrayLike, axis: int = -1) -> Tensor:
    """Return the indices that would sort by the last key, with ties decided by the keys before it."""
    keys = together(*keys)
    if not keys:
        raise TypeError("lexsort needs at least one key")
    if len({key.shape for key in keys}) > 1:
        raise ValueError(f"all keys need to be the same shape, not {[key.shape for key in keys]}")
    if not keys[0].ndim:
        return lexsort([key[None] for key in keys], axis)[0]
    return fresh(moveaxis(run(rows.lexsort, *(moveaxis(key, axis, -1) for key in keys)), -1, axis))


@delegates(np.searchsorted)
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike = None) -> Tensor:
    """Return where each of `v` would go into the sorted vector `a`: before its equals, or after on the "right"."""
    a, v = together(a, v)
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError(f"searchsorted needs a vector and the side 'left' or 'right', not {a.shape} and {side!r}")
    if sorter is not None:
        sorter = together(a, sorter)[1]
        if sorter.ndim != 1 or sorter.dtype.kind not in "iu":
            raise TypeError(f"sorter must be a vector of integers, not {sorter.dtype}{sorter.shape}")
        if sorter.shape != a.shape:
            raise ValueError(f"sorter has shape {sorter.shape}, but the array has {a.shape}")
        refuse((sorter < 0) | (sorter >= a.shape[0]), "sorter has an index that is out of range")
        a = a[sorter]
    return fresh(run(rows.searchsorted, v.ravel(), a, side=side).reshape(v.shape))


@delegates(np.digitize)
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Tensor:
    """Return the bin of each element, given rising or falling edges. With `right`, a bin includes its larger edge."""
    x, bins = together(x, bins)
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise TypeError("digitize needs real numbers, not complex ones")
    if bins.ndim != 1:
        raise ValueError(f"digitize needs a vector of edges, not shape {bins.shape}")
    up, down, changes = bins[1:] > bins[:-1], bins[1:] < bins[:-1], bins[1:] != bins[:-1]
    falling = (changes & ~up & (changes.cumsum() == 1)).any()  # The first change sets the direction.
    refuse(where(falling, up, down), "bins must be monotonically increasing or decreasing")
    found = searchsorted(where(falling, bins[::-1], bins), x, "left" if right else "right")
    return fresh(where(falling, bins.shape[0] - found, found))


@delegates(np.isin)
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Tensor:
    """Say of each element whether it is among `test_elements`."""
    element, table = together(element, test_elements)
    options = {"assume_unique": bool(assume_unique), "invert": bool(invert)} | ({} if kind is None else {"kind": kind})
    found = run(rows.isin, element.ravel(), table.ravel(), **options)
    return wrap_array(value_of(found.reshape(element.shape)))


# The sizes of the results below depend on the values, so they cannot be recorded.


@delegates(np.unique)
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """Return the distinct elements, or slices along `axis`. The first of equal ones gets the gradient."""
    ar = as_tensor(ar)
    arguments = (ar.detach(), return_index or ar.requires_grad, return_inverse, return_counts, axis)
    results = run_in_numpy(np.unique, arguments, {"equal_nan": equal_nan, "sorted": sorted})
    if not ar.requires_grad:
        return results
    values, extras = take(ar, results[1], axis), results[1 if return_index else 2 :]
    return (values, *extras) if extras else values


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


@implements(np.unique_all)
def unique_all(x: ArrayLike) -> UniqueAllResult:
    """Return the distinct elements, where each first appears, which of them each element is, and their counts."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


@implements(np.unique_counts)
def unique_counts(x: ArrayLike) -> UniqueCountsResult:
    """Return the distinct elements, and how often each appears."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@implements(np.unique_inverse)
def unique_inverse(x: ArrayLike) -> UniqueInverseResult:
    """Return the distinct elements, and which of them each element is."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@implements(np.unique_values)
def unique_values(x: ArrayLike) -> Tensor:
    """Return the distinct elements, in no promised order. No NaN equals another."""
    return unique(x, equal_nan=False, sorted=False)


def _as_set(a: Tensor, assume_unique: bool) -> Tensor:
    return a.ravel() if assume_unique else unique(a)


@delegates(np.intersect1d)
def intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """Return the sorted elements that both have. They are taken from `ar1`, which so gets the gradient."""
    ar1, ar2 = together(ar1, ar2)
    arguments = (ar1.detach(), ar2.detach(), assume_unique, return_indices or ar1.requires_grad)
    results = run_in_numpy(np.intersect1d, arguments, {})
    if not ar1.requires_grad:
        return results
    common = take(ar1, results[1]).astype(results[0].dtype, copy=False)
    return (common, *results[1:]) if return_indices else common


@delegates(np.union1d)
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Tensor:
    """Return the sorted elements that either has."""
    return unique(concatenate((ar1, ar2), axis=None))


@delegates(np.setdiff1d)
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor:
    """Return the distinct elements of `ar1` that are not in `ar2`."""
    first, second = (_as_set(each, assume_unique) for each in together(ar1, ar2))
    return first[isin(first, second, assume_unique=True, invert=True)]


@delegates(np.setxor1d)
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor:
    """Return the sorted elements that just one of the two has."""
    first, second = (_as_set(each, assume_unique) for each in together(ar1, ar2))
    return sort(concatenate([setdiff1d(first, second, True), setdiff1d(second, first, True)]))
