"""Primitives that work on rows: along the last axis, at each position of the leading axes, which operands share.

They count, sort, look things up and convolve. Each is one call of the device's library.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core.cotangents import Patch
from tensorlite.core.device import Kernel
from tensorlite.core.primitive import Primitive, Support
from tensorlite.core.value import Spec
from tensorlite.primitives.pointwise import DISCRETE
from tensorlite.primitives.recurrences import sliced
from tensorlite.primitives.shapes import all_with_batch, as_column, reshape

_INTP = np.dtype(np.intp)
_FEW_RANKS = 4
"""Up to this many, a pass over the data for each rank is quicker than one sort."""


def whole_rows(xp: Any, kept: Any, shape: Any, **params: Any) -> Any:
    """The support of a primitive in which any element of a row can affect any other."""
    return xp.sum(kept, axes=(len(shape) - 1,), keepdims=True) if kept.ndim == len(shape) else as_column(xp, kept)


def on_rows(
    name: str, operands: str, infer: Any, vjp: Any, kernel: Callable[[Any], Kernel], **options: Any
) -> Primitive:
    """Define a primitive for which a batch is just one more leading axis."""

    def batch(size: Any, batched: Sequence[bool], *values: Any, **params: Any) -> Any:
        return primitive(*all_with_batch(size, batched, values), **params)

    primitive = Primitive(name, operands, infer=infer, vjp=vjp, batch=batch, kernel=kernel, **options)
    return primitive


def _on_vectors(name: str, operands: str, infer: Any, vjp: Any, kernel: Any, support: Any = whole_rows) -> Primitive:
    """Define a primitive whose library function takes a single row."""

    def looped(xp: Any) -> Kernel:
        function = kernel(xp)

        def run(*arrays: Any, **params: Any) -> Any:
            if arrays[0].ndim == 1:
                return function(*arrays, **params)
            spec = infer(*arrays, **params)
            result = xp.empty(spec.shape, spec.dtype)
            for row in np.ndindex(spec.shape[:-1]):
                result[row] = function(*(array[row] for array in arrays), **params)
            return result

        return run

    return on_rows(name, operands, infer, vjp, looped, support=support)


def _lookup(name: str, operands: str, infer: Any, vjp: Any, kernel: Any, support: Any = whole_rows) -> Primitive:
    """Define a primitive that looks each element of its first operand up in the others, which a batch can share."""
    primitive = _on_vectors(name, operands, infer, vjp, kernel, support)
    row_by_row: Any = primitive.batch

    def batch(size: Any, batched: Sequence[bool], x: Any, *tables: Any, **params: Any) -> Any:
        if any(batched[1:]) or x.ndim > 2:
            return row_by_row(size, batched, x, *tables, **params)
        return reshape(primitive(reshape(x, shape=(math.prod(x.shape),)), *tables, **params), shape=x.shape)

    primitive.batch = batch
    return primitive


def _shaped_like(position: int, dtype: Any = None) -> Callable[..., Spec]:
    """Return the shape rule of a result with one operand's shape, and this dtype or else the first operand's."""
    return lambda *specs, **params: Spec(specs[position].shape, specs[0].dtype if dtype is None else np.dtype(dtype))


def in_rows(xp: Any, index: Any) -> tuple[Any, ...]:
    """Return the indices for all axes, given those for the last."""
    leading = [
        xp.reshape(xp.iota(index, size=size), shape=(size, *(1,) * (index.ndim - 1 - axis)))
        for axis, size in enumerate(index.shape[:-1])
    ]
    return (*leading, index)


count_true = on_rows(
    "count_true",
    "x",
    lambda x: Spec(x.shape[:-1], _INTP),
    DISCRETE,
    lambda xp: lambda x: xp.asarray(xp.count_nonzero(x, -1 if x.ndim > 1 else None), _INTP),
    decompose=lambda xp, x: xp.sum(xp.cast(x, dtype=_INTP), axes=(x.ndim - 1,), keepdims=False),
)
"""Its kernel spares the cast, which would take many times longer than the count."""

# Order


def _stable_order(xp: Any, x: Any) -> tuple[Any, ...]:
    return in_rows(xp, xp.argsort(x, kind="stable"))


def _partition_vjp(xp: Any, g: Any, x: Any, out: Any) -> Any:
    """Pair the elements up by rank, since `argpartition` need not arrange them as `partition` does."""
    return Patch(xp.gather(g, *_stable_order(xp, out)), (), _stable_order(xp, x))


def _ranked(xp: Any) -> Kernel:
    def kernel(x: Any, ranks: Any) -> Any:
        wanted = xp.unique(ranks)
        arranged = xp.partition(x, wanted.tolist()) if 0 < wanted.size <= _FEW_RANKS else xp.sort(x)
        return xp.take_along_axis(arranged, ranks, -1)

    return kernel


def _rank_positions(xp: Any) -> Kernel:
    def kernel(x: Any, ranks: Any, found: Any) -> Any:
        if ranks.shape[-1] > _FEW_RANKS or x.dtype.kind == "c":
            return xp.take_along_axis(xp.argsort(x, kind="stable"), ranks, -1)
        x, found = x[..., None, :], found[..., None]
        ties = xp.where(xp.isnan(found), xp.isnan(x), x == found)
        smaller = xp.where(xp.isnan(found), ~ties, x < found).sum(-1)
        return (ties.cumsum(-1) > (ranks - smaller)[..., None]).argmax(-1)

    return kernel


argsort = on_rows("argsort", "x", _shaped_like(0, _INTP), DISCRETE, lambda xp: xp.argsort)
argpartition = on_rows("argpartition", "x", _shaped_like(0, _INTP), DISCRETE, lambda xp: xp.argpartition)
lexsort = on_rows("lexsort", "*keys", _shaped_like(0, _INTP), DISCRETE, lambda xp: lambda *keys: xp.lexsort(keys))
sort = on_rows(
    "sort",
    "x",
    _shaped_like(0),
    [lambda xp, g, x: Patch(g, (), _stable_order(xp, x))],
    lambda xp: xp.sort,
    support=Support.MOVES,
)
partition = on_rows("partition", "x", _shaped_like(0), [_partition_vjp], lambda xp: xp.partition, support=Support.MOVES)
ranked = on_rows(
    "ranked",
    "x *indices",
    _shaped_like(1),
    [lambda xp, g, x, out, *indices: Patch(g, (), in_rows(xp, xp.rank_positions(x, *indices, out))), None],
    _ranked,
    support=Support.SELECTS,
)
"""Returns the elements that sorting would put at one array of indices, which are not negative."""
rank_positions = on_rows("rank_positions", "x ranks found", _shaped_like(1, _INTP), DISCRETE, _rank_positions)
"""Says where the elements that `ranked` found are, taking equal ones in their stable order."""

# Looking up


def _interp_vjp(xp: Any, g: Any, x: Any, knots: Any, values: Any, *, wanted: Sequence[bool]) -> list[Any]:
    """At a knot, take the slope of the piece on its right, or on its left if it is the last."""
    last = knots.shape[-1] - 1
    after = xp.searchsorted(x, knots, side="right")
    at_end = xp.equal(x, xp.subscript(knots, index=(..., slice(last, None))))
    left = in_rows(xp, xp.maximum(xp.where(at_end, last, after) - 1, 0))
    right = in_rows(xp, xp.minimum(after, last))
    start = xp.gather(knots, *left)
    width = xp.gather(knots, *right) - start
    flat = xp.equal(width, 0)
    width = xp.where(flat, 1, width)
    fraction = xp.where(flat, 1, (x - start) / width)

    def spread(share: Any) -> Any:
        zeros = xp.full(xp.cast(0, dtype=share.dtype), shape=knots.shape)
        on_left = xp.accumulate(zeros, xp.where(flat, 0, share * (1 - fraction)), *left, path=())
        return xp.accumulate(on_left, share * fraction, *right, path=())

    along = xp.where(flat, 0, g * ((xp.gather(values, *right) - xp.gather(values, *left)) / width))
    return [along, spread(-along) if wanted[1] else None, spread(g) if wanted[2] else None]


searchsorted = _lookup(
    "searchsorted",
    "x table",
    _shaped_like(0, _INTP),
    DISCRETE,
    lambda xp: lambda x, table, side: xp.searchsorted(table, x, side),
)
isin = _lookup("isin", "x table", _shaped_like(0, bool), DISCRETE, lambda xp: xp.isin)
interp = _lookup(
    "interp",
    "x knots values",
    lambda x, knots, values: Spec(x.shape, values.dtype),
    _interp_vjp,
    lambda xp: xp.interp,
    [lambda xp, kept, shape: kept, whole_rows, whole_rows],
)

# Convolution


def _convolve_rows(xp: Any) -> Kernel:
    def kernel(x: Any, y: Any, first: int, count: int) -> Any:
        if (first, count) == (min(x.size, y.size) - 1, abs(x.size - y.size) + 1):
            return xp.convolve(x, y, "valid")
        return xp.convolve(x, y)[first : first + count]

    return kernel


def _convolve_adjoint(xp: Any, g: Any, other: Any, like: Any, first: Any) -> Any:
    return xp.convolve_rows(
        g, sliced(xp, other, None, None, -1), first=other.shape[-1] - 1 - first, count=like.shape[-1]
    )


convolve_rows = _on_vectors(
    "convolve_rows",
    "x y",
    lambda x, y, first, count: Spec((*x.shape[:-1], count), x.dtype),
    [
        lambda xp, g, y, *, like, first: _convolve_adjoint(xp, g, y, like, first),
        lambda xp, g, x, *, like, first: _convolve_adjoint(xp, g, x, like, first),
    ],
    _convolve_rows,
)
"""Returns `count` elements of the full convolution of rows of one dtype. They include all that overlap fully."""
