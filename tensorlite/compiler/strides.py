"""Stride arithmetic, for rewriting one loop over the iteration space of another that uses the same buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorlite.core.layout import Layout


def coalesced_shape(layouts: Sequence[Layout]) -> tuple[int, ...]:
    """Return the layouts' shape, with neighbouring axes merged wherever every layout is contiguous across them."""
    shape: list[int] = []
    for axis, size in enumerate(layouts[0].shape):
        if axis and all(layout.strides[axis - 1] == layout.strides[axis] * size for layout in layouts):
            shape[-1] *= size
        else:
            shape.append(size)
    return tuple(shape)


def split_shape(layout: Layout, other: Layout) -> tuple[int, ...]:
    """Return a layout's shape, with each axis split wherever it crosses from one of `other`'s axes into the next."""
    shape, cuts = [], sorted(map(abs, other.strides), reverse=True)
    for size, step in zip(layout.shape, map(abs, layout.strides), strict=True):
        for cut in cuts:
            if step < cut < step * size and cut % step == 0 and size % (cut // step) == 0:
                shape.append(size * step // cut)
                size = cut // step
        shape.append(size)
    return tuple(shape)


def reshaped(layout: Layout, shape: tuple[int, ...]) -> Layout:
    """Reshape a layout to a shape that `split_shape` or `coalesced_shape` found, which never takes a copy."""
    result = layout if layout.shape == shape else layout.reshape(shape)
    assert result is not None
    return result


def unbroadcast(layout: Layout) -> Layout:
    """Return a layout whose broadcast axes have the length 1."""
    sizes = [size if stride else min(size, 1) for size, stride in zip(layout.shape, layout.strides, strict=True)]
    return layout._replace(shape=tuple(sizes))


class AffineMap(NamedTuple):
    """A view of an array in terms of the array's indices: where it starts, and the step along each of its axes."""

    shape: tuple[int, ...]
    start: list[int]
    steps: list[list[int]]

    def through(self, layout: Layout) -> Layout:
        """Return the same view of another array of that shape."""
        strides = tuple([_dot(step, layout.strides) for step in self.steps])
        return Layout(self.shape, strides, layout.offset + _dot(self.start, layout.strides))


def _dot(a: Sequence[int], b: Sequence[int]) -> int:
    return sum(map(math.prod, zip(a, b, strict=True)))


def affine_map(whole: Layout, view: Layout) -> AffineMap | None:
    """Express a view of a C-order array in its indices, or return None if one of its axes wraps around a row."""

    def indices(offset: int) -> list[int]:
        sign = -1 if offset < 0 else 1
        return [sign * (abs(offset) // stride % size) for size, stride in zip(*whole[:2], strict=True)]

    start, steps = indices(view.offset), [indices(stride) for stride in view.strides]
    for axis, size in enumerate(whole.shape):
        moves = [step[axis] * (count - 1) for step, count in zip(steps, view.shape, strict=True)]
        if start[axis] + sum(min(move, 0) for move in moves) < 0:
            return None
        if start[axis] + sum(max(move, 0) for move in moves) >= size:
            return None
    return AffineMap(view.shape, start, steps)


def matching_order(mine: Layout, theirs: Layout) -> list[int] | None:
    """Return the permutation that makes one layout the other, if there is one."""
    axes = {pair: axis for axis, pair in enumerate(zip(*mine[:2], strict=True))}
    order = [axes.get(pair, -1) for pair in zip(*theirs[:2], strict=True)]
    return order if mine.offset == theirs.offset and sorted(order) == list(range(len(mine.shape))) else None
