"""Primitives that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core.dtypes import is_bfloat16, real_dtype
from tensorlite.core.primitive import Primitive, Rule, Support
from tensorlite.core.sizes import Shape, same
from tensorlite.core.value import Spec
from tensorlite.primitives.pointwise import DISCRETE, is_complex, with_kinks
from tensorlite.primitives.recurrences import reverse_recurrence
from tensorlite.primitives.shapes import inverse, subscript

Axes = tuple[int, ...]


def reduced_shape(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


def _reduction(
    name: str, vjp: Rule | str, needs_elements: bool = False, dtype: Callable[[Any], Any] = np.dtype, **options: Any
) -> Primitive:
    """Define a reduction over sorted `axes`. `dtype` gives that of the result from that of the operand."""

    def infer(x: Spec, *, axes: Axes, keepdims: bool) -> Spec:
        if needs_elements and any(same(x.shape[axis], 0) for axis in axes):
            raise ValueError("zero-size array to a reduction operation which has no identity")
        return Spec(reduced_shape(x.shape, axes, keepdims), dtype(x.dtype))

    def batch(size: Any, batched: Sequence[bool], x: Any, *, axes: Axes, keepdims: bool) -> Any:
        return primitive(x, axes=tuple([axis + 1 for axis in axes]), keepdims=keepdims)

    primitive = Primitive(name, "x", infer=infer, vjp=vjp if isinstance(vjp, str) else [vjp], batch=batch, **options)
    return primitive


def _along_axis(name: str, vjp: Rule, **options: Any) -> Primitive:
    """Define an operation along one `axis` that keeps its operand's shape and dtype."""
    primitive = Primitive(
        name,
        "x",
        infer=lambda x, axis: Spec(x.shape, x.dtype),
        vjp=[vjp],
        batch=lambda size, batched, x, axis: primitive(x, axis=axis + 1),
        **options,
    )
    return primitive


def realign(xp: Any, reduced: Any, shape: Shape, axes: Axes) -> Any:
    """Put the reduced axes back, with length 1, where broadcasting would not."""
    if not axes or axes[-1] == len(axes) - 1 or reduced.ndim == len(shape):
        return reduced
    return xp.reshape(reduced, shape=reduced_shape(shape, axes, True))


def _sum_vjp(xp: Any, g: Any, *, like: Any, axes: Axes) -> Any:
    return xp.broadcast(realign(xp, g, like.shape, axes) if g.ndim else g, shape=like.shape)


def _extremum_vjp(xp: Any, g: Any, x: Any, out: Any, *, axes: Axes) -> Any:
    chosen = xp.equal(x, realign(xp, out, x.shape, axes)) | xp.isnan(x)
    ties = xp.sum(xp.cast(chosen, dtype=np.promote_types(g.dtype, np.float32)), axes=axes, keepdims=True)
    return xp.where(chosen, realign(xp, g, x.shape, axes) / ties, 0)


def _euclidean(xp: Any, x: Any, *, axes: Axes, keepdims: bool) -> Any:
    squares = xp.real(x * xp.conjugate(x)) if is_complex(x) else x * x
    return xp.sqrt(xp.sum(squares, axes=axes, keepdims=keepdims))


def _euclidean_vjp(xp: Any, g: Any, x: Any, out: Any, *, axes: Axes) -> Any:
    """Where the squares overflowed or underflowed, a power of 2 brings them into range, and keeps the direction."""
    out = realign(xp, out, x.shape, axes)
    step = 2.0 ** (3 * np.finfo(np.float32 if is_bfloat16(out.dtype) else out.dtype).maxexp // 4)
    scale = xp.where(xp.isinf(out), 1 / step, xp.where(xp.less(out, step**-0.5), step, xp.cast(1, dtype=out.dtype)))
    scaled = x * scale
    length = xp.euclidean(scaled, axes=axes, keepdims=True)
    direction = (xp.conjugate(scaled) if is_complex(x) else scaled) / xp.where(xp.equal(length, 0), 1, length)
    return with_kinks(xp, realign(xp, g, x.shape, axes) * direction, x, length)


def _same_group(xp: Any, kept: Any, shape: Shape, axes: Axes, keepdims: bool) -> Any:
    return realign(xp, kept, shape, axes)


def _on_axis(axis: int, item: Any) -> tuple[Any, ...]:
    return (*(slice(None),) * axis, item)


def _flip(xp: Any, x: Any, axis: int) -> Any:
    return xp.subscript(x, index=_on_axis(axis, slice(None, None, -1)))


def _shift(xp: Any, x: Any, axis: int, by: int, fill: int) -> Any:
    """Move `x` along an axis, towards its end for a positive `by`, and fill the gap."""
    blank = xp.full(xp.cast(fill, dtype=x.dtype), shape=x.shape)
    source, target = (slice(None, -by), slice(by, None)) if by > 0 else (slice(-by, None), slice(None, by))
    path = ((subscript, {"index": _on_axis(axis, target)}),)
    return xp.assign(blank, xp.subscript(x, index=_on_axis(axis, source)), path=path)


def _product_before(xp: Any, x: Any, axis: int) -> Any:
    return _shift(xp, xp.cumprod(x, axis=axis), axis, 1, 1)


def _prod_vjp(xp: Any, g: Any, x: Any, *, axes: Axes) -> Any:
    """Multiply the elements before each one by those after it, which needs no division and so survives zeros."""
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    moved = xp.permute(x, axes=order)
    last = x.ndim - len(axes)
    rows = xp.reshape(moved, shape=(*moved.shape[:last], math.prod(moved.shape[last:])))
    others = _product_before(xp, rows, last) * _flip(xp, _product_before(xp, _flip(xp, rows, last), last), last)
    return realign(xp, g, x.shape, axes) * xp.permute(xp.reshape(others, shape=moved.shape), axes=inverse(order))


def _cumprod_vjp(xp: Any, g: Any, x: Any, out: Any, *, axis: int) -> Any:
    order = (*range(axis), *range(axis + 1, x.ndim), axis)
    carried = reverse_recurrence(xp, xp.permute(x, axes=order), xp.permute(g, axes=order))
    return xp.permute(carried, axes=inverse(order)) * _shift(xp, out, axis, 1, 1)


def _log_softmax(xp: Any, x: Any, *, axis: int) -> Any:
    shifted = x - xp.detach(xp.max(x, axes=(axis,), keepdims=True))
    return shifted - xp.log(xp.sum(xp.exp(shifted), axes=(axis,), keepdims=True))


sum = _reduction("sum", _sum_vjp, support=Support.MOVES)
prod = _reduction("prod", _prod_vjp, support=_same_group)
euclidean = _reduction("euclidean", _euclidean_vjp, dtype=real_dtype, decompose=_euclidean, support=_same_group)
"""The square root of the sum of squared magnitudes. Where that is 0, its slope is 0 and its curvature NaN."""
max = _reduction("max", _extremum_vjp, needs_elements=True, support=Support.SELECTS)
min = _reduction("min", _extremum_vjp, needs_elements=True, support=Support.SELECTS)
argmax = _reduction("argmax", DISCRETE, needs_elements=True, dtype=lambda _: np.dtype(np.intp))
argmin = _reduction("argmin", DISCRETE, needs_elements=True, dtype=lambda _: np.dtype(np.intp))
cumsum = _along_axis(
    "cumsum", lambda xp, g, *, axis: _flip(xp, xp.cumsum(_flip(xp, g, axis), axis=axis), axis), support=Support.MOVES
)
cumprod = _along_axis(
    "cumprod",
    _cumprod_vjp,
    support=[lambda xp, kept, shape, axis: _flip(xp, xp.cumsum(_flip(xp, kept, axis), axis=axis), axis)],
)
log_softmax = _along_axis(
    "log_softmax",
    lambda xp, g, out, *, axis: g - xp.exp(out) * xp.sum(g, axes=(axis,), keepdims=True),
    decompose=_log_softmax,
    support=lambda xp, kept, shape, axis: xp.sum(kept, axes=(axis,), keepdims=True),
)
