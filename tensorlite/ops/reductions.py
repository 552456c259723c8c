"""Sums, products, extremes, means and variances along axes."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorlite.core import dtypes
from tensorlite.core.dtypes import DType
from tensorlite.core.fast_apply import apply_binary, apply_unary
from tensorlite.core.primitive import Primitive
from tensorlite.core.sizes import same
from tensorlite.core.value import Value
from tensorlite.handle.dispatch import implements, in_this_numpy
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_dtype, as_value
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor, wrap
from tensorlite.ops import selection
from tensorlite.ops.arguments import along, reduction_axes
from tensorlite.ops.conversion import as_tensor, as_tensors
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import maximum
from tensorlite.ops.results import into
from tensorlite.ops.shapes import atleast_1d, broadcast_to, diagonal, ravel
from tensorlite.primitives import pointwise, reductions, shapes
from tensorlite.primitives.faults import warn

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "cumprod", "cumsum", "diff", "max", "mean", "min", "minmax",
    "prod", "std", "sum", "trace", "var",
]  # fmt: skip

_BOOL = np.dtype(bool)


def _in_summing_dtype(value: Value, dtype: Any, out: Any) -> Value:
    """Cast to the dtype that NumPy sums in: the one asked for, one that holds `out`'s, or a word for integers."""
    if dtype is None and out is not None:
        dtype = np.result_type(value.dtype, out.dtype)
    if dtype is not None:
        return as_dtype(value, dtypes.checked(dtype))
    kind = value.data.dtype.kind
    return as_dtype(value, np.dtype(np.uintp if kind == "u" else np.intp)) if kind in "biu" else value


def _reduce(
    primitive: Primitive,
    combine: Primitive,
    value: Value,
    axis: Axis,
    out: Any,
    keepdims: bool,
    initial: Any,
    where: ArrayLike,
) -> Tensor:
    axes = reduction_axes(axis, value.data.ndim)
    if out is None and initial is None and where is True:
        return wrap(apply_unary(primitive, value, {"axes": axes, "keepdims": keepdims}))
    identity = getattr(np, combine.name).identity
    start = None if initial is None else as_value(initial, value.dtype, value.device)
    if where is not True:
        if identity is None and start is None:
            raise ValueError(f"{primitive} has no identity, so a where mask needs an initial value")
        mask = shapes.broadcast(as_value(where, _BOOL, value.device), shape=value.shape)
        value = pointwise.where(
            mask, value, start if identity is None else as_value(identity, value.dtype, value.device)
        )
    if start is not None and builtins.any(same(value.shape[each], 0) for each in axes):
        result = shapes.full(start, shape=reductions.reduced_shape(value.shape, axes, keepdims))
    else:
        result = primitive(value, axes=axes, keepdims=bool(keepdims))
        result = result if start is None else combine(result, start)
    return into(out, result, primitive.name, "unsafe")


@implements(np.sum)
def sum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """Return the sum along `axis`, or of all elements."""
    return _reduce(
        reductions.sum, pointwise.add, _in_summing_dtype(as_value(a), dtype, out), axis, out, keepdims, initial, where
    )


@implements(np.prod)
def prod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """Return the product along `axis`, or of all elements."""
    value = _in_summing_dtype(as_value(a), dtype, out)
    return _reduce(reductions.prod, pointwise.multiply, value, axis, out, keepdims, initial, where)


@implements(np.max, np.amax)
def max(
    a: ArrayLike, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """Return the largest element along `axis`, or of all. Ties share the gradient evenly."""
    return _reduce(reductions.max, pointwise.maximum, as_value(a), axis, out, keepdims, initial, where)


@implements(np.min, np.amin)
def min(
    a: ArrayLike, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """Return the smallest element along `axis`, or of all. Ties share the gradient evenly."""
    return _reduce(reductions.min, pointwise.minimum, as_value(a), axis, out, keepdims, initial, where)


@implements(*in_this_numpy("minmax"))
def minmax(
    a: ArrayLike, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> tuple[Tensor, Tensor]:
    """Return `min` and `max`. `out` is a pair, and `initial` may be one."""
    outs, starts = out or (None, None), initial if type(initial) is tuple else (initial, initial)
    return min(a, axis, outs[0], keepdims, starts[0], where), max(a, axis, outs[1], keepdims, starts[1], where)


amax, amin = max, min


@delegates(np.any)
def any(a: ArrayLike, axis: Axis = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Tensor:
    """Say whether any element along `axis` is true."""
    return sum(a, axis, bool, out, keepdims, where=where)


@delegates(np.all)
def all(a: ArrayLike, axis: Axis = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Tensor:
    """Say whether every element along `axis` is true."""
    return prod(a, axis, bool, out, keepdims, where=where)


def _arg_extreme(primitive: Primitive, a: ArrayLike, axis: int | None, out: Any, keepdims: bool) -> Tensor:
    a = as_tensor(a)
    flat = axis is None or a.ndim == 0
    value = value_of(ravel(a) if flat else a)
    result = primitive(value, axes=(normalize_axis_index(axis or 0, value.ndim),), keepdims=keepdims and not flat)
    return into(out, shapes.reshape(result, shape=(1,) * a.ndim) if keepdims and flat else result, primitive.name)


@implements(np.argmax)
def argmax(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    """Return the position of the first largest element, along `axis` or after flattening."""
    return _arg_extreme(reductions.argmax, a, axis, out, keepdims)


@implements(np.argmin)
def argmin(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    """Return the position of the first smallest element, along `axis` or after flattening."""
    return _arg_extreme(reductions.argmin, a, axis, out, keepdims)


def _cumulative(primitive: Primitive, a: ArrayLike, axis: int | None, dtype: Any, out: Any) -> Tensor:
    value = _in_summing_dtype(value_of(ravel(a) if axis is None else atleast_1d(a)), dtype, out)
    return into(out, primitive(value, axis=normalize_axis_index(axis or 0, value.ndim)), primitive.name, "unsafe")


@implements(np.cumsum)
def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    """Return the running sum, along `axis` or after flattening."""
    return _cumulative(reductions.cumsum, a, axis, dtype, out)


@implements(np.cumprod)
def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    """Return the running product, along `axis` or after flattening."""
    return _cumulative(reductions.cumprod, a, axis, dtype, out)


@implements(np.diff)
def diff(a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None) -> Tensor:
    """Return the differences between neighbours along `axis`, taken `n` times."""
    if n == 0:
        return a
    a = as_tensor(a, prepend, append)
    if n < 0 or a.ndim == 0:
        raise ValueError(f"diff needs an axis and an order that is not negative, not shape {a.shape} and order {n}")
    axis = normalize_axis_index(axis, a.ndim)
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = as_tensors(*[part for part in (prepend, a, append) if part is not None])
    parts = [part if part.ndim else broadcast_to(part, edge) for part in parts]
    a = np.concatenate(parts, axis) if len(parts) > 1 else a
    for _ in range(n):
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@delegates(np.trace)
def trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Tensor:
    """Return the sum of a diagonal."""
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


def _count(a: Tensor, axis: Axis, keepdims: bool, where: ArrayLike) -> Any:
    if where is True:
        return math.prod([a.shape[each] for each in reduction_axes(axis, a.ndim)])
    return sum(broadcast_to(where, a.shape), axis, np.intp, keepdims=keepdims)


def _averaging_dtypes(a: Tensor, dtype: Any) -> tuple[DType, DType]:
    """Return the dtype to sum in, and that of the result."""
    if dtype is not None:
        return (dtypes.checked(dtype),) * 2
    own = a.dtype
    if not dtypes.is_inexact(own):
        return (np.dtype(np.float64),) * 2
    return np.dtype(np.float32) if own.itemsize == 2 else own, own


@implements(np.mean)
def mean(
    a: ArrayLike, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Tensor:
    """Return the mean along `axis`, or of all elements."""
    value = as_value(a)
    data = value.data
    if dtype is out is None and where is True and data.dtype.char in "fdFD" and type(data.size) is int and data.size:
        total = apply_unary(reductions.sum, value, {"axes": reduction_axes(axis, data.ndim), "keepdims": keepdims})
        return wrap(apply_binary(pointwise.divide, total, data.size // total.data.size))
    a = as_tensor(a)
    inner, outer = _averaging_dtypes(a, dtype)
    count = _count(a, axis, keepdims, where)
    if type(count) is int and count == 0:
        warn("Mean of empty slice")
    quotient = sum(a, axis, inner, None, keepdims, where=where) / count
    return into(out, as_dtype(value_of(quotient), outer), "mean", "unsafe")


def abs_squared(x: Tensor) -> Tensor:
    """Return `abs(x) ** 2`, without a square root."""
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x


def resolve_ddof(ddof: float, correction: float | None) -> float:
    """Return what to take off the count in a variance, which the array API calls `correction`."""
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction are two names for one thing; pass only one")
    return ddof if correction is None else correction


def _deviations(
    a: ArrayLike, axis: Axis, dtype: Any, ddof: float, keepdims: bool, where: ArrayLike, mean: ArrayLike
) -> tuple[Tensor, Any, DType]:
    """Return the gaps from the mean, with 0 for what is left out, the divisor of their squares, and its dtype."""
    a = as_tensor(a)
    inner, outer = _averaging_dtypes(a, dtype)
    gaps = a - (np.mean(a, axis, inner, keepdims=True, where=where) if mean is None else mean)
    count = _count(a, axis, keepdims, where)
    if ddof:
        count = builtins.max(count - ddof, 0) if type(count) is int else maximum(count - ddof, 0)
    if isinstance(count, int | float) and count == 0:
        warn("Degrees of freedom <= 0 for slice")
    gaps = gaps if where is True else selection.where(where, gaps, 0)
    return gaps, count, dtypes.real_dtype(outer) if dtype is None else outer


@delegates(np.var)
def var(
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
    """Return the variance along `axis`, or of all elements, with the count less `ddof` as divisor."""
    gaps, count, dtype = _deviations(a, axis, dtype, resolve_ddof(ddof, correction), keepdims, where, mean)
    return into(
        out, as_dtype(value_of(sum(abs_squared(gaps), axis, keepdims=keepdims) / count), dtype), "var", "unsafe"
    )


@delegates(np.std)
def std(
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
    """Return the standard deviation along `axis`, or of all elements. Its slope is 0 where it is 0."""
    gaps, count, dtype = _deviations(a, axis, dtype, resolve_ddof(ddof, correction), keepdims, where, mean)
    root = euclidean(gaps, axis, keepdims) / count**0.5
    return into(out, as_dtype(value_of(root), dtype), "std")


def euclidean(x: Tensor, axis: Axis, keepdims: bool = False) -> Tensor:
    """Return the square root of the sum of squared magnitudes, whose slope is 0 where it is 0."""
    params = {"axes": reduction_axes(axis, x.ndim), "keepdims": bool(keepdims)}
    return wrap(apply_unary(reductions.euclidean, value_of(x if dtypes.is_inexact(x.dtype) else x * 1.0), params))
