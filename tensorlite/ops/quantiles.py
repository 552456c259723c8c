"""Medians and quantiles, with and without NaN. Each picks elements by rank, so none needs a full sort."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.sizes import same
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor
from tensorlite.ops.arguments import as_axes, as_rows, raise_if, warn_if
from tensorlite.ops.conversion import as_tensor, as_tensors, asarray
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import ceil, floor, isfinite, isnan, maximum, minimum, rint
from tensorlite.ops.joining import concatenate
from tensorlite.ops.nanfunctions import ALL_NAN, nanmean
from tensorlite.ops.reductions import mean
from tensorlite.ops.results import into, run
from tensorlite.ops.selection import take_along_axis, where
from tensorlite.ops.shapes import broadcast_to, moveaxis
from tensorlite.ops.sorting import argsort
from tensorlite.ops.statistics import broadcast_weights, count_nonzero
from tensorlite.primitives.rows import ranked, searchsorted

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

Position = Callable[[Any, Tensor], Tensor]
"""From the number of elements and a probability to a position among the sorted elements."""


def _hyndman_fan(alpha: float, beta: float) -> Position:
    """Return one of Hyndman and Fan's continuous estimators."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_DISCRETE: dict[str, Position] = {
    "inverted_cdf": lambda n, q: ceil(n * q - 1),
    "closest_observation": lambda n, q: rint(n * q) - 1,
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
}
_INTERPOLATING: dict[str, Position] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: 0.5 * (floor((n - 1) * q) + ceil((n - 1) * q)),
    "averaged_inverted_cdf": lambda n, q: n * q - 1,
    "interpolated_inverted_cdf": _hyndman_fan(0, 1),
    "hazen": _hyndman_fan(0.5, 0.5),
    "weibull": _hyndman_fan(0, 0),
    "median_unbiased": _hyndman_fan(1 / 3, 1 / 3),
    "normal_unbiased": _hyndman_fan(3 / 8, 3 / 8),
}


def _rows(a: Tensor, axis: Axis, keepdims: bool) -> tuple[Tensor, tuple[Any, ...]]:
    """As `as_rows`, but refuse any axis for a 0-d array, as NumPy's quantiles do."""
    return as_rows(a, as_axes(axis, a.ndim), keepdims)


def _count(rows: Tensor, skip_nan: bool) -> Any:
    """Return how many elements of each row take part. Those that do not, being NaN, rank last."""
    if not skip_nan or not is_inexact(rows.dtype):
        return rows.shape[-1]
    count = count_nonzero(~isnan(rows), -1, keepdims=True)
    warn_if(count == 0, ALL_NAN, for_each=True)
    return maximum(count, 1)


def _at_ranks(rows: Tensor, count: Any, *ranks: Any) -> list[Tensor]:
    """Return the elements at several arrays of ranks, found together."""
    inside = [maximum(minimum(asarray(rank, np.intp, device=rows.device), count - 1), 0) for rank in ranks]
    width = inside[0].shape[-1]
    wanted = concatenate(inside, -1)
    found = run(ranked, rows, broadcast_to(wanted, (*rows.shape[:-1], wanted.shape[-1])))
    return [found[..., at * width : (at + 1) * width] for at in range(len(ranks))]


def _propagate_nan(result: Tensor, rows: Tensor, skip_nan: bool) -> Tensor:
    if skip_nan or not is_inexact(rows.dtype):
        return result
    largest = rows.max(-1, keepdims=True)
    return where(isnan(largest), largest, result)


def _median(a: ArrayLike, axis: Axis, out: Any, keepdims: bool, skip_nan: bool) -> Tensor:
    rows, shape = _rows(as_tensor(a), axis, keepdims)
    if same(rows.shape[-1], 0):
        return into(out, value_of((nanmean if skip_nan else mean)(rows, -1).reshape(shape)), "median", "unsafe")
    count = _count(rows, skip_nan)
    if isinstance(count, Tensor):
        low, high = _at_ranks(rows, count, (count - 1) // 2, count // 2)
        pair = concatenate([low, high], -1)
        middle = pair.mean(-1, keepdims=True, where=concatenate([count > 0, count % 2 == 0], -1))
    else:
        (pair,) = _at_ranks(rows, count, sorted({(count - 1) // 2, count // 2}))
        middle = pair.mean(-1, keepdims=True)
    return into(out, value_of(_propagate_nan(middle, rows, skip_nan).reshape(shape)), "median", "unsafe")


@delegates(np.median)
def median(
    a: ArrayLike, axis: Axis = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """Return the middle element, or the mean of the middle two. The input is never overwritten."""
    return _median(a, axis, out, keepdims, skip_nan=False)


@implements(np.nanmedian)
def nanmedian(
    a: ArrayLike, axis: Axis = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """Return the median of the elements that are not NaN."""
    return _median(a, axis, out, keepdims, skip_nan=True)


def _unweighted(rows: Tensor, q: Tensor, method: str, skip_nan: bool, is_weak: bool) -> Tensor:
    count = _count(rows, skip_nan)
    n = count.astype(q.dtype) if isinstance(count, Tensor) and is_inexact(q.dtype) else count
    position = (_DISCRETE | _INTERPOLATING)[method](n, q if is_inexact(q.dtype) else q.astype(np.intp))
    if method in _DISCRETE or (method == "linear" and position.dtype.kind == "i"):
        return _at_ranks(rows, count, position)[0]
    below = floor(position)
    low, high = _at_ranks(rows, count, below, below + 1)
    fraction = position - below
    if method == "averaged_inverted_cdf":
        fraction = where(fraction == 0, 0.5, ceil(fraction))
    dtype = np.result_type(rows.dtype, 0.5 if is_weak else fraction.dtype)
    # Starting from the nearer end makes the result exact at both, and monotonic between them.
    from_top = fraction >= 0.5
    return where(from_top, high, low) + (high - low) * where(from_top, fraction - 1, fraction).astype(dtype)


def _weighted(rows: Tensor, weights: Tensor, q: Tensor, skip_nan: bool) -> Tensor:
    """Return the first element at which the share of the weight reaches each `q`."""
    raise_if(weights < 0, "weights cannot be negative")
    count = _count(rows, skip_nan)
    if isinstance(count, Tensor):
        weights = where(isnan(rows), isnan(rows).all(-1, keepdims=True), weights)
    order = argsort(rows, stable=True)
    running = take_along_axis(weights, order).cumsum(-1, np.float64)
    total = running[..., -1:]
    raise_if(~isfinite(total) | (total == 0), "weights must be finite, and not all zero")
    shares = (running / total).astype(q.dtype if q.dtype.kind == "f" else np.float64)
    wanted = broadcast_to(q, (*rows.shape[:-1], q.shape[0]))
    ranks = run(searchsorted, wanted, where(shares == 0, -1, shares), side="left")
    return take_along_axis(rows, take_along_axis(order, minimum(ranks, count - 1)))


def _define_quantile(original: Any, whole: int, skip_nan: bool) -> Callable[..., Tensor]:
    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axis = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike = None,
    ) -> Tensor:
        is_weak = type(q) in (int, float)
        a, q = as_tensors(a, q)
        if a.dtype.kind == "c":
            raise TypeError(f"{name} needs real numbers, not {a.dtype}")
        if method not in _DISCRETE and method not in _INTERPOLATING:
            raise ValueError(f"{method!r} is not a valid method; use one of {sorted(_DISCRETE | _INTERPOLATING)}")
        if weights is not None and method != "inverted_cdf":
            raise ValueError(f"only the method 'inverted_cdf' supports weights, not {method!r}")
        if q.ndim > 2:
            raise ValueError(f"q can have at most two axes, not shape {q.shape}")
        raise_if(
            ~((q >= 0) & (q <= whole)),
            f"{'Quantiles' if whole == 1 else 'Percentiles'} must be in the range [0, {whole}]",
        )
        if skip_nan and same(a.size, 0):
            return nanmean(a, axis, out=out, keepdims=keepdims)
        rows, shape = _rows(a, axis, keepdims)
        if weights is not None:
            weights = broadcast_to(broadcast_weights(as_tensor(weights, a), a, axis), a.shape)
        if same(rows.shape[-1], 0):
            raise IndexError(f"{name} needs elements along the axis, which shape {a.shape} lacks")
        probabilities = (q if whole == 1 else q / whole).ravel()
        if weights is None:
            result = _unweighted(rows, probabilities, method, skip_nan, is_weak)
        else:
            result = _weighted(rows, as_rows(weights, axis)[0], probabilities, skip_nan)
        result = moveaxis(_propagate_nan(result, rows, skip_nan), -1, 0).reshape(q.shape + shape)
        return into(out, value_of(result), name, "unsafe", broadcasts=not result.ndim)

    name = function.__name__ = function.__qualname__ = original.__name__
    elements = "elements that are not NaN" if skip_nan else "elements"
    function.__doc__ = f"Return the value below which `q` in {whole} of the {elements} lie, by one of NumPy's methods."
    return (implements if skip_nan else delegates)(original)(function)


quantile = _define_quantile(np.quantile, 1, skip_nan=False)
percentile = _define_quantile(np.percentile, 100, skip_nan=False)
nanquantile = _define_quantile(np.nanquantile, 1, skip_nan=True)
nanpercentile = _define_quantile(np.nanpercentile, 100, skip_nan=True)
