"""Primitives that read and write elements at integer arrays, and the pure form of every write.

Index arrays broadcast together and select along the leading axes. A `path` leads through views to the
part of an array that a write concerns. With `donate=True`, a kernel may write into its first operand.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.core.cotangents import Owned, Patch, Path
from tensorlite.core.primitive import Primitive, Rule, Support
from tensorlite.core.recorder import kept_order
from tensorlite.core.sizes import Shape, broadcast_shapes, same, shape_of
from tensorlite.core.value import Spec, layout_of
from tensorlite.primitives.pointwise import DISCRETE
from tensorlite.primitives.shapes import WRITABLE_VIEWS, broadcast, full, iota, reshape, with_rank


def _index_shape(indices: Sequence[Any]) -> Shape:
    try:
        return broadcast_shapes(*(index.shape for index in indices))
    except ValueError:
        shapes = " ".join(str(index.shape) for index in indices)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None


def _gathered(x: Any, *indices: Any) -> Spec:
    return Spec(_index_shape(indices) + x.shape[len(indices) :], x.dtype)


def region(base: Any, indices: Sequence[Any], path: Path) -> Spec:
    """Return the Spec of the elements that a write concerns."""
    part = Spec(base.shape, base.dtype)
    for view, params in path:
        part = view.infer(part, **params)
    return _gathered(part, *indices)


def _batch_indices(size: Any, batched: Sequence[bool], indices: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Return an index that counts along the batch, and the indices with their batch axes lined up with it."""
    rank = max(index.ndim - flag for index, flag in zip(indices, batched, strict=True))
    counter = reshape(iota(indices[0], size=size), shape=(size, *(1,) * rank))
    return counter, [with_rank(index, flag, rank) for index, flag in zip(indices, batched, strict=True)]


def _gather_batch(size: Any, batched: Sequence[bool], x: Any, *indices: Any) -> Any:
    counter, lined_up = _batch_indices(size, batched[1:], indices)
    return gather(x, counter, *lined_up) if batched[0] else gather(x, *lined_up)


gather = Primitive(
    "gather",
    "x *indices",
    infer=_gathered,
    vjp=[lambda xp, g, *indices: Patch(g, (), indices), None],
    batch=_gather_batch,
    support=Support.SELECTS,
    fallible=True,
)


def _last_writes(xp: Any, *indices: Any, sizes: Shape) -> Any:
    shape = _index_shape(indices)
    turns = xp.reshape(xp.iota(indices[0], size=math.prod(shape)), shape=shape)
    winners = xp.assign(xp.full(xp.iota(turns, size=1), shape=sizes), turns, *indices, path=())
    return xp.equal(xp.gather(winners, *indices), turns)


def _last_writes_batch(size: Any, batched: Sequence[bool], *indices: Any, sizes: Shape) -> Any:
    counter, lined_up = _batch_indices(size, batched, indices)
    return last_writes(counter, *lined_up, sizes=(size, *sizes))


last_writes = Primitive(
    "last_writes",
    "*indices",
    infer=lambda *indices, sizes: Spec(_index_shape(indices), np.dtype(bool)),
    vjp=DISCRETE,
    batch=_last_writes_batch,
    decompose=_last_writes,
)
"""Says which indices, into axes of these `sizes`, are not repeated later. Its kernel costs nothing per size."""


def _follow(xp: Any, x: Any, path: Path) -> Any:
    for view, params in path:
        x = getattr(xp, view.name)(x, **params)
    return x


def _added_vjp(xp: Any, g: Any, *indices: Any, path: Path) -> Any:
    part = _follow(xp, g, path)
    # A copy, because the rule for the base may go on to change `g` in place.
    return xp.gather(part, *indices) if indices else xp.copy(part)


def _assigned_vjp(xp: Any, g: Any, *indices: Any, path: Path) -> Any:
    values = _added_vjp(xp, g, *indices, path=path)
    if all(index.ndim == 0 for index in indices):
        return values
    last = xp.last_writes(*indices, sizes=region(g, (), path).shape[: len(indices)])
    return xp.where(xp.reshape(last, shape=last.shape + (1,) * (values.ndim - last.ndim)), values, 0)


def _write(name: str, base_vjp: Rule, values_vjp: Rule, support: Support) -> Primitive:
    def infer(base: Any, values: Any, *indices: Any, path: Path) -> Spec:
        target = region(base, indices, path).shape
        if not same(broadcast_shapes(shape_of(values), target), target):
            raise ValueError(f"could not broadcast input array from shape {shape_of(values)} into shape {target}")
        return Spec(base.shape, base.dtype, kept_order(base.shape, [base]))

    def batch(size: Any, batched: Sequence[bool], *operands: Any, path: Path, donate: bool = False) -> Any:
        base, values, indices = operands[0], operands[1], operands[2:]
        if not batched[0]:
            # A copy of a broadcast would put the batch axis innermost, where all that follows is slow.
            donate = base.ndim < 2 or layout_of(base).is_contiguous
            base = (full if donate else broadcast)(base, shape=(size, *base.shape))
        path = tuple([(view, WRITABLE_VIEWS[view](size, **params)) for view, params in path])
        if indices:
            counter, lined_up = _batch_indices(size, batched[2:], indices)
            indices = (counter, *lined_up)
        if batched[1]:
            values = with_rank(values, True, region(base, indices, path).ndim - 1)
        return primitive(base, values, *indices, path=path, donate=donate)

    primitive = Primitive(
        name,
        "base values *indices",
        infer=infer,
        vjp=[base_vjp, values_vjp, None],
        batch=batch,
        support=support,
        fallible=lambda base, values, *indices, path: bool(indices),
    )
    return primitive


assign = _write(
    "assign",
    lambda xp, g, *indices, path, owned: Owned(xp.assign(g, 0, *indices, path=path, donate=owned)),
    _assigned_vjp,
    Support.SELECTS,
)
"""Returns `base` with `values` in place of some elements. Of repeated indices, the last wins."""

accumulate = _write("accumulate", lambda xp, g, *, owned: Owned(g) if owned else g, _added_vjp, Support.MOVES)
"""Returns `base` with `values` added to some elements. Repeated indices add up."""
