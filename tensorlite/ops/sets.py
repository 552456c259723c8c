"""Unique elements and set operations. Where the values decide the size of a result, it cannot be recorded."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap_array
from tensorlite.ops.conversion import as_tensor, as_tensors
from tensorlite.ops.delegation import delegates
from tensorlite.ops.fallback import run_in_numpy
from tensorlite.ops.joining import concatenate
from tensorlite.ops.results import run
from tensorlite.ops.selection import take
from tensorlite.ops.sorting import sort
from tensorlite.primitives import rows

__all__ = [
    "intersect1d", "isin", "setdiff1d", "setxor1d", "union1d", "unique", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
]  # fmt: skip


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
    element, table = as_tensors(element, test_elements)
    options = {"assume_unique": bool(assume_unique), "invert": bool(invert)} | ({} if kind is None else {"kind": kind})
    found = run(rows.isin, element.ravel(), table.ravel(), **options)
    return wrap_array(value_of(found.reshape(element.shape)))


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
    ar1, ar2 = as_tensors(ar1, ar2)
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
    first, second = (_as_set(each, assume_unique) for each in as_tensors(ar1, ar2))
    return first[isin(first, second, assume_unique=True, invert=True)]


@delegates(np.setxor1d)
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor:
    """Return the sorted elements that just one of the two has."""
    first, second = (_as_set(each, assume_unique) for each in as_tensors(ar1, ar2))
    return sort(concatenate([setdiff1d(first, second, True), setdiff1d(second, first, True)]))
