"""Averages, covariances and the less common reductions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorlite.core.sizes import Size, same
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor
from tensorlite.ops.arguments import as_rows, raise_if, warn_if
from tensorlite.ops.conversion import as_tensor, as_tensors
from tensorlite.ops.creation import full, full_like
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import maximum, rint, sqrt, subtract
from tensorlite.ops.joining import concatenate
from tensorlite.ops.reductions import cumprod, cumsum
from tensorlite.ops.results import as_result, into, run
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import atleast_1d, atleast_2d, broadcast_to, ndim
from tensorlite.primitives import pointwise, rows
from tensorlite.primitives.faults import warn

__all__ = ["average", "corrcoef", "count_nonzero", "cov", "cumulative_prod", "cumulative_sum", "ptp"]


@delegates(np.ptp)
def ptp(a: ArrayLike, axis: Axis = None, out: Any = None, keepdims: bool = False) -> Tensor:
    """Return the largest element less the smallest."""
    a = as_tensor(a)
    return subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims), out=out)


@delegates(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Count the elements that are not zero."""
    flags, shape = as_rows(as_tensor(a).astype(bool, copy=False), axis, keepdims)
    return as_result(run(rows.count_true, flags).reshape(shape))


def _cumulative(running: Any, first: int | None, x: ArrayLike, axis: int | None, dtype: Any, out: Any) -> Tensor:
    x = atleast_1d(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"an array of shape {x.shape} needs an axis to accumulate along")
    axis = normalize_axis_index(axis or 0, x.ndim)
    if first is None:
        return running(x, axis, dtype, out)
    result = running(x, axis, dtype)
    start = full_like(result, first, shape=(*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return into(out, value_of(concatenate([start, result], axis)), running.__name__, "unsafe")


@implements(np.cumulative_sum)
def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Tensor:
    """Return the running sum, which with `include_initial` starts at 0."""
    return _cumulative(cumsum, 0 if include_initial else None, x, axis, dtype, out)


@implements(np.cumulative_prod)
def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Tensor:
    """Return the running product, which with `include_initial` starts at 1."""
    return _cumulative(cumprod, 1 if include_initial else None, x, axis, dtype, out)


def broadcast_weights(weights: Tensor, a: Tensor, axis: Axis) -> Tensor:
    """Return weights, given for every element or for the positions along `axis`, so that they broadcast to `a`."""
    if same(weights.shape, a.shape):
        return weights
    if axis is None:
        raise TypeError(f"weights of shape {weights.shape} for an array of shape {a.shape} need an axis")
    axes = normalize_axis_tuple(axis, a.ndim)
    if not same(weights.shape, tuple([a.shape[each] for each in axes])):
        raise ValueError(f"weights of shape {weights.shape} do not fit axes {axes} of an array of shape {a.shape}")
    in_order = weights.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    return in_order.reshape([size if each in axes else 1 for each, size in enumerate(a.shape)])


@delegates(np.average)
def average(
    a: ArrayLike, axis: Axis = None, weights: ArrayLike = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """Return the weighted mean, and with `returned` the sum of the weights too."""
    axis = None if axis is None else normalize_axis_tuple(axis, ndim(a))
    if weights is None:
        a = as_tensor(a)
        result = a.mean(axis, keepdims=keepdims)
        count = a.size // result.size
        return (result, as_result(full_like(result, count))) if returned else result
    a, weights = as_tensors(a, weights)
    weights = broadcast_weights(weights, a, axis)
    dtype = np.result_type(a.dtype, weights.dtype, *([np.float64] if a.dtype.kind in "biu" else []))
    total = weights.sum(axis, dtype, keepdims=keepdims)
    raise_if(total == 0, "the weights sum to zero, so they cannot be normalized", ZeroDivisionError)
    result = (a.astype(dtype, copy=False) * weights).sum(axis, keepdims=keepdims) / total
    return (result, as_result(broadcast_to(total, result.shape).copy())) if returned else result


def _observation_weights(name: str, weights: ArrayLike, data: Tensor) -> Tensor:
    weights = as_tensor(weights, data).astype(np.float64, copy=False)
    if name == "fweights":
        raise_if(weights != rint(weights), "fweights must be whole numbers", TypeError)
    if not same(weights.shape, data.shape[1:]):
        raise RuntimeError(f"{name} must have one entry for each of {data.shape[1]} observations, not {weights.shape}")
    raise_if(weights < 0, f"{name} cannot be negative")
    return weights


@delegates(np.cov)
def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: Any = None,
) -> Tensor:
    """Return the covariance matrix of variables, which are the rows, or without `rowvar` the columns."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"ddof must be an integer, not {ddof}")
    parts = as_tensors(m) if y is None else as_tensors(m, y)
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"cov needs at most two axes, not shapes {[part.shape for part in parts]}")
    dtype = np.result_type(*(part.dtype for part in parts), np.float64) if dtype is None else dtype
    blocks = [atleast_2d(part).astype(dtype, copy=False) for part in parts]
    if not rowvar:
        is_one_variable = [parts[0].ndim == 1, same(blocks[-1].shape[0], 1)]
        blocks = [block if single else block.T for block, single in zip(blocks, is_one_variable, strict=False)]
    if same(blocks[0].shape[0], 0):
        return full((0, 0), 0.0, device=parts[0].device)
    data = blocks[0] if y is None else concatenate(blocks)
    ddof = int(not bias) if ddof is None else ddof

    counts = None if fweights is None else _observation_weights("fweights", fweights, data)
    trust = None if aweights is None else _observation_weights("aweights", aweights, data)
    weights = trust if counts is None else counts if trust is None else counts * trust
    gaps = data - average(data, 1, weights, keepdims=True).astype(dtype, copy=False)
    complaint = "Degrees of freedom <= 0 for slice"
    if weights is None:
        freedom: Any = data.shape[1] - ddof
        if type(freedom) is Size:
            freedom = maximum(full((), freedom, device=data.device), 0)
        elif isinstance(freedom, int | float) and freedom <= 0:
            warn(complaint)
            freedom = 0
    else:
        total = weights.sum()
        freedom = total - (ddof if trust is None else ddof * (weights * trust).sum() / total)
        warn_if(freedom <= 0, complaint)
        freedom = maximum(freedom, 0)
    weighted = gaps if weights is None else gaps * weights
    products = gaps @ weighted.conj().T
    return (products / freedom).astype(products.dtype, copy=False).squeeze()


@delegates(np.corrcoef)
def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    """Return the matrix of Pearson's correlation coefficients."""

    def within_one(part: Tensor) -> Tensor:
        """Undo the rounding that leads past 1, without cutting the gradient as `clip` would."""
        return where(abs(part) > 1, part - (part - part.clip(-1, 1)).detach(), part)

    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    scales = sqrt(covariance.diagonal().real)
    result = covariance / scales[:, None] / scales
    if result.dtype.kind == "c":
        return run(pointwise.make_complex, within_one(result.real), within_one(result.imag))
    return within_one(result)
