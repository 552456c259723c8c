"""Primitives that make, move and rearrange arrays without arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from tensorlite.core.cotangents import Patch
from tensorlite.core.layout import Layout, expand_ellipsis
from tensorlite.core.primitive import Primitive, Support
from tensorlite.core.recorder import kept_order
from tensorlite.core.sizes import Shape, Size, broadcast_shapes, could_be_same, same, shape_of, typical
from tensorlite.core.tape import unchanged
from tensorlite.core.value import Spec, Value


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    """Return the permutation that undoes `axes`."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def with_rank(x: Any, is_batched: bool, rank: int) -> Any:
    """Put axes of length 1 after a batch axis, so that it stays in front when broadcast to `rank` more axes."""
    if not is_batched or x.ndim > rank:
        return x
    return reshape(x, shape=(x.shape[0], *(1,) * (rank + 1 - x.ndim), *x.shape[1:]))


def with_batch(x: Any, is_batched: bool, size: Any) -> Any:
    """Give `x` the batch axis if it has none."""
    return x if is_batched else broadcast(x, shape=(size, *x.shape))


def all_with_rank(batched: Sequence[bool], operands: Sequence[Any]) -> list[Any]:
    """Line up the batch axes of operands that broadcast together."""
    pairs = list(zip(operands, batched, strict=True))
    rank = max([len(shape_of(x)) - flag for x, flag in pairs])
    return [with_rank(x, flag, rank) for x, flag in pairs]


def all_with_batch(size: Any, batched: Sequence[bool], operands: Sequence[Any]) -> list[Any]:
    """Give the batch axis to each operand that has none, except Python numbers."""
    return [with_batch(x, flag or type(x) is not Value, size) for x, flag in zip(operands, batched, strict=True)]


def swap_leading(x: Any) -> Any:
    return permute(x, axes=(1, 0, *range(2, x.ndim)))


def as_column(xp: Any, x: Any) -> Any:
    return xp.subscript(x, index=(..., None))


WRITABLE_VIEWS: dict[Primitive, Callable[..., dict[str, Any]]] = {}
"""The views that `assign` can write through. Each maps to a function that gives its params under a batch axis."""


def _writable_view(
    name: str, infer: Any, vjp: Any, view: Any, lift: Any, support: Support = Support.MOVES
) -> Primitive:
    def batch(size: Any, batched: Sequence[bool], x: Any, **params: Any) -> Any:
        return primitive(x, **lift(size, **params))

    primitive = Primitive(name, "x", infer=infer, vjp=[vjp], batch=batch, view=view, support=support)
    WRITABLE_VIEWS[primitive] = lift
    return primitive


def _reshaped(x: Spec, *, shape: Shape) -> Spec:
    if not could_be_same(math.prod(shape), x.size):
        raise ValueError(f"cannot reshape array of size {x.size} into shape {shape}")
    return Spec(shape, x.dtype)


def _slice_length(size: Any, item: slice) -> Any:
    """Return how many elements a slice takes. A named size is taken to be large, which each call checks."""
    if not any(type(part) is Size for part in (size, item.start, item.stop)):
        return len(range(size)[item])

    def position(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        bound = bound + size if typical(bound) < 0 else bound
        return size - (step < 0) if typical(bound) >= typical(size) else bound

    step = 1 if item.step is None else item.step
    start, stop = (0, size) if step > 0 else (size - 1, -1)
    span = (position(item.stop, stop) - position(item.start, start)) * (1 if step > 0 else -1)
    if typical(span) <= 0:
        return 0
    return (span + abs(step) - 1) // abs(step)


def _subscripted(x: Spec, *, index: tuple[Any, ...]) -> Spec:
    shape, axes = [], enumerate(x.shape)
    for item in expand_ellipsis(index, x.ndim):
        if item is None:
            shape.append(1)
            continue
        axis, size = next(axes)
        if type(item) is slice:
            shape.append(_slice_length(size, item))
        elif not -typical(size) <= typical(item) < typical(size):
            raise IndexError(f"index {item} is out of bounds for axis {axis} with size {size}")
    return Spec(tuple(shape), x.dtype)


reshape = _writable_view(
    "reshape",
    _reshaped,
    lambda xp, g, *, like: xp.reshape(g, shape=like.shape),
    Layout.reshape,
    lambda size, shape: {"shape": (size, *shape)},
)
permute = _writable_view(
    "permute",
    lambda x, axes: Spec(tuple([x.shape[axis] for axis in axes]), x.dtype),
    lambda xp, g, *, axes: xp.permute(g, axes=inverse(axes)),
    Layout.permute,
    lambda size, axes: {"axes": (0, *(axis + 1 for axis in axes))},
)
subscript: Primitive = _writable_view(
    "subscript",
    _subscripted,
    lambda xp, g, *, index: Patch(g, ((subscript, {"index": index}),)),
    Layout.subscript,
    lambda size, index: {"index": (slice(None), *index)},
    Support.SELECTS,
)


def _broadcasted(x: Spec, *, shape: Shape) -> Spec:
    if not same(broadcast_shapes(x.shape, shape), shape):
        raise ValueError(f"cannot broadcast shape {x.shape} to shape {shape}")
    return Spec(shape, x.dtype)


broadcast: Primitive = Primitive(
    "broadcast",
    "x",
    infer=_broadcasted,
    vjp=[unchanged],
    support=Support.MOVES,
    batch=lambda size, batched, x, shape: broadcast(with_rank(x, True, len(shape)), shape=(size, *shape)),
    view=Layout.broadcast,
)
detach: Primitive = Primitive(
    "detach",
    "x",
    infer=lambda x: Spec(x.shape, x.dtype),
    vjp="stopping gradients is its job",
    batch=lambda size, batched, x: detach(x),
    view=lambda layout: layout,
)
copy: Primitive = Primitive(
    "copy",
    "x",
    infer=lambda x, order="K": Spec(x.shape, x.dtype, kept_order(x.shape, [x]) if order == "K" else None),
    vjp=[unchanged],
    support=Support.MOVES,
    batch=lambda size, batched, x, **params: copy(x, **params),
)
transfer: Primitive = Primitive(
    "transfer",
    "x",
    infer=lambda x, device: Spec(x.shape, x.dtype),
    vjp=[lambda xp, g, *, like: xp.transfer(g, device=like.device)],
    batch=lambda size, batched, x, device: transfer(x, device=device),
    support=Support.MOVES,
    discrete=True,
)
full: Primitive = Primitive(
    "full",
    "fill",
    infer=lambda fill, shape: _broadcasted(fill, shape=shape),
    vjp=[unchanged],
    support=Support.MOVES,
    batch=lambda size, batched, fill, shape: full(with_rank(fill, True, len(shape)), shape=(size, *shape)),
)
iota: Primitive = Primitive(
    "iota",
    "like",
    infer=lambda like, size: Spec((size,), like.dtype),
    vjp="it counts from 0 to `size`, and takes only a dtype and a device from its operand",
    batch=lambda batch, batched, like, size: with_batch(iota(like, size=size), False, batch),
)


def _concatenated(*parts: Spec, axis: int) -> Spec:
    first = parts[0].shape
    for part in parts:
        if part.ndim != len(first) or not all(same(n, first[a]) for a, n in enumerate(part.shape) if a != axis):
            raise ValueError(f"all the input array dimensions except for axis {axis} must match exactly")
    return Spec((*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :]), parts[0].dtype)


def _concatenate_vjp(xp: Any, g: Any, *, position: int, axis: int, edges: Shape) -> Any:
    return xp.subscript(g, index=(*(slice(None),) * axis, slice(edges[position], edges[position + 1])))


def _concatenate_batch(size: Any, batched: Sequence[bool], *parts: Any, axis: int, edges: Shape) -> Any:
    return concatenate(*all_with_batch(size, batched, parts), axis=axis + 1, edges=edges)


concatenate = Primitive(
    "concatenate",
    "*parts",
    infer=lambda *parts, axis, edges: _concatenated(*parts, axis=axis),
    vjp=[_concatenate_vjp],
    batch=_concatenate_batch,
    support=Support.MOVES,
)
"""Joins arrays of one dtype. `edges` holds the position where each starts, and then the total."""


def _rolled(xp: Any, x: Any, *, shift: int, axis: int) -> Any:
    parts = [xp.subscript(x, index=(*(slice(None),) * axis, part)) for part in (slice(-shift, None), slice(-shift))]
    return xp.concatenate(*parts, axis=axis, edges=(0, parts[0].shape[axis], x.shape[axis]))


roll: Primitive = Primitive(
    "roll",
    "x",
    infer=lambda x, shift, axis: Spec(x.shape, x.dtype),
    vjp=[lambda xp, g, *, shift, axis: xp.roll(g, shift=-shift, axis=axis)],
    batch=lambda size, batched, x, shift, axis: roll(x, shift=shift, axis=axis + 1),
    decompose=_rolled,
    support=Support.MOVES,
)
"""Its `shift` is not 0, and is shorter than the axis. As a primitive, its derivative is one roll and not two writes."""


def join(parts: Sequence[Any], axis: int) -> Any:
    """Concatenate Values of one dtype."""
    lengths = [shape[axis] if axis < len(shape) else 0 for shape in map(shape_of, parts)]
    return concatenate(*parts, axis=axis, edges=tuple(accumulate(lengths, initial=0)))


def stack(parts: Sequence[Any]) -> Any:
    """Stack Values of one shape and dtype along a new first axis."""
    return join([reshape(part, shape=(1, *part.shape)) for part in parts], 0)


def snapshot(value: Value) -> Value:
    """Return `value`, or a copy of it if it is a small view or shares an ndarray's memory, so that it can be kept."""
    return copy(value) if value.memory else value
