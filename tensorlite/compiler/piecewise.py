"""Lowering concatenations and large writes to "piecewise" expressions, which fuse where writes would not.

A `roll`, a `pad` and the derivative of a stencil thus cost no memory of their own.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorlite.compiler.builder import Builder, broadcast
from tensorlite.compiler.operations import Array, Literal, Ref
from tensorlite.compiler.strides import affine_map, reshaped, split_shape
from tensorlite.core.layout import Layout

_FEWEST_ELEMENTS = 256  # Below this, the code for each region costs more to compile than it will ever save.
_MOST_PARTS = 4
_MOST_CUT_AXES = 3


def _stretched(x: Array, shape: tuple[int, ...], start: Sequence[int]) -> Array:
    """Return an array of this shape that holds `x` at `start`. Its other elements must never be read."""
    strides = x.layout.strides
    offset = x.layout.offset - sum(at * stride for at, stride in zip(start, strides, strict=True))
    return x._replace(layout=Layout(shape, strides, offset))


def concatenate(build: Builder, parts: list[Array], shape: tuple[int, ...], axis: int, edges: tuple[int, ...]) -> Array:
    whole = Layout.dense(shape)
    sources = {part.source for part in parts if type(part) is Ref}
    if len(sources) == 1 and len(parts) <= _MOST_PARTS and whole.size >= _FEWEST_ELEMENTS:
        starts = [[edge * (at == axis) for at in range(len(shape))] for edge in edges]
        spread = [_stretched(part, shape, start) for part, start in zip(parts, starts, strict=False)]
        return build.piecewise(spread, {axis: edges[1:-1]})
    # Each part is written straight into the result, by the loop that computes it.
    result = build.empty(shape, parts[0].dtype)
    for part, start, stop in zip(parts, edges, edges[1:], strict=False):
        result = build.update(result, part, whole.subscript((*(slice(None),) * axis, slice(start, stop))))
    return result


def overlay(build: Builder, base: Array, values: Array, target: Layout, combine: str | None) -> Array | None:
    """Return a write as an expression, if it covers a large box, and either accumulates or has a constant base."""
    whole = Layout.dense(base.layout.shape)
    if whole.size < _FEWEST_ELEMENTS or target.size * _MOST_PARTS < whole.size:
        return None
    if not combine and type(base) is not Literal:
        return None
    shape = split_shape(whole, target.squeeze())
    view = reshaped(target, split_shape(target.squeeze(), Layout.dense(shape).squeeze()))
    found = affine_map(Layout.dense(shape), view)
    if found is None or any(sum(step) != 1 or min(step) < 0 for step in found.steps):
        return None
    axes = [step.index(1) for step in found.steps]
    layout = reshaped(values.layout.broadcast(target.shape), view.shape)
    sizes, strides = (dict(zip(axes, each, strict=True)) for each in layout[:2])
    box = Layout(shape, tuple([strides.get(axis, 0) for axis in range(len(shape))]), layout.offset)
    cut = [axis for axis, size in enumerate(shape) if sizes.get(axis, 1) != size]
    if len(sizes) < len(axes) or len(cut) > _MOST_CUT_AXES:
        return None

    base = base._replace(layout=reshaped(base.layout, shape))
    outside = broadcast(build.cast(0, base.dtype), shape) if combine else base
    result = _stretched(values._replace(layout=box), shape, found.start)
    if cut:
        edges = {axis: (found.start[axis], found.start[axis] + sizes.get(axis, 1)) for axis in cut}
        result = build.piecewise([outside, result, outside], edges)
    if combine:
        result = build.map(combine, [base, result], base.dtype, order=range(len(shape)))
    return build.reshape(result, whole.shape)
