"""The rules of the primitives that move, select, reduce, order and repeat."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core.layout import expand_ellipsis
from tensorlite.core.sizes import Shape, Size, broadcast_shapes, names_in, same
from tensorlite.core.value import Spec
from tensorlite.graph.onnx.builder import FLOAT32, INT64, RULES, UINT64, Unsupported, Wire, rule, widened
from tensorlite.primitives.shapes import subscript

_END = 2**63 - 1


def counted(xp: Any, size: Any) -> Wire:
    return xp.iota(xp.wire(0, INT64), size=size)


def filled(xp: Any, number: Any, dtype: Any, shape: Shape) -> Wire:
    return xp.broadcast(xp.wire(number, dtype), shape=shape)


def joined(xp: Any, parts: Sequence[Wire], axis: int) -> Wire:
    return xp.concatenate(*parts, axis=axis % parts[0].ndim, edges=None)


def taken(xp: Any, x: Wire, index: Wire, axis: int = -1) -> Wire:
    """Return `np.take(x, index, axis)`."""
    axis %= x.ndim
    return xp.op("Gather", x, index, shape=(*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]), axis=axis)


def _along_rows(xp: Any, x: Wire, index: Wire) -> Wire:
    return xp.op("GatherElements", x, index.to(INT64), shape=index.shape, axis=-1)


def scattered(xp: Any, base: Wire, index: Wire, values: Wire, how: str, axis: int = -1) -> Wire:
    """Combine `values` with elements along an axis. ScatterND would let threads race for a repeated index."""
    index = xp.broadcast(index.to(INT64), shape=values.shape)
    return xp.op("ScatterElements", widened(base), index, widened(values), axis=axis, reduction=how).to(base.dtype)


# Views and writes


@rule("reshape")
def _reshape(xp: Any, x: Wire, shape: Shape) -> Wire:
    while x.source[0] == "reshape":
        x = x.source[1][0]
    if same(x.shape, shape):
        return x
    # A constant shape spares the runtime some nodes. In it, 0 keeps an axis and -1 takes what is left.
    named = [axis for axis, size in enumerate(shape) if type(size) is Size]
    kept = all(same(x.shape[axis : axis + 1], shape[axis : axis + 1]) for axis in named)
    if kept or len(named) == 1:
        return xp.op("Reshape", x, [(0 if kept else -1) if type(size) is Size else size for size in shape])
    return xp.op("Reshape", x, shape, allowzero=1)


@rule("permute")
def _permute(xp: Any, x: Wire, axes: tuple[int, ...]) -> Wire:
    return x if axes == tuple(range(x.ndim)) else xp.op("Transpose", x, perm=axes)


@rule("broadcast", "full")
def _broadcast(xp: Any, x: Wire, shape: Shape) -> Wire:
    return x if same(x.shape, shape) else xp.op("Expand", x if x.dtype.kind != "V" else widened(x), shape)


@rule("subscript")
def _subscript(xp: Any, x: Wire, index: tuple[Any, ...]) -> Wire:
    index = expand_ellipsis(index, x.ndim)
    items = list(enumerate(item for item in index if item is not None))
    cuts = []
    for axis, item in items:
        if type(item) is slice and not same(item, slice(None)):
            step = 1 if item.step is None else item.step
            ends = (0, _END) if step > 0 else (_END, -_END)
            start, stop = (end if at is None else at for at, end in zip((item.start, item.stop), ends, strict=True))
            cuts.append((start, stop, axis, step))
    result = xp.op("Slice", x, *zip(*cuts, strict=True)) if cuts else x
    for *_, axis, _ in cuts:
        item = items[axis][1]
        if names_in((x.shape[axis], item)) and not item.start is item.stop is None:  # Its size was taken to be large.
            (length,) = subscript.infer(Spec((x.shape[axis],), x.dtype), index=(item,)).shape
            found = xp.op("Shape", result, shape=(1,), dtype=INT64, start=axis, end=axis + 1)
            xp.forbid(xp.not_equal(found, length), f"a slice of an axis of {x.shape[axis]} is not {length} long")
    for axis, item in reversed(items):
        if type(item) is not slice:
            result = xp.op("Gather", result, xp.wire(item, INT64), axis=axis)
    added = [axis for axis, item in enumerate(x for x in index if x is None or type(x) is slice) if item is None]
    return xp.op("Unsqueeze", result, added) if added else result


@rule("windows")
def _windows(xp: Any, x: Wire, axis: int, size: Any) -> Wire:
    places = counted(xp, x.shape[axis] - size + 1)[:, None] + counted(xp, size)
    return xp.permute(taken(xp, x, places, axis), axes=(*range(axis + 1), *range(axis + 2, x.ndim + 1), axis + 1))


@rule("gather")
def _gather(xp: Any, x: Wire, *indices: Wire) -> Wire:
    if len(indices) < 2:
        return taken(xp, x, indices[0].to(INT64), 0) if indices else x
    shape = broadcast_shapes(*(index.shape for index in indices))
    columns = [xp.broadcast(index.to(INT64), shape=shape)[..., None] for index in indices]
    return xp.op("GatherND", x, joined(xp, columns, -1))


def _numbered(xp: Any, shape: Shape) -> Wire:
    return counted(xp, math.prod(shape)).reshape(*shape)


def _winners(xp: Any, places: Wire, count: Any) -> Wire:
    """Return, for each of a vector of places, the position of the last that is the same."""
    last = scattered(xp, filled(xp, 0, INT64, (count,)), places, counted(xp, places.size), "max")
    return taken(xp, last, places)


def _write(how: str) -> Callable[..., Wire]:
    def translate(xp: Any, base: Wire, values: Any, *indices: Wire, path: Any) -> Wire:
        values = xp.wire(values, base.dtype)
        if not path and not indices:
            return base + values if how == "add" else xp.broadcast(values, shape=base.shape)
        # Follow the path through the numbers of the elements, or of the rows where it takes those whole.
        split = base.ndim if path else len(indices)
        places, row = _numbered(xp, base.shape[:split]), base.shape[split:]
        count, width = places.size, math.prod(row)
        for view, params in path:
            places = xp.apply(view, places, **params)
        places = xp.gather(places, *indices)
        if same(places.size, 0):
            return base
        values = xp.broadcast(values, shape=(*places.shape, *row)).reshape(places.size, width)
        places = places.reshape(places.size)
        if how == "none" and any(index.ndim for index in indices):  # ONNX leaves open which repeat wins.
            values = taken(xp, values, _winners(xp, places, count), 0)
        return scattered(xp, base.reshape(count, width), places[:, None], values, how, 0).reshape(*base.shape)

    return translate


@rule("last_writes")
def _last_writes(xp: Any, *indices: Wire, sizes: Shape) -> Wire:
    places = xp.gather(_numbered(xp, sizes), *indices)
    winners = _winners(xp, places.reshape(places.size), math.prod(sizes))
    return xp.equal(winners, counted(xp, places.size)).reshape(*places.shape)


# Reductions


def _reduce(xp: Any, kind: str, x: Wire, axes: tuple[int, ...], keepdims: bool) -> Wire:
    shape = tuple([1 if axis in axes else n for axis, n in enumerate(x.shape) if keepdims or axis not in axes])
    return xp.op(kind, x, axes, shape=shape, keepdims=int(keepdims)) if axes else x


def _total(kind: str, exact: Callable[..., Wire]) -> Callable[..., Wire]:
    """Reduce rows of integers by `exact`, since onnxruntime would go through floats."""

    def translate(xp: Any, x: Wire, axes: tuple[int, ...], keepdims: bool) -> Wire:
        rough = _reduce(xp, kind, widened(x), axes, keepdims)
        if x.dtype.kind not in "iu":
            return rough
        moved = xp.permute(widened(x), axes=(*(axis for axis in range(x.ndim) if axis not in axes), *axes))
        rows = moved.reshape(rough.size, math.prod([x.shape[axis] for axis in axes]))
        return exact(xp, rows).reshape(*rough.shape)

    return translate


def _ordered(xp: Any, x: Wire) -> Wire:
    """Return numbers in the order of `x`, in a dtype that every operator takes. For a uint64, this undoes itself."""
    return widened(x ^ 2**63 if x.dtype == UINT64 else x)


def _extreme(kind: str) -> Callable[..., Wire]:
    def translate(xp: Any, x: Wire, axes: tuple[int, ...], keepdims: bool) -> Wire:
        found = _reduce(xp, kind, _ordered(xp, x), axes, keepdims)
        if x.dtype.kind in "fV":  # A runtime may pass over a NaN.
            return xp.where(xp.sum(xp.isnan(x), axes=axes, keepdims=keepdims), math.nan, found)
        return _ordered(xp, found.to(UINT64)) if x.dtype == UINT64 else found

    return translate


def _position(kind: str) -> Callable[..., Wire]:
    def translate(xp: Any, x: Wire, axes: tuple[int, ...], keepdims: bool) -> Wire:
        def first(kind: str, x: Wire) -> Wire:
            shape = _reduce(xp, "ReduceMax", x, axes, keepdims).shape
            return xp.op(kind, _ordered(xp, x), shape=shape, dtype=INT64, axis=axes[0], keepdims=int(keepdims))

        if x.dtype.kind not in "fV":
            return first(kind, x)
        return xp.where(xp.sum(xp.isnan(x), axes=axes, keepdims=keepdims), first("ArgMax", xp.isnan(x)), first(kind, x))

    return translate


def _on_last(xp: Any, x: Wire, axis: int, function: Callable[[Wire], Wire]) -> Wire:
    axes = list(range(x.ndim))
    axes[axis], axes[-1] = axes[-1], axes[axis]
    return xp.permute(function(xp.permute(x, axes=tuple(axes))), axes=tuple(axes))


@rule("running", "running_extreme")
def _running(xp: Any, x: Wire, combine: str) -> Wire:
    def turn(number: Wire, total: Wire) -> list[Wire]:
        element = taken(xp, x, number)
        return [xp.where(xp.equal(number, 0), element, getattr(xp, combine)(total, element).to(x.dtype))] * 2

    stacked = xp.loop(x.shape[-1], turn, filled(xp, 1, x.dtype, x.shape[:-1]))[1]
    return xp.permute(stacked, axes=(*range(1, x.ndim), 0))


@rule("fold", "extreme")
def _fold(xp: Any, x: Wire, combine: str) -> Wire:
    if (identity := getattr(np, combine).identity) is not None:
        x = joined(xp, [filled(xp, identity, x.dtype, (*x.shape[:-1], 1)), x], -1)
    return _running(xp, x, combine)[..., -1]


@rule("select_at")
def _select_at(xp: Any, base: Wire, values: Wire, index: Wire, combine: str) -> Wire:
    how = "max" if "max" in combine else "min"
    if base.dtype.kind not in "fV":
        return scattered(xp, base, index, values, how)
    beaten = -math.inf if how == "max" else math.inf
    kept, given = (xp.where(xp.isnan(x), beaten, x) for x in (base, values))
    spoiled = scattered(xp, xp.isnan(base), index, xp.isnan(values), "min" if combine[0] == "f" else "max")
    return xp.where(spoiled, math.nan, scattered(xp, kept, index, given, how))


# Order


@rule("lexsort")
def _lexsort(xp: Any, *keys: Wire) -> Wire:
    """Sort by one key after another. TopK keeps ties in order, but needs to be told where NaNs go."""
    order = None
    for key in keys:
        for part in [xp.where(xp.isnan(key), 0, key), xp.isnan(key)] if key.dtype.kind in "fV" else [key]:
            part = _ordered(xp, part if order is None else _along_rows(xp, part, order))
            step = xp.ops("TopK", [part, xp.vector(key.shape[-1:])], [part, Spec(key.shape, INT64)], largest=0)[1]
            order = step if order is None else _along_rows(xp, order, step)
    assert order is not None
    return order


@rule("searchsorted")
def _searchsorted(xp: Any, x: Wire, table: Wire, side: str) -> Wire:
    """Find the bits of each answer from the highest down."""
    length = table.shape[-1]
    turns = 48 if type(length) is Size else length.bit_length()
    padded = joined(xp, [table, filled(xp, 0, table.dtype, (*table.shape[:-1], 1))], -1)

    def precedes(a: Wire, b: Wire) -> Wire:
        return (a < b) | (xp.isnan(b) & ~xp.isnan(a))

    def turn(_: Wire, count: Wire, step: Wire) -> list[Wire]:
        further = count + step
        rival = _along_rows(xp, padded, xp.minimum(further - 1, length))
        passed = precedes(rival, x) if side == "left" else ~precedes(x, rival)
        return [xp.where(passed & (further <= length), further, count), step // 2]

    return xp.loop(turns, turn, filled(xp, 0, INT64, x.shape), xp.wire(2**turns // 2, INT64))[0]


@rule("isin")
def _isin(xp: Any, x: Wire, table: Wire, **hints: Any) -> Wire:
    table = xp.sort(table)
    return (xp.searchsorted(x, table, side="left") < xp.searchsorted(x, table, side="right")) & ~xp.isnan(x)


@rule("interp")
def _interp(xp: Any, x: Wire, knots: Wire, values: Wire) -> Wire:
    after = xp.searchsorted(x, knots, side="right")
    ends = xp.maximum(after - 1, 0), xp.minimum(after, knots.shape[-1] - 1)
    (start, stop), (low, high) = ([_along_rows(xp, each, end) for end in ends] for each in (knots, values))
    between = (high - low) / (stop - start) * (x - start) + low
    return xp.where((xp.equal(start, stop) | xp.equal(x, start)) & ~xp.isnan(x), low, between)


# Loops and checks


@rule("convolve_rows")
def _convolve_rows(xp: Any, x: Wire, y: Wire, first: Any, count: Any) -> Wire:
    margin = filled(xp, 0, x.dtype, y.shape)
    padded, places = joined(xp, [margin, x, margin], -1), counted(xp, count) + (first + y.shape[-1])

    def turn(number: Wire, total: Wire) -> list[Wire]:
        return [total + taken(xp, padded, places - number) * taken(xp, y, number)[..., None]]

    return xp.loop(y.shape[-1], turn, filled(xp, 0, x.dtype, (*x.shape[:-1], count)))[0]


@rule("scan")
def _scan(xp: Any, *inputs: Wire, loop: Any) -> list[Wire]:
    fixed, carried, sliced = loop.split(inputs)

    def turn(number: Wire, *carried: Wire) -> list[Wire]:
        at = -1 - number if loop.reverse else number
        return xp.run(loop.body, [*fixed, *carried, *(taken(xp, x, at, 0) for x in sliced)])

    results = xp.loop(loop.length, turn, *carried)
    return [x[::-1] if loop.reverse and at >= len(carried) else x for at, x in enumerate(results)]


@rule("report_faults")
def _complain(xp: Any, faults: Wire, kind: type[Exception], message: str, for_each: bool) -> Wire:
    if not issubclass(kind, Warning):
        xp.forbid(faults, message)
    return faults


@rule("det")
def _det(xp: Any, a: Wire) -> Wire:
    if a.dtype != FLOAT32:
        raise Unsupported("onnxruntime has determinants in float32 alone")
    return xp.op("Det", a)


RULES.update(
    dict.fromkeys(["copy", "detach", "transfer"], lambda xp, x, **params: x),
    iota=lambda xp, like, size: xp.op("Range", *(xp.wire(bound, INT64) for bound in (0, size, 1))),
    concatenate=lambda xp, *parts, axis, edges: xp.op("Concat", *parts, axis=axis),
    assign=_write("none"),
    accumulate=_write("add"),
    matmul=lambda xp, x, y: xp.op("MatMul", widened(x), widened(y)),
    sum=_total("ReduceSum", lambda xp, rows: xp.matmul(rows, filled(xp, 1, rows.dtype, (rows.shape[1], 1)))),
    prod=_total("ReduceProd", lambda xp, rows: _fold(xp, rows, "multiply")),
    max=_extreme("ReduceMax"),
    min=_extreme("ReduceMin"),
    argmax=_position("ArgMax"),
    argmin=_position("ArgMin"),
    cumsum=lambda xp, x, axis: xp.op("CumSum", widened(x), xp.wire(axis, INT64)),
    cumprod=lambda xp, x, axis: _on_last(xp, widened(x), axis, lambda rows: _running(xp, rows, "multiply")),
    argsort=lambda xp, x, **params: xp.lexsort(x),
    sort=lambda xp, x, **params: _along_rows(xp, x, xp.lexsort(x)),
    ranked=lambda xp, x, ranks: _along_rows(xp, xp.sort(x), ranks),
    rank_positions=lambda xp, x, ranks, found: _along_rows(xp, xp.lexsort(x), ranks),
)
