"""Reductions that leave NaN out. An element that is left out gets a gradient of exactly 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.dtypes import checked, is_inexact
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor
from tensorlite.ops import reductions, selection
from tensorlite.ops.arguments import raise_if, warn_if
from tensorlite.ops.conversion import as_tensor
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import isnan, maximum, sqrt
from tensorlite.ops.mathematical import fmax, fmin
from tensorlite.ops.results import into
from tensorlite.ops.statistics import count_nonzero
from tensorlite.ops.ufuncs import Ufunc

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum",
    "nanvar",
]  # fmt: skip

ALL_NAN = "All-NaN slice encountered"


def _replace_nan(a: ArrayLike, number: float) -> Tensor:
    a = as_tensor(a)
    return selection.where(isnan(a), number, a) if is_inexact(a.dtype) else a


@delegates(np.nansum)
def nansum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """Return the sum, with NaN taken for 0."""
    return reductions.sum(_replace_nan(a, 0), axis, dtype, out, keepdims, initial, where)


@delegates(np.nanprod)
def nanprod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """Return the product, with NaN taken for 1."""
    return reductions.prod(_replace_nan(a, 1), axis, dtype, out, keepdims, initial, where)


@implements(np.nancumsum)
def nancumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    """Return the running sum, with NaN taken for 0."""
    return reductions.cumsum(_replace_nan(a, 0), axis, dtype, out)


@implements(np.nancumprod)
def nancumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    """Return the running product, with NaN taken for 1."""
    return reductions.cumprod(_replace_nan(a, 1), axis, dtype, out)


def _extreme(ufunc: Ufunc, a: ArrayLike, axis: Axis, out: Any, keepdims: bool, initial: Any, where: Any) -> Tensor:
    result = ufunc.reduce(a, axis, None, out, keepdims, initial, where)
    warn_if(isnan(result), ALL_NAN)
    return result


@delegates(np.nanmax)
def nanmax(
    a: ArrayLike, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """Return the largest element that is not NaN. Ties share the gradient evenly."""
    return _extreme(fmax, a, axis, out, keepdims, initial, where)


@delegates(np.nanmin)
def nanmin(
    a: ArrayLike, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """Return the smallest element that is not NaN. Ties share the gradient evenly."""
    return _extreme(fmin, a, axis, out, keepdims, initial, where)


def _replace_nan_or_raise(a: ArrayLike, axis: int | None, stand_in: float) -> Tensor:
    a = as_tensor(a).detach()
    raise_if(isnan(a).all(axis), ALL_NAN)
    return _replace_nan(a, stand_in)


@delegates(np.nanargmax)
def nanargmax(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    """Return the position of the largest element that is not NaN."""
    return reductions.argmax(_replace_nan_or_raise(a, axis, -np.inf), axis, out, keepdims=keepdims)


@delegates(np.nanargmin)
def nanargmin(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    """Return the position of the smallest element that is not NaN."""
    return reductions.argmin(_replace_nan_or_raise(a, axis, np.inf), axis, out, keepdims=keepdims)


def _counted_elements(a: Tensor, dtype: Any, out: Any, where: ArrayLike) -> Tensor:
    """Say which elements of an inexact array count towards a mean."""
    for wanted in (dtype, getattr(out, "dtype", None)):
        if wanted is not None and not is_inexact(checked(wanted)):
            raise TypeError(f"the mean of {a.dtype} values needs an inexact dtype and output, not {np.dtype(wanted)}")
    return ~isnan(a) if where is True else ~isnan(a) & where


def _divide_by_count(total: Tensor, count: Tensor) -> Tensor:
    """Return the quotient in the dtype of `total`, and NaN where the count is not positive."""
    empty = count <= 0
    return selection.where(empty, np.nan, total / selection.where(empty, 1, count)).astype(total.dtype, copy=False)


@delegates(np.nanmean)
def nanmean(
    a: ArrayLike, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Tensor:
    """Return the mean of the elements that are not NaN."""
    a = as_tensor(a)
    if not is_inexact(a.dtype):
        return reductions.mean(a, axis, dtype, out, keepdims, where=where)
    present = _counted_elements(a, dtype, out, where)
    count = count_nonzero(present, axis, keepdims=keepdims)
    warn_if(count == 0, "Mean of empty slice")
    total = a.sum(axis, dtype, keepdims=keepdims, where=present)
    return into(out, value_of(_divide_by_count(total, count)), "nanmean", "unsafe")


def _deviations(
    a: Tensor, axis: Axis, dtype: Any, out: Any, ddof: float, where: ArrayLike, mean: ArrayLike
) -> tuple[Tensor, Tensor]:
    """Return the gaps from the mean, with 0 for what is left out, and the divisor of their squares."""
    present = _counted_elements(a, dtype, out, where)
    count = count_nonzero(present, axis, keepdims=True)
    if mean is None:
        mean = _divide_by_count(a.sum(axis, dtype, keepdims=True, where=present), count)
    warn_if(count <= ddof, "Degrees of freedom <= 0 for slice.")
    return selection.where(present, a - mean, 0).astype(a.dtype, copy=False), count - ddof


@delegates(np.nanvar)
def nanvar(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike = None,
    correction: float | None = None,
) -> Tensor:
    """Return the variance of the elements that are not NaN, with their count less `ddof` as divisor."""
    a = as_tensor(a)
    if not is_inexact(a.dtype):
        return reductions.var(a, axis, dtype, out, ddof, keepdims, where=where, mean=mean, correction=correction)
    gaps, freedom = _deviations(a, axis, dtype, out, reductions.resolve_ddof(ddof, correction), where, mean)
    total = reductions.abs_squared(gaps).sum(axis, dtype, keepdims=keepdims)
    return into(out, value_of(_divide_by_count(total, freedom.reshape(total.shape))), "nanvar", "unsafe")


@delegates(np.nanstd)
def nanstd(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike = None,
    correction: float | None = None,
) -> Tensor:
    """Return the standard deviation of the elements that are not NaN. Its slope is 0 where it is 0."""
    a = as_tensor(a)
    if not is_inexact(a.dtype):
        return reductions.std(a, axis, dtype, out, ddof, keepdims, where=where, mean=mean, correction=correction)
    gaps, freedom = _deviations(a, axis, dtype, out, reductions.resolve_ddof(ddof, correction), where, mean)
    length = reductions.euclidean(
        gaps if dtype is None else gaps.astype(np.result_type(a.dtype, dtype)), axis, keepdims
    )
    root = _divide_by_count(length, sqrt(maximum(freedom, 0)).reshape(length.shape))
    return into(out, value_of(root if dtype is None else root.astype(dtype)), "nanstd")
