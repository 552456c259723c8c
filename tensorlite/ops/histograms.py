"""Counting into bins. Counts have a slope of 0 in the data; weights, edges and densities have gradients."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.sizes import same
from tensorlite.handle.dispatch import implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.arguments import raise_if
from tensorlite.ops.conversion import as_tensor, asarray
from tensorlite.ops.creation import arange, zeros
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import add, isfinite, maximum
from tensorlite.ops.fallback import run_in_numpy
from tensorlite.ops.joining import concatenate
from tensorlite.ops.reductions import diff
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import atleast_2d, ndim
from tensorlite.ops.sorting import searchsorted, sort
from tensorlite.primitives.faults import warn

__all__ = ["bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


def _totals(index: Tensor, weights: Tensor | None, length: int) -> Tensor:
    """Count the indices, or add their weights up in double precision."""
    dtype = np.dtype(np.intp) if weights is None else np.result_type(weights.dtype, np.float64)
    result = zeros(length, dtype, device=index.device)
    add.at(result, index, 1 if weights is None else weights)
    return result


def _checked_weights(weights: ArrayLike, data: Tensor) -> Tensor | None:
    if weights is None:
        return None
    weights = as_tensor(weights, data)
    if not same(weights.shape, data.shape):
        raise ValueError(f"weights must have the shape of the data, {data.shape}, not {weights.shape}")
    return weights


@delegates(np.bincount)
def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> Tensor:
    """Count how often each integer from 0 on appears, or add up the weights at each."""
    is_empty_list = isinstance(x, list | tuple) and not x
    x = as_tensor(x, 0 if weights is None else weights)
    if x.ndim != 1 or operator.index(minlength) < 0:
        raise ValueError(f"bincount needs a vector and a minlength of at least 0, not {x.shape} and {minlength}")
    x = x.astype(np.intp, casting="unsafe" if is_empty_list else "same_kind", copy=False)
    if (weights := _checked_weights(weights, x)) is not None:
        weights = weights.astype(np.float64, casting="safe", copy=False)
    if not x.size:
        return zeros(minlength, np.intp, device=x.device)
    raise_if(x.min() < 0, "bincount needs integers that are not negative")
    return _totals(x, weights, int(maximum(x.max() + 1, minlength)))


def _even_edges(data: Tensor, count: int, limits: Any, dtype: Any) -> Tensor:
    if limits is None:
        limits = (0, 1) if same(data.size, 0) else (data.min(), data.max())
    low, high = limits
    working = np.result_type(*(x.dtype for x in limits if hasattr(x, "dtype")), 0.5)
    low, high = (asarray(limit, working, device=data.device) for limit in (low, high))
    raise_if(low > high, "max must be larger than min in range parameter.")
    raise_if(~(isfinite(low) & isfinite(high)), "the range of a histogram must be finite; the data may hold NaN or inf")
    low, high = where(low == high, low - 0.5, low), where(low == high, high + 0.5, high)
    inner = arange(count, dtype=working, device=data.device) * ((high - low) / count) + low
    edges = concatenate([inner, high[None]]).astype(dtype or working, copy=False)
    raise_if(edges[:-1] >= edges[1:], f"Too many bins for data range. Cannot create {count} finite-sized bins.")
    return edges


def _edges(data: Tensor, bins: Any, limits: Any, dtype: Any = None) -> Tensor:
    if ndim(bins) == 0:
        if bins < 1:
            raise ValueError(f"the number of bins must be positive, not {bins}")
        return _even_edges(data, operator.index(bins), limits, dtype)
    edges = as_tensor(bins, data)
    if edges.ndim != 1:
        raise ValueError(f"the edges of bins must be a vector, not shape {edges.shape}")
    raise_if(edges[:-1] > edges[1:], "the edges of bins must increase monotonically")
    return edges


def _bin_numbers(data: Tensor, edges: Tensor) -> Tensor:
    """Return the bin of each element, from 1, with 0 below the edges. The last edge belongs to the last bin."""
    return searchsorted(edges, data, "right") - (data == edges[-1])


def _without_bools(a: ArrayLike) -> Tensor:
    a = as_tensor(a)
    if a.dtype != bool:
        return a
    warn("Converting input from bool to uint8 for a histogram")
    return a.astype(np.uint8)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None) -> Tensor:
    """Return the edges that `histogram` would use. A rule given by name picks only their number."""
    a = _without_bools(a)
    _checked_weights(weights, a)
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError(f"the rule {bins!r} for the number of bins cannot take weights")
        fixed = None if range is None else [x.detach() if isinstance(x, Tensor) else x for x in range]
        bins = run_in_numpy(np.histogram_bin_edges, (a.detach(), bins, fixed), {}).size - 1
    dtype = np.result_type(a.dtype, *(x.dtype for x in (() if range is None else range) if hasattr(x, "dtype")))
    return _edges(a, bins, range, dtype if is_inexact(dtype) else np.float64)


@implements(np.histogram)
def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[Tensor, Tensor]:
    """Return the count, the weight or the density in each bin, and the bins' edges."""
    a = _without_bools(a)
    edges, weights = histogram_bin_edges(a, bins, range, weights), _checked_weights(weights, a)
    if weights is None:
        ordered = sort(a.detach(), None)  # Which is quicker than a search for each element.
        counts = diff(concatenate([searchsorted(ordered, edges[:-1]), searchsorted(ordered, edges[-1:], "right")]))
    else:
        totals = _totals(_bin_numbers(a.ravel(), edges), weights.ravel(), edges.size + 1)
        counts = totals[1:-1].astype(weights.dtype)
    return counts / diff(edges).astype(np.float64) / counts.sum() if density else counts, edges


@implements(np.histogramdd)
def histogramdd(
    sample: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[Tensor, list[Tensor]]:
    """Return the histogram of points, given as the rows of a matrix or as a list of coordinates, and its edges."""
    is_matrix = len(getattr(sample, "shape", ())) == 2
    columns = list(as_tensor(sample).T if is_matrix else atleast_2d(as_tensor(sample)))
    bins = bins if isinstance(bins, list | tuple) or ndim(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(columns) == len(bins) == len(ranges) > 0 or columns[0].ndim != 1:
        raise ValueError(f"bins and range need an entry for each of the points' {len(columns)} coordinates")
    edges = list(map(_edges, columns, bins, ranges))
    index: Any = 0
    for column, each in zip(columns, edges, strict=True):
        index = index * (each.size + 1) + _bin_numbers(column, each)
    shape = [each.size + 1 for each in edges]
    totals = _totals(index, _checked_weights(weights, index), math.prod(shape)).reshape(shape)
    counts = totals[(slice(1, -1),) * len(shape)].astype(np.float64, casting="safe")
    if density:
        total = counts.sum()
        for axis, each in enumerate(edges):
            counts = counts / diff(each).reshape(-1, *(1,) * (len(edges) - 1 - axis))
        counts = counts / total
    return counts, edges


@implements(np.histogram2d)
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the histogram of points in a plane, and its edges along each axis."""
    if len(x) != len(y):
        raise ValueError(f"x and y must have the same length, not {len(x)} and {len(y)}")
    is_shared = (isinstance(bins, list | tuple) or ndim(bins)) and len(bins) > 2
    counts, edges = histogramdd([x, y], [bins, bins] if is_shared else bins, range, density, weights)
    return counts, edges[0], edges[1]
