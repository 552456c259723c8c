"""Where the elements of an array lie in memory: the arithmetic behind views."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class Layout(NamedTuple):
    """A shape with strides and an offset, counted in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(shape: tuple[int, ...], order: Sequence[int] | None = None) -> Layout:
        """Return the gapless layout whose axes, outermost first, are `order`. The default is C order."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= shape[axis]
        return Layout(shape, tuple(strides))

    @staticmethod
    def of(array: Any) -> Layout:
        return Layout(array.shape, tuple([stride // array.itemsize for stride in array.strides]))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes from the widest stride to the narrowest."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    @property
    def is_contiguous(self) -> bool:
        squeezed = self.squeeze()
        return self.size == 0 or squeezed.strides == Layout.dense(squeezed.shape).strides

    def squeeze(self) -> Layout:
        return self.permute([axis for axis, size in enumerate(self.shape) if size != 1])

    def permute(self, axes: Sequence[int]) -> Layout:
        return Layout(tuple([self.shape[a] for a in axes]), tuple([self.strides[a] for a in axes]), self.offset)

    def broadcast(self, shape: tuple[int, ...]) -> Layout:
        kept = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return Layout(shape, (0,) * (len(shape) - len(self.shape)) + tuple(kept), self.offset)

    def subscript(self, index: tuple[Any, ...]) -> Layout:
        """Apply a valid basic index."""
        shape, strides, offset = [], [], self.offset
        axes = zip(self.shape, self.strides, strict=True)
        for item in expand_ellipsis(index, len(self.shape)):
            size, stride = (1, 0) if item is None else next(axes)
            if type(item) is int:
                offset += item % size * stride
            else:
                picked = range(size)[item or slice(None)]
                shape.append(len(picked))
                strides.append(picked.step * stride)
                offset += picked.start * stride if picked else 0
        return Layout(tuple(shape), tuple(strides), offset)

    def reshape(self, shape: tuple[int, ...]) -> Layout | None:
        """Return the same elements under a new shape, or None where that takes a copy."""
        if self.size == 0:
            return Layout.dense(shape)
        old = self.squeeze()
        axes = list(zip(old.shape, old.strides, strict=True))
        strides, room, step = [], 1, 1
        for size in reversed(shape):
            while room % size:
                outer_size, outer_stride = axes.pop()
                if room == 1:
                    step = outer_stride
                elif outer_stride != room * step:
                    return None
                room *= outer_size
            strides.append(step)
            room, step = room // size, step * size
        return Layout(shape, tuple(reversed(strides)), self.offset)


def expand_ellipsis(index: tuple[Any, ...], ndim: int) -> tuple[Any, ...]:
    """Replace the Ellipsis of a basic index, written or implied, with whole slices."""
    used = sum(item is not None and item is not ... for item in index)
    if used > ndim:
        raise IndexError(f"too many indices for array: array is {ndim}-dimensional, but {used} were indexed")
    gaps = [position for position, item in enumerate(index) if item is ...]
    if len(gaps) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    gap = gaps[0] if gaps else len(index)
    return index[:gap] + (slice(None),) * (ndim - used) + index[gap + 1 :]


def compose(shape: tuple[int, ...], first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """Return one basic index for `x[first][second]`, or None if `second` empties a new axis, which none can."""
    sizes = iter(shape)
    picks: list[Any] = [
        None if item is None else range(next(sizes))[item] for item in expand_ellipsis(first, len(shape))
    ]
    later = list(expand_ellipsis(second, sum(type(pick) is not int for pick in picks)))[::-1]
    index: list[Any] = []
    for pick in picks:
        while type(pick) is not int and later[-1] is None:
            index.append(later.pop())
        result = pick if type(pick) is int else (range(1) if pick is None else pick)[later.pop()]
        if pick is None:
            if result == range(0):
                return None
            index += [None] * (type(result) is range)
        elif type(result) is range:
            index.append(
                slice(result.start, result.stop if result.stop >= 0 else None, result.step) if result else slice(0)
            )
        else:
            index.append(result)
    return (*index, *later, ...)
